"""Decides how a job is to be run: its launcher, its number of ranks and its backend."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from msgspec import structs

from auditor.dryrun.interpreter import Interpreter, find_interpreter
from auditor.dryrun.nodes import check_playable, has_a_node_each, uses_lightning
from auditor.dryrun.nvml import GpuChoice, NvmlUnavailable, choose_gpus
from auditor.dryrun.recipes import Recipe, ranks_per_node
from auditor.frameworks.cards import Card, find_card
from auditor.model.errors import UsageError
from auditor.model.job import Job, Launcher
from auditor.model.launch import STARTS_ITS_OWN, Launch
from auditor.model.run import Backend
from auditor.probe.sample_text import parse_sample
from auditor.sources.launch.launchers import node_count

BACKENDS = ("auto", "nvml", "virtual", "cpu")
DEFAULT_DEVICES = 2
DEFAULT_STEPS = 5
DEFAULT_TIMEOUT = 300.0
# A larger count is that of a cluster.
MOST_ON_ONE_MACHINE = 8
_STARTED_BY_US = ("torchrun", "accelerate", "deepspeed", "fabric")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. None leaves the choice to the auditor."""

    arguments: Sequence[str] = ()
    devices: int | None = None
    steps: int = DEFAULT_STEPS
    backend: str = "auto"
    gpu: str | None = None
    python: str | None = None
    timeout: float = DEFAULT_TIMEOUT
    command: str | None = None
    max_ram: int | None = None
    writable: Sequence[Path] = ()
    # The hosts to which the job may send anything.
    allow_network: Sequence[str] = ()
    # Whether epochs keep their length, instead of being cut so that the run reaches their ends.
    whole_epochs: bool = False
    # Whether the job is started a second time, on the files that it saved.
    resume: bool = False
    # Whether missing weights and data are made up, and a model that does not fit in RAM is made small.
    stand_ins: bool = False
    # The shapes and types of one sample of the project's own data set.
    sample: str | None = None
    # The number of nodes to play. `devices` counts the ranks of them all.
    nodes: int | None = None

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise UsageError(f"there is no backend `{self.backend}`; the choices are {', '.join(BACKENDS)}")
        if self.gpu is not None and self.backend in ("nvml", "cpu"):
            raise UsageError(
                f"`--gpu` names the card that virtual GPUs present, and `--backend {self.backend}` has none"
            )
        find_card(self.gpu)
        if self.sample is not None:
            try:
                parse_sample(self.sample)
            except ValueError as error:
                raise UsageError(f"`--sample {self.sample!r}`: {error}") from None
        if self.stand_ins and (self.writable or self.allow_network):
            raise UsageError(
                "stand-ins cannot be combined with `--writable` or `--allow-network`: the job could save or publish "
                "made-up data and weights in the place of real ones. Drop that option, or pass `--no-stand-ins`"
            )
        counts = {"devices": self.devices, "nodes": self.nodes, "steps": self.steps}
        for flag, value in (counts | {"timeout": self.timeout, "max-ram": self.max_ram}).items():
            if value is not None and not value > 0:
                raise UsageError(f"`--{flag}` must be more than 0, not {value:g}")
        for folder in self.writable:
            if not folder.is_dir():
                raise UsageError(f"`--writable {folder}` is not a folder")


@dataclass(frozen=True, kw_only=True)
class Variant:
    """The version of the job that an estimate is of."""

    # Whether it keeps what CUDA would, and not what the CPU does.
    corrections: bool = True
    # The rule whose findings are fixed: by these files in place of the project's, or by giving FSDP a wrap policy.
    fixes: str | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)
    wraps_blocks: bool = False


@dataclass(frozen=True, kw_only=True)
class Plan:
    request: Request
    job: Job
    root: Path
    cwd: Path
    environ: Mapping[str, str]
    interpreter: Interpreter
    launcher: Launcher | Literal["command"]
    # On each node: the number of ranks to start, where the auditor starts them, and of GPUs to use.
    devices: int
    # Whether a script that starts its own ranks is made to start `devices` of them.
    forces_devices: bool
    backend: Backend
    gpus: GpuChoice | None
    # What the virtual backend presents.
    card: Card | None = None
    notes: list[str] = field(default_factory=list)
    # The project's own command, if the run follows one.
    recipe: Recipe | None = None
    # Those that a dry run plays, or an estimate stands for. None leaves the script its own number.
    nodes: int | None = 1
    variant: Variant = field(default_factory=Variant)

    @property
    def ranks(self) -> int:
        return self.devices * (self.nodes or 1)

    @property
    def played_nodes(self) -> int:
        return 1 if self.backend == "estimate" else self.nodes or 1

    @property
    def plays_nodes(self) -> bool:
        return self.played_nodes > 1

    @property
    def launch(self) -> Launch | None:
        return self.recipe.launch if self.recipe else None

    @property
    def has_own_size(self) -> bool:
        """Whether the run has as many ranks as the project's command starts."""
        if self.recipe is None or self.recipe.devices != self.devices:
            return False
        return self.nodes == (node_count(self.recipe.launch) if self.recipe.launch.several_nodes else 1)


