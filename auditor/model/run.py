"""What an audit says about a run. Whatever was not measured is None."""

from typing import Literal

from msgspec import Struct

Backend = Literal["nvml", "virtual", "cpu", "estimate"]
Outcome = Literal["completed", "crashed", "timed-out", "hung", "unsupported"]
InvariantStatus = Literal["failed", "held", "not-exercised"]
Activity = Literal["computing", "waiting", "finished", "exited"]
Role = Literal["launcher", "rank", "worker", "other"]
StandInKind = Literal["weights", "checkpoint", "size", "data", "tokenizer", "kernel"]

INVARIANT_ORDER: tuple[InvariantStatus, ...] = ("failed", "held", "not-exercised")


class DeviceUse(Struct, kw_only=True):
    """One process's context on one GPU. `index` is the driver's, as `nvidia-smi` shows it."""

    index: int
    own: bool
    peak_allocated_bytes: int | None = None
    driver_bytes: int | None = None
    # That of the GPU, when the run played several.
    node: int | None = None


class StepMemory(Struct, kw_only=True):
    """A rank's memory after one optimizer step."""

    step: int
    tensor_bytes: int | None = None
    pss_bytes: int | None = None


class Process(Struct, kw_only=True):
    pid: int
    role: Role
    rank: int | None = None
    # Set when the run played several.
    node: int | None = None
    pss_bytes: int | None = None
    devices: list[DeviceUse] = []
    parent_pid: int | None = None
    command: str = ""
    steps: list[StepMemory] = []
    # PSS after the first step: the interpreter, libraries and model, before anything could grow.
    fixed_pss_bytes: int | None = None
    # Steady growth of live tensor bytes.
    growth_bytes_per_step: int | None = None


class Position(Struct, kw_only=True):
    """Where a process's main thread stood when the auditor ended a job that had not got through its steps."""

    pid: int
    role: Role
    rank: int | None = None
    # `finished` is the dry run's own stop after the last step.
    activity: Activity
    # The project's innermost line and its text. None if the process did not answer, or was under no such line.
    path: str | None = None
    line: int | None = None
    code: str | None = None
    # The library functions beneath that line, outermost first. There are none under a call of native code.
    calls: list[str] = []


class Gpu(Struct, kw_only=True):
    index: int
    name: str | None = None
    uuid: str | None = None
    total_bytes: int | None = None
    # Set when the run played several. Each node counts its virtual GPUs from 0.
    node: int | None = None


class Reach(Struct, kw_only=True):
    """What the job came to after its first step, on any rank."""

    validation: bool = False
    save: bool = False
    # None where epochs cannot be seen: no trainer and no `DataLoader` fed the steps.
    second_epoch: bool | None = None
    # The trainer is set to run one epoch.
    single_epoch: bool = False


class Resumption(Struct, kw_only=True):
    """The second pass, on the files that the first one saved. Paths are relative to the root where they are in it."""

    saved: list[str] = []
    # Those that the second pass opened for reading.
    read: list[str] = []
    # None if it was not started.
    outcome: Outcome | None = None
    steps: int = 0
    command: list[str] = []


class Withheld(Struct, frozen=True, kw_only=True):
    """Something that the job tried, and that would have changed the world outside it."""

    # An HTTP method; `connect` or `send` for other protocols; `write`, `create` or `remove` for a file.
    action: str
    # A URL without its query, a host and port, or a path.
    target: str
    count: int = 1
    # The project's line, or else the program, where that is known.
    path: str | None = None
    line: int | None = None
    program: str | None = None


class StandIn(Struct, frozen=True, kw_only=True):
    """Something that the job asked for, and in whose place it got something of ours."""

    kind: StandInKind
    # What it asked for: a path, or the name of a model, a data set or a kernel.
    name: str
    # What it got, as a phrase in lower case.
    detail: str
    # For data: whether a sample has the shapes that a real one has.
    true_shapes: bool = False
    # Whether we gave each rank other samples, which the real data set may or may not do.
    by_rank: bool = False
    # The project's line that asked, where that is known.
    path: str | None = None
    line: int | None = None


class InvariantResult(Struct, frozen=True, kw_only=True):
    """What a run showed of something that holds in every healthy job."""

    # The rule that reports a breach for which no other rule has the cause.
    rule: str
    statement: str
    status: InvariantStatus
    # What was compared, where it failed, or why it could not be tested.
    detail: str


class Run(Struct, kw_only=True):
    backend: Backend
    outcome: Outcome
    steps: int
    total_pss_bytes: int | None = None
    processes: list[Process] = []
    gpus: list[Gpu] = []
    # Empty for `audit gpus`, which starts nothing.
    command: list[str] = []
    script: str | None = None
    # The job's name in the settings, if it was run by name.
    job: str | None = None
    launcher: str | None = None
    devices: int | None = None
    # Set when the run played several nodes.
    nodes: int | None = None
    requested_steps: int | None = None
    seconds: float | None = None
    # Why the run did not complete, in one sentence.
    reason: str | None = None
    # Set when the auditor ended the run early. An interrupt counts as `timed-out`, and the RAM cap as `crashed`.
    stopped_by: Literal["timeout", "interrupt", "ram-cap"] | None = None
    # The job's own traceback, or the end of its output.
    error: str | None = None
    # After a time-out, an interrupt, or a hang that nothing proves.
    positions: list[Position] = []
    # The layers that guarded the user's files: "redirection", "seccomp", "landlock".
    protection: list[str] = []
    withheld: list[Withheld] = []
    stand_ins: list[StandIn] = []
    # The job's real package versions.
    versions: dict[str, str] = {}
    # What the auditor changed or could not measure, a sentence each.
    notes: list[str] = []
    reached: Reach | None = None
    # Set when `--resume` was given.
    resume: Resumption | None = None
    invariants: list[InvariantResult] = []
