"""What a dry run saw, in the detail that rules need. The audit keeps only its summary, the `Run`."""

import linecache
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from auditor.model.collectives import Collective, Hang
from auditor.model.estimate import Estimate
from auditor.model.finding import Finding, Location, Related
from auditor.model.gpu_recording import GpuRecording, StackFrame
from auditor.model.run import Backend, Outcome, Role, StandIn, StandInKind


class SourceLine(Struct, frozen=True, order=True):
    """`path` is relative to the root for the project's code, and absolute for a library's."""

    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class LineMemory(Struct, frozen=True, kw_only=True):
    """The live tensors that one line made. Views count once, at the size of their storage."""

    at: SourceLine
    bytes: int
    tensors: int
    # The line concatenated onto what it had made in an earlier step.
    extends_itself: bool = False


class Holder(Struct, frozen=True, kw_only=True):
    """A variable or attribute, and the tensors that it keeps alive. Instances of one class are added up."""

    # `Model.losses` for an attribute, else the variable's bare name.
    name: str
    # `default` is a parameter's default value, which outlives each call.
    scope: Literal["attribute", "global", "local", "default"]
    kind: Literal["list", "tuple", "deque", "dict", "set", "tensor", "other"]
    # The file that defines the variable or the attribute's class, and a local variable's function.
    path: str = ""
    function: str = ""
    # The class of an attribute's owner, then its bases.
    classes: tuple[str, ...] = ()
    in_project: bool = True
    optimizer_state: bool = False
    # Two names for one object have the same identity within a snapshot.
    identity: int = 0
    instances: int = 1
    # Its own length, and the number of entries with nested containers included.
    length: int = 0
    items: int = 0
    # The most items that it will take, as a deque's `maxlen`.
    limit: int | None = None
    tensors: int = 0
    bytes: int = 0
    # The autograd nodes that its tensors keep, and the number of different steps that made them.
    graph_nodes: int = 0
    graph_steps: int = 0
    # The backward passes that have been through those nodes, and how many of them had no `retain_graph`.
    graph_passes: int = 0
    freed_passes: int = 0
    # What the forward passes of those left alive, and no variable holds. It takes three of them.
    graph_bytes: int = 0
    # The line that made one of its tensors with a graph, after the project's line that called it, if one did.
    attached_at: tuple[SourceLine, ...] = ()
    # Its largest tensor is.
    on_gpu: bool = False
    # The lines that made its tensors, most bytes first.
    made_at: tuple[SourceLine, ...] = ()

    @property
    def key(self) -> tuple[str, str, str]:
        """What identifies it from one snapshot to the next."""
        return self.name, self.path, self.function

    @property
    def bare_name(self) -> str:
        return self.name.rpartition(".")[2]


class Fill(Struct, frozen=True, kw_only=True):
    """The statement that adds to a holder."""

    at: SourceLine
    # It is `append` or the like, where an assignment might overwrite.
    appends: bool
    is_conditional: bool
    # It adds only what its function was given, as a meter's `update` does.
    is_passed_in: bool


class Snapshot(Struct, frozen=True, kw_only=True):
    """A rank's memory at the end of an optimizer step. Steps count from 1."""

    step: int
    tensor_bytes: int | None = None
    pss_bytes: int | None = None
    lines: list[LineMemory] = []
    holders: list[Holder] = []
    # False if the search for holders ran out of budget.
    searched_all: bool = True
    # The parameters and buffers of all the rank's models, as of the first step.
    weight_bytes: int = 0
    # How many have been built. Each fold of a cross-validation builds its own.
    optimizers: int = 0
    backward_passes: int = 0


class ShardedModel(Struct, frozen=True, kw_only=True):
    """A model under FSDP. Each unit is gathered as a whole."""

    api: Literal["FSDP", "fully_shard"]
    model: str
    # The project's frames when the root was wrapped, outermost first.
    stack: tuple[SourceLine, ...]
    unit_parameters: tuple[int, ...]
    unit_bytes: tuple[int, ...]
    # The number of ranks that the parameters are split over.
    shards: int
    # The classes that repeat in it, and whether a wrap policy was given.
    blocks: tuple[str, ...] = ()
    has_policy: bool = False
    # Where Lightning's strategy or Accelerate's plugin was built, and which of them it is.
    asked_at: tuple[SourceLine, ...] = ()
    asked_by: Literal["FSDPStrategy", "FullyShardedDataParallelPlugin"] | None = None