def make_plan(
    job: Job, request: Request, *, root: Path, cwd: Path, environ: Mapping[str, str], recipe: Recipe | None = None
) -> Plan:
    notes = list(recipe.notes if recipe else ())
    if not recipe or recipe.launch.launcher == "plain":
        job = _as_flagged(job, recipe.arguments if recipe else request.arguments)
    if recipe:
        writable = [cwd / folder for folder in request.writable]
        request = replace(request, arguments=recipe.arguments, writable=writable)
        job, cwd, environ = as_launched(job, recipe.launch), recipe.folder, {**environ, **recipe.environment}
    launcher = _launcher(job, request, recipe)
    if launcher == "command" and job.is_front_end:
        job = structs.replace(job, uses_cuda=True)
    launch = recipe.launch if recipe else None
    nodes, devices = _size(job, request, launcher, launch)
    backend, gpus, why = _choose_backend(job, request, nodes * devices, environ)
    if launcher == "plain" and devices > 1:
        rest = f"and not on {devices}" if backend == "cpu" else f"that could see {devices} GPUs"
        notes.append(f"The script neither starts ranks nor joins any, so it ran as one process {rest}.")
    elif launcher in _STARTED_BY_US and job.devices not in (None, devices):
        where = " on each node" * (nodes > 1)
        notes.append(f"The project's own count of {job.devices} ranks was overridden with {devices}{where}.")
    # Left alone, a script would count on more GPUs than were chosen, or spawn one rank for each of none.
    counts_gpus = backend != "cpu" or (launcher == "spawn" and job.uses_cuda and job.devices is None)
    has_tasks = launcher == "lightning" and launch is not None and launch.starter is not None
    started_by_us = launcher in _STARTED_BY_US or nodes > 1 or has_tasks
    return Plan(
        request=request,
        job=job,
        root=root,
        cwd=cwd,
        environ=environ,
        interpreter=find_interpreter(request.python, root, environ),
        launcher=launcher,
        devices=devices,
        forces_devices=request.devices is not None or started_by_us or (counts_gpus and launcher != "command"),
        backend=backend,
        gpus=gpus,
        card=find_card(request.gpu) if backend == "virtual" else None,
        notes=[*filter(None, [why]), *notes],
        recipe=recipe,
        nodes=nodes,
    )


def _size(job: Job, request: Request, launcher: str, launch: Launch | None) -> tuple[int, int]:
    """The number of nodes, and of ranks on each."""
    nodes, apart = request.nodes or 1, launcher in _STARTED_BY_US and has_a_node_each(job, launch)
    if nodes > 1:
        counts = (1 if apart else job.devices, DEFAULT_DEVICES)
        each = next((count for count in counts if count and count * nodes <= MOST_ON_ONE_MACHINE), 1)
    else:
        distributes = job.multi_process != "none" or job.launcher != "plain"
        fits = launcher not in _STARTED_BY_US or (job.devices or 0) <= MOST_ON_ONE_MACHINE
        each = (job.devices if fits else None) or (DEFAULT_DEVICES if distributes else 1)
    ranks = request.devices or nodes * each
    if apart and request.nodes is None:
        return ranks, 1
    check_playable(nodes, ranks, launcher)
    return nodes, ranks // nodes


def _as_flagged(job: Job, arguments: Sequence[str]) -> Job:
    given = {word.partition("=")[0] for word in arguments}
    spawns = job.spawning_flags and given.issuperset(job.spawning_flags)
    return structs.replace(job, launcher="spawn") if spawns else job


def as_launched(job: Job, launch: Launch) -> Job:
    """A script that starts its own ranks is left to do so."""
    if job.launcher in STARTS_ITS_OWN:
        return structs.replace(job, devices=(ranks_per_node(launch) if launch.command else None) or job.devices)
    launcher = job.launcher if launch.launcher == "plain" else launch.launcher
    return structs.replace(job, launcher=launcher, devices=ranks_per_node(launch) or job.devices)


def _choose_backend(
    job: Job, request: Request, devices: int, environ: Mapping[str, str]
) -> tuple[Backend, GpuChoice | None, str | None]:
    """The backend, its real GPUs, and a sentence on why, where the report would otherwise leave that open."""
    if request.backend == "virtual" or request.gpu is not None:
        return "virtual", None, None
    if request.backend == "cpu" or (request.backend == "auto" and not job.uses_cuda):
        return "cpu", None, None
    try:
        return "nvml", choose_gpus(devices, environ, by_number=job.launcher == "deepspeed"), None
    except NvmlUnavailable as error:
        if request.backend == "nvml":
            raise UsageError(f"`--backend nvml` cannot be used: {error.reason}") from None
        return "virtual", None, f"The job uses CUDA, and it ran on virtual GPUs: {error.reason}."


def _launcher(job: Job, request: Request, recipe: Recipe | None) -> Launcher | Literal["command"]:
    if request.command is not None:
        return "command"
    # A project's command that is run as it is starts its own ranks.
    is_alone = (
        recipe.launch.command and recipe.launch.processes == 1 if recipe else job.is_front_end and not job.is_script
    )
    if is_alone and job.launcher not in STARTS_ITS_OWN:
        return "command"
    return own_launcher(job)


def own_launcher(job: Job) -> Launcher:
    if job.launcher != "plain":
        return job.launcher
    if uses_lightning(job):
        return "lightning"
    return "plain" if job.multi_process == "none" else "torchrun"
