"""Puts the probe's parts in place, before the job's first line runs."""

from __future__ import annotations

import atexit
import os
import sys
from typing import Any

from . import epochs, estimate, virtual, watchers
from .collectives import issuing
from .journal import FORMAT
from .launching import compiling, cpu_only, device_count, edits, local_ray, ranks, submissions
from .memory import cuda_contexts, garbage_collection, sharding, snapshots
from .orders import Orders
from .protection import redirection, sockets, trackers, trust
from .state import Probe
from .tracing import crashes, lines, pickled_code, stack_dumps, steps

NETWORK_PARTS = (sockets, trust, trackers)
CLUSTER_PARTS = (submissions, local_ray, pickled_code)
PARTS = (
    cpu_only, virtual, crashes, ranks, device_count, steps, epochs, snapshots, garbage_collection, issuing,
    sharding, compiling, watchers, lines,
)  # fmt: skip
ESTIMATE_PARTS = (estimate, garbage_collection, crashes, ranks, device_count, steps, epochs, compiling)
FRAMEWORKS = ("torch", "lightning", "pytorch_lightning", "deepspeed", "transformers", "accelerate", "peft")


def start() -> None:
    orders = Orders()
    edits.install(orders)
    sys.path += orders.last_on_path
    probe = Probe(orders)
    redirected = False
    with probe.journal.attempt("redirect writes"):
        redirection.install(probe)
        redirected = True

    def announce(*, forked: bool) -> None:
        probe.journal.write(
            "start", format=FORMAT, parent=os.getppid(), command=sys.orig_argv, forked=forked, redirected=redirected
        )

    announce(forked=False)
    os.register_at_fork(after_in_child=lambda: announce(forked=True))
    for name in FRAMEWORKS:
        probe.imports.after(name, lambda module: _report_version(probe, module))
    if probe.orders.backend == "nvml":
        probe.imports.after("torch", lambda torch: _watch_contexts(probe, torch))
    of_the_backend = ESTIMATE_PARTS if probe.orders.backend == "estimate" else PARTS
    for part in (stack_dumps, *NETWORK_PARTS, *CLUSTER_PARTS, *of_the_backend):
        with probe.journal.attempt(f"set up `{part.__name__.rpartition('.')[2]}`"):
            part.install(probe)
    if orders.stand_ins:
        from . import stand_ins

        stand_ins.install(probe)
    probe.imports.after("torch", probe.operators.start)


def _report_version(probe: Probe, module: Any) -> None:
    if hasattr(module, "__version__"):
        probe.journal.write("package", name=module.__name__, version=str(module.__version__))


def _watch_contexts(probe: Probe, torch: Any) -> None:
    cuda_contexts.install(torch, probe.journal.write_with_stack, probe.orders.cuda_calls)
    probe.after_step["read the CUDA contexts"] = cuda_contexts.checkpoint
    atexit.register(cuda_contexts.checkpoint)
