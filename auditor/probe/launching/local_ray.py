"""Gives a job that uses Ray a cluster of its own on this machine, and makes Ray Train's workers the ranks."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..shared_names import NODE
from ..state import Probe
from ..tracing.crashes import record_error
from ..tracing.frames import PROBE_FOLDER
from ..tracing.patching import edit_arguments, provide_inert, wrap
from .ranks import claim_from_variables

_SETTINGS = {
    # Despite its name, this keeps Ray on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # One idle process would be started for each logical CPU.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    # On a busy machine the workers would get almost no time.
    "RAY_worker_niceness": "0",
    # On a small machine they start slowly, and the run has its own timeout.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "3600",
    "RAY_worker_register_timeout_seconds": "3600",
    # It watches the whole machine, and the run has its own cap.
    "RAY_memory_monitor_refresh_ms": "0",
}
_OF_A_CLUSTER = ("RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR")
_KEPT_OPTIONS = ("ignore_reinit_error", "namespace", "log_to_driver", "configure_logging", "logging_level")
# Beside the workers', for the controller and for Ray Data. They are only a count of what may be scheduled.
_SPARE_CPUS = 4
_OBJECT_STORE_BYTES = 512 << 20
# The first of each pair is Ray Train v1's, and the second v2's.
_TRAINERS = ("ray.train.data_parallel_trainer", "ray.train.v2.api.data_parallel_trainer")
_STORAGES = ("ray.train._internal.storage", "ray.train.v2._internal.execution.storage")


def install(probe: Probe) -> None:
    def keep_results(arguments: dict[str, Any]) -> None:
        """Arrow writes them, past the redirection, and may write to a bucket."""
        arguments.update(storage_path=os.path.join(probe.orders.scratch, "ray_results"), storage_filesystem=None)

    def resize(arguments: dict[str, Any]) -> None:
        if arguments["scaling_config"] is not None:
            _resize(probe, arguments["scaling_config"])

    probe.imports.around("ray", _local_settings)
    probe.imports.after("ray", lambda ray: wrap(ray, "init", partial(_start_own_cluster, probe)))
    probe.imports.after("ray.train.torch.config", partial(_watch_training, probe))
    probe.imports.after("ray.train.v2._internal.callbacks.placement_group_callback", _without_a_cleaner)
    for name in _TRAINERS:
        probe.imports.after(name, lambda module: edit_arguments(module.DataParallelTrainer, "__init__", resize))
    for name in _STORAGES:
        probe.imports.after(name, lambda module: edit_arguments(module.StorageContext, "__init__", keep_results))


@contextmanager
def _local_settings() -> Iterator[None]:
    """Ray reads them as it is imported."""
    os.environ.update(_SETTINGS)
    # Otherwise native code saves a new one in the home folder.
    os.environ.setdefault("RAY_AUTH_TOKEN", os.urandom(32).hex())
    yield


def _start_own_cluster(probe: Probe, init: Callable[..., Any], /, address: object = None, **options: Any) -> Any:
    if NODE in os.environ:
        raise SystemExit("`--nodes` cannot be played with Ray, whose cluster has one node in a dry run.")
    asked = address or os.environ.get("RAY_ADDRESS")
    if asked not in (None, "local"):
        probe.journal.note("The job asked for an existing Ray cluster, and got one of its own on this machine.")
    for name in _OF_A_CLUSTER:
        os.environ.pop(name, None)
    # The path of a Unix socket is short, and that of the job's temporary folder need not be.
    os.makedirs(folder := os.path.join(probe.orders.scratch, "ray"), exist_ok=True)
    alias = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"
    return init(
        "local",
        num_cpus=probe.orders.ranks_per_node + _SPARE_CPUS,
        num_gpus=_gpus(probe),
        resources=options.get("resources"),
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        runtime_env=_only_variables(options.get("runtime_env") or {}),
        _temp_dir=alias if os.path.isdir(alias) else folder,
        **{name: options[name] for name in _KEPT_OPTIONS if name in options},
    )


def _gpus(probe: Probe) -> int:
    return 0 if probe.orders.backend == "cpu" else probe.orders.ranks_per_node


def _only_variables(environment: dict[str, Any]) -> dict[str, Any] | None:
    """The workers run the project's files where they are, with the job's own packages."""
    variables = {name: value for name, value in environment.get("env_vars", {}).items() if name not in _OF_A_CLUSTER}
    if "PYTHONPATH" in variables:
        variables["PYTHONPATH"] = os.path.join(PROBE_FOLDER, "boot") + os.pathsep + variables["PYTHONPATH"]
    return {"env_vars": variables} if variables else None


def _resize(probe: Probe, scaling: Any) -> None:
    """Ray would wait for ever for what this machine lacks."""
    if scaling.use_gpu and not _gpus(probe):
        raise RuntimeError("No CUDA GPUs are available")
    gpus = min(scaling.num_gpus_per_worker, _gpus(probe))
    asked = scaling.num_workers
    scaling.num_workers = max(1, probe.orders.ranks_per_node // max(1, math.ceil(gpus)))
    if scaling.num_workers != asked:
        probe.journal.note(
            f"The script's `ScalingConfig(num_workers={asked})` was overridden with {scaling.num_workers}."
        )
    scaling.resources_per_worker = {"CPU": 1, "GPU": gpus}
    scaling.placement_strategy = "PACK"
    scaling.accelerator_type = scaling.trainer_resources = scaling.label_selector = None


def _without_a_cleaner(callbacks: Any) -> None:
    """That process needs the dashboard, and fills the job's output with complaints when there is none."""
    provide_inert(callbacks.PlacementGroupCleanerCallback, "after_controller_start after_worker_group_start")


def _watch_training(probe: Probe, config: Any) -> None:
    """Each worker runs the script's function inside this context, and hands its error to the driver."""

    def enter(real: Callable[..., Any], context: object) -> Any:
        claim_from_variables(probe)
        return real(context)

    def leave(real: Callable[..., Any], context: object, kind: object, error: object, trace: object) -> Any:
        if isinstance(error, Exception):
            # Ray Train v1 has wrapped it by now.
            is_wrapped = type(error).__name__ == "StartTraceback"
            record_error(probe, (error.__cause__ if is_wrapped else None) or error)
        return real(context, kind, error, trace)

    wrap(config.TorchConfigContextManager, "__enter__", enter)
    wrap(config.TorchConfigContextManager, "__exit__", leave)
