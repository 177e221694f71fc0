"""What the driver says about each GPU, and which of a job's CUDA contexts are strays. Unknown figures are None."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from auditor.model.run import DeviceUse, Gpu
from auditor.model.units import GIB, MIB, format_bytes

# An unused card shows a few MiB for the driver and a display server. A CUDA context takes more than this.
IDLE_BYTES = 64 * MIB

# A simulation cannot measure a context. Reports from real jobs give 306 MiB, 799 MiB and about 1 GB.
CONTEXT_BYTES = (300 * MIB, GIB)

ComputeMode = Literal["default", "exclusive", "prohibited"]
# Why a call went to its GPU: the thread had selected none, or the call gave that GPU's index.
ChosenBy = Literal["default", "index"]


class Holder(Struct, frozen=True):
    """One row of a GPU's process list. In a container `pid` may be the host's number."""

    pid: int
    bytes: int | None
    name: str = ""
    # False for a process that only draws.
    computes: bool = True


class GpuState(Struct, kw_only=True):
    """One GPU, or one MIG slice of it, at one moment."""

    index: int
    name: str | None = None
    uuid: str | None = None
    bus_id: str | None = None
    total_bytes: int | None = None
    used_bytes: int | None = None
    compute_mode: ComputeMode | None = None
    mig_slice: bool = False
    holders: list[Holder] = []
    # Why `holders` cannot be taken as complete, as a clause.
    unreadable: str | None = None

    @property
    def gpu(self) -> Gpu:
        return Gpu(index=self.index, name=self.name, uuid=self.uuid, total_bytes=self.total_bytes)


class GpuListing(Struct):
    """A machine's GPUs at one moment, and what a reader should know about the source, a sentence each."""

    gpus: list[GpuState]
    notes: list[str] = []


def settle_empty_rows(gpus: list[GpuState]) -> list[GpuState]:
    """No context is empty, so a row of 0 bytes is either no context or a size that the driver withholds.

    It is the first when the same process has a size on another GPU. Drivers do the second in containers.
    """
    sized = {holder.pid for gpu in gpus for holder in gpu.holders if holder.bytes}
    for gpu in gpus:
        kept = [holder for holder in gpu.holders if holder.bytes != 0 or holder.pid not in sized]
        gpu.holders = [structs.replace(holder, bytes=holder.bytes or None) for holder in kept]
    return gpus


class RankIdentity(NamedTuple):
    rank: int
    local_rank: int | None = None

    def gpu_among(self, visible: Sequence[int]) -> int | None:
        """The GPU that its local rank stands for."""
        local_rank = self.rank if self.local_rank is None else self.local_rank
        return visible[local_rank % len(visible)] if visible else None


class StackFrame(Struct, frozen=True):
    path: str
    line: int
    function: str
    # Whether the file is the project's, and not an installed library's.
    user: bool


class Opening(Struct, frozen=True, kw_only=True):
    """The call during which a context appeared, or one that would have opened it."""

    thread: str
    main_thread: bool
    # Outermost first.
    stack: tuple[StackFrame, ...]
    call: str | None = None
    # For another thread: the stack that started it.
    started_at: tuple[StackFrame, ...] = ()
    # On a virtual GPU: the most that this call's tensors took there at one time.
    placed_bytes: int | None = None
    # None if it was neither, or if that cannot be told.
    chosen_by: ChosenBy | None = None

    @property
    def user_frames(self) -> list[StackFrame]:
        """The project's lines that led to the call. For a library's thread, those that started it."""
        return [frame for frame in self.stack if frame.user] or [frame for frame in self.started_at if frame.user]


class Context(Struct, frozen=True, kw_only=True):
    """One process's CUDA context on one GPU. `device` is the driver's index."""

    pid: int
    device: int
    own: bool
    driver_bytes: int | None = None
    peak_allocated_bytes: int | None = None
    # A worker carries the rank that started it.
    rank: int | None = None
    role: Literal["rank", "worker", "other"] = "rank"
    opening: Opening | None = None
    # Tells the jobs on one machine apart.
    job: int = 0
    # Set when the run played several.
    node: int | None = None
    # On a virtual GPU: every other place that touched it. A real driver shows only the first.
    later_uses: tuple[Opening, ...] = ()

    @property
    def uses(self) -> tuple[Opening, ...]:
        return (self.opening, *self.later_uses) if self.opening else ()

    def opened_by(self, opening: Opening | None, *later_uses: Opening) -> "Context":
        """The same context, with only these of its uses."""
        return structs.replace(self, opening=opening, later_uses=later_uses)


class RankPlacement(Struct, frozen=True, kw_only=True):
    """Where one rank belongs, and how well it could be watched."""

    pid: int
    rank: int | None
    own_device: int | None
    # The first GPU that the rank can see: where CUDA work without an index lands until a device is selected.
    default_device: int | None
    # The main thread's current device when it was last asked.
    selected_device: int | None = None
    # Why a stray context of this rank could have gone unseen, as a clause.
    unwatched: str | None = None
    # True when only the pattern of memory use says that this process is a rank.
    inferred: bool = False
    job: int = 0
    node: int | None = None


class GpuRecording(Struct, kw_only=True):
    gpus: list[Gpu] = []
    placements: list[RankPlacement] = []
    contexts: list[Context] = []
    # GPUs in exclusive-process mode, where a second context fails to open.
    exclusive: list[int] = []
    notes: list[str] = []
    simulated: bool = False

    @property
    def strays(self) -> list[Context]:
        return [context for context in self.contexts if not context.own]

    @property
    def has_neighbours(self) -> bool:
        """Whether two ranks share a node, without which none can stray onto another's GPU."""
        return len({each.node for each in self.placements}) < len(self.placements)

    @staticmethod
    def simulated_loss(contexts: int, tensor_bytes: int = 0) -> str:
        """What some contexts and their tensors would take, as a range."""
        least, most = (contexts * size + tensor_bytes for size in CONTEXT_BYTES)
        return f"{format_bytes(least)} to {round(most / GIB, 1):g} GiB"

    def placement_of(self, context: Context) -> RankPlacement | None:
        """The rank that holds a context, or that started the worker which holds it."""
        for placement in self.placements:
            same_rank = context.rank is not None and (placement.job, placement.rank) == (context.job, context.rank)
            if placement.pid == context.pid or same_rank:
                return placement
        return None

    def device_uses(self, pid: int) -> list[DeviceUse]:
        return [
            DeviceUse(
                index=context.device,
                own=context.own,
                peak_allocated_bytes=context.peak_allocated_bytes,
                driver_bytes=context.driver_bytes,
                node=context.node,
            )
            for context in self.contexts
            if context.pid == pid
        ]