class Sighting(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What one of the probe's watchers saw. A rule subclasses it, with the watcher's topic as the name."""

    # The project's frames, outermost first.
    stack: tuple[SourceLine, ...]
    # The optimizer steps that had ended.
    step: int
    pid: int
    # None in a launcher. A worker has the rank that it works for.
    rank: int | None
    role: Role

    def is_under(self, finding: Finding) -> bool:
        return any(finding.covers(at.path, at.line) for at in self.stack)


class PlaceUsed(Sighting, frozen=True):
    """Code that a finding names ran, or its config was read. It is reported once in each step."""

    at: Location


S = TypeVar("S", bound=Sighting)


class JobError(Struct, frozen=True, kw_only=True):
    """An exception that ended a rank, or the job."""

    exception: str
    message: str
    # Its traceback, outermost first, with the libraries' frames.
    frames: tuple[StackFrame, ...]
    pid: int
    # None in a launcher, and in a process that had not yet learned its rank.
    rank: int | None

    @property
    def stack(self) -> tuple[SourceLine, ...]:
        """The project's frames."""
        return tuple(SourceLine(frame.path, frame.line) for frame in self.frames if frame.user)


class RankRecording(Struct, kw_only=True):
    rank: int
    pid: int
    # Set when the run played several.
    node: int | None = None
    snapshots: list[Snapshot] = []
    sharded: list[ShardedModel] = []
    # The steps after which an epoch ended or a validation ran.
    breaks: frozenset[int] = frozenset()
    # Those of them after which another epoch began.
    epoch_ends: frozenset[int] = frozenset()
    # In the order of issue, sends and receives included.
    collectives: list[Collective] = []
    # The checkpoint files that it wrote after its first step.
    saved: frozenset[str] = frozenset()

    @property
    def began_another_training(self) -> bool:
        """As the next fold of a cross-validation does."""
        return len({snapshot.optimizers for snapshot in self.snapshots}) > 1


class Recording(Struct, kw_only=True):
    root: Path
    backend: Backend
    outcome: Outcome
    by_rank: dict[int, RankRecording] = {}
    # None on the cpu backend.
    gpu: GpuRecording | None = None
    # For holders that grew, by `Holder.key`: a statement in the source that empties, replaces or caps them.
    released_at: dict[tuple[str, str, str], SourceLine] = msgspec.field(default_factory=dict)
    # Those of them that are only ever released whole, and under no test: once in an epoch, if no step did it.
    reset_by_epoch: frozenset[tuple[str, str, str]] = frozenset()
    filled_at: dict[tuple[str, str, str], Fill] = msgspec.field(default_factory=dict)
    # The source calls something's `reset` under a test, so perhaps after more steps than the run took.
    resets_at_times: bool = False
    # The project's loops, if a checkpoint was loaded onto a GPU.
    loops: list[Location] = []
    # A statement in the source that may average the ranks' weights after the steps that the run saw.
    averaged_at: SourceLine | None = None
    # The one place in the source that changes weights in place, outside of a model's construction.
    rewritten_at: SourceLine | None = None
    hang: Hang | None = None
    # Earliest first, and then those that only say that a peer has gone.
    errors: list[JobError] = []
    # Where the words and settings that the run took over from the project's launch command are written.
    taken: list[Location] = []
    # The job ended for want of CUDA, on the cpu backend.
    lacked_cuda: bool = False
    # Whether the number of ranks is the job's own, and not one that was chosen for the run.
    has_own_size: bool = False
    # How many were played.
    nodes: int = 1
    # Of the frameworks that the job imported, by package.
    versions: dict[str, str] = {}
    # False if a part of the probe failed.
    is_whole: bool = True
    stand_ins: list[StandIn] = []
    # The fields of each sighting, by topic.
    seen: dict[str, list[dict[str, Any]]] = {}
    # All that `audit estimate` records.
    estimates: list[Estimate] = []

    @property
    def completed(self) -> bool:
        return self.outcome == "completed"

    @property
    def ranks(self) -> list[int]:
        return sorted(self.by_rank)

    def node_of(self, rank: int | None) -> int:
        return next((each.node or 0 for each in self.by_rank.values() if each.rank == rank), 0)

    def on_different_nodes(self, ranks: Iterable[int | None]) -> bool:
        """Whether there are several, and no two of them share a node."""
        distinct = set(ranks)
        return 1 < len(distinct) == len(set(map(self.node_of, distinct)))

    def made_up(self, *kinds: StandInKind) -> list[StandIn]:
        return [each for each in self.stand_ins if each.kind in kinds]

    def sightings(self, kind: type[S]) -> list[S]:
        """From every process, lowest rank first. Those of one process are in order."""
        return [msgspec.convert(fields, kind) for fields in self.seen.get(kind.__name__, ())]

    def locate(self, path: str, line: int) -> Location:
        """A run gives no columns, so the location covers the line's text."""
        text = linecache.getline(str(self.root / path), line).rstrip()
        return Location(path, line, len(text) - len(text.lstrip()) + 1, line, len(text) + 1)

    def places(self, stack: Iterable[SourceLine]) -> list[Location]:
        return [self.locate(at.path, at.line) for at in stack]

    def innermost(self, stack: Sequence[SourceLine]) -> Location:
        """It has no path if the stack is empty, as in a rank that Lightning spawns."""
        return self.locate(stack[-1].path, stack[-1].line) if stack else Location("")

    def link(self, stack: Sequence[SourceLine], message: str) -> list[Related]:
        """The stack's innermost line, if it has one, for a chain of evidence."""
        return [Related.at(self.innermost(stack), message)] if stack else []

    def uses_of(self, at: Location) -> list[PlaceUsed]:
        """By any process. Only the places that findings name are watched."""
        return [use for use in self.sightings(PlaceUsed) if use.at == at]

    def executed(self, at: Location) -> set[int]:
        """The ranks that ran the code there, themselves or in a worker."""
        return {use.rank for use in self.uses_of(at) if use.rank is not None}

    def steps_that_ran(self, at: Location, rank: int) -> set[int]:
        """Each as the number of steps that had ended."""
        return {use.step for use in self.uses_of(at) if use.rank == rank}
