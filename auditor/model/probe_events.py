"""What passes between the supervisor and the probe: one file of orders in, and JSON lines out."""

from typing import Any, Literal

from msgspec import Struct

from auditor.model.collectives import CollectiveEvent
from auditor.model.estimate import Kind, Phase
from auditor.model.gpu_recording import StackFrame
from auditor.model.journal_event import JournalEvent
from auditor.model.recording import ShardedModel, Snapshot, SourceLine
from auditor.model.run import Backend, StandIn

FORMAT = 1
# Lines of these kinds are read by the GPU backend, as they were written.
GPU_KIND_PREFIX = "cuda-"
EMPTY_CACHE = -1
# Variables of the environment. None removes one.
Changes = dict[str, str | None]


class Tasks(Struct, frozen=True, kw_only=True):
    # For the first process of each node. Empty unless that process starts the node's ranks itself.
    nodes: list[Changes]
    ranks: list[Changes]


class Orders(Struct, frozen=True, kw_only=True):
    root: str
    backend: Backend
    steps: int
    # The count for each node, to force on a script that starts its own ranks. None leaves it its own.
    devices: int | None
    # Whether the processes that `torch.multiprocessing` starts are the ranks.
    spawns_ranks: bool
    port: int
    journals: str
    shadow: str
    # Real paths of the folders in which writes are not redirected.
    writable: list[str]
    # The places whose use is to be recorded, by path: each one's line, column, last line and last column.
    watch: dict[str, list[tuple[int, int, int, int]]]
    # Those among them, path first, that reach the job through the dry run's own command or its copy of a config.
    passed_on: list[tuple[str, int, int, int, int]] = []
    # Where each rank stands for a task of `srun` or `mpirun`, or is on a node that is played.
    tasks: Tasks | None = None
    # For a job that is handed to submitit.
    submitted: Tasks
    # The run's own size, for the launchers that must keep to it whether or not `devices` is forced.
    ranks_per_node: int
    # Whether that includes torchrun, which a command of the project may start.
    resizes_torchrun: bool
    # Folders to import from, after all others.
    last_on_path: list[str]
    cuda_calls: list[dict[str, Any]]
    # The attributes, functions and variables of the environment through which libraries give the rank.
    rank_names: list[str] = []
    # On the virtual backend: the card to present, and how many of it.
    card: dict[str, Any] | None = None
    virtual_gpus: int = 0
    # The steps after which the first epoch is to end, and the fewest that must then be left. None keeps it whole.
    epoch_steps: int | None = None
    fewest_steps: int = 0
    validation_batches: int | None = None
    # False for a run of which only the outcome matters.
    measures: bool = True
    # What an earlier pass saved: each file's inode and time of modification, by the job's name for it.
    saved: dict[str, list[int]] = {}
    # Whether what is missing or too large is made up, and one sample of a data set, as `--sample` gives it.
    stand_ins: bool = False
    sample: str | None = None
    # What all of the job's processes may use together.
    ram_bytes: int = 0
    ranks: int = 1
    # The nodes to force on the script.
    nodes: int | None = 1
    # For an estimate: the fields of `dryrun.plan.Variant`.
    corrections: bool = True
    wraps_blocks: bool = False
    edited: list[str] = []


class Started(JournalEvent, tag="start"):
    format: int
    parent: int
    command: list[str]
    forked: bool
    redirected: bool


class PackageLoaded(JournalEvent, tag="package"):
    name: str
    version: str


class RankKnown(JournalEvent, tag="rank"):
    """A later one replaces an earlier one: the process group knows better than the environment."""

    rank: int
    local_rank: int | None
    world_size: int | None


class NodeKnown(JournalEvent, tag="node"):
    """It holds for the process's descendants too."""

    node: int


class NodeIgnored(JournalEvent, tag="node-ignored"):
    """A script that spawns its ranks gave one a number that belongs to another node."""

    node: int
    rank: int


class Spawning(JournalEvent, tag="spawn"):
    ranks: int


class MemoryMeasured(JournalEvent, tag="memory"):
    snapshot: Snapshot
    project_files: list[str]


class Sharded(JournalEvent, tag="sharded"):
    """A module became an FSDP unit. `inner` are the earlier units inside it, which `model` includes."""

    unit: int
    inner: list[int]
    model: ShardedModel


class Seen(JournalEvent, tag="seen"):
    """A watcher's report, for the `Sighting` class that is named `topic`."""

    topic: str
    fields: dict[str, Any]


class StepEnded(JournalEvent, tag="step"):
    """Written after everything that was measured at this step."""

    step: int


class Reached(JournalEvent, tag="reached"):
    """It came after `step` steps. `epochs` says that a `DataLoader` feeds the steps, so that epochs can be seen."""

    what: Literal["validation", "next-epoch", "only-epoch", "epochs"]
    step: int


class Shortened(JournalEvent, tag="shortened"):
    """An epoch or a validation was ended early, or a validation or a save was brought forward."""

    what: Literal["epoch", "validation", "validation-time", "save-time"]
    step: int
    # The steps of the whole epoch, where that is known.
    whole: int | None


class Saved(JournalEvent, tag="saved"):
    path: str


class Loaded(JournalEvent, tag="loaded"):
    """One of `Orders.saved` was opened for reading."""

    path: str


class StoodIn(JournalEvent, tag="stand-in"):
    stand_in: StandIn


class MemoryTraced(JournalEvent, tag="trace"):
    """Every allocation and release of an estimate."""

    # By a block's number: its GPU, its stream, the number of its site, and what it is for.
    blocks: list[tuple[int, int, int, Kind]]
    # The project's path and line, and the library's line beneath it.
    sites: list[tuple[str, int, str]]
    # A block's number and its new size, or `EMPTY_CACHE`.
    changes: list[tuple[int, int]]
    # The place among the changes at which each begins, and its step.
    phases: list[tuple[int, int, Phase]]
    doubts: list[str]
    allocator_settings: str


class Failed(JournalEvent, tag="error"):
    exception: str
    message: str
    traceback: str
    # Outermost first.
    frames: tuple[StackFrame, ...] = ()
    # After an `ImportError`: `sys.path`, which the job may have added to.
    import_path: tuple[str, ...] = ()
    # Whose `raise` or `assert` made it. Otherwise it is `native`, or that of an operator with no tensor on a GPU.
    # It is `stand-in` if the code that makes up weights or data broke.
    origin: Literal["project", "library", "native", "cpu-operator", "stand-in"] = "native"
    # In an estimate: whether its statement looks at a value that may have been made up.
    from_made_up_values: bool = False
    # The class of the project's own `Dataset` in which it was raised, for which `--sample` can stand in.
    dataset: str | None = None

    @property
    def at(self) -> SourceLine | None:
        """The project's innermost line."""
        return next((SourceLine(frame.path, frame.line) for frame in reversed(self.frames) if frame.user), None)


class Note(JournalEvent, tag="note"):
    text: str
    # A part of the probe raised an error, and missed what it was to record.
    is_failure: bool = False


Event = (
    Started | PackageLoaded | RankKnown | NodeKnown | NodeIgnored | Spawning | MemoryMeasured
    | Sharded | StepEnded | Seen | Reached | Shortened | Saved | Loaded
    | StoodIn | MemoryTraced | Failed | Note | CollectiveEvent
)  # fmt: skip
