"""The collectives that each rank ran, and ranks that wait for one another in vain."""

from typing import Literal

from msgspec import Struct

from auditor.model.gpu_recording import StackFrame
from auditor.model.journal_event import JournalEvent

Operation = Literal[
    "all_gather", "all_reduce", "all_to_all", "barrier", "broadcast", "gather", "monitored_barrier", "new_group",
    "recv", "reduce", "reduce_scatter", "scatter", "send",
]  # fmt: skip


class CallSite(Struct, frozen=True, kw_only=True):
    # The project's frames, outermost first. A rank that a library spawned may have none.
    stack: tuple[StackFrame, ...] = ()
    # The library function that the last of them called, unless that is one of `torch.distributed`'s own calls.
    library: StackFrame | None = None


class Collective(Struct, frozen=True, kw_only=True):
    """One call that needs other ranks: a collective, a send, a receive, or the making of a group."""

    # As it was called, such as `all_gather_object`, and what that sends.
    name: str
    operation: Operation
    # Torch's name for the process group, which is the same on all of its ranks.
    group: str
    members: tuple[int, ...]
    site: CallSite
    # The optimizer steps that had ended.
    step: int = 0
    # The size that all members must agree on, for the operations that have one.
    bytes: int | None = None
    # The global rank of the root, or of the other end of a send or a receive.
    peer: int | None = None
    # The rank cannot go on without the result. False for `async_op=True` and in a background thread.
    awaited: bool = True
    in_backward: bool = False
    background: bool = False
    # The exception that was being handled, as in a `finally` block.
    handling: str | None = None
    # The group has run calls that the probe did not see, so positions in it mean nothing from here on.
    follows_unseen: bool = False

    @property
    def point_to_point(self) -> bool:
        return self.operation in ("send", "recv")

    @property
    def terms(self) -> tuple[str, int | None, int | None]:
        """What must be equal on every member, for the calls at one position of a group."""
        return self.operation, self.bytes, self.peer


class CollectiveEntered(JournalEvent, tag="collective"):
    """Written before the call is issued, since a mismatch can abort the process."""

    call: Collective


class CollectiveRaised(JournalEvent, tag="collective-raised"):
    """The group's latest call raised as it was issued."""

    group: str
    message: str


class Blocks(Struct, frozen=True, kw_only=True):
    """What encloses one frame's line within its function, as first and last lines."""

    # The innermost loop, and the innermost arm of an `if` around that loop, or else around the line.
    loop: tuple[int, int] | None = None
    branch: tuple[int, int] | None = None


class Stalled(JournalEvent, tag="stall"):
    """The main thread has stayed at one instruction. `site` is None once it moves again."""

    site: CallSite | None
    # It waits for communication, as opposed to computing or sleeping.
    waiting: bool
    # For each frame of `site.stack`, once the rank has taken its last step.
    blocks: tuple[Blocks, ...] = ()


class Departed(JournalEvent, tag="departure"):
    """The process is about to exit, or to destroy its default process group."""

    how: Literal["exit", "destroy"]
    # Whether it leaves without an error. None for an exit whose status the probe cannot know.
    clean: bool | None
    site: CallSite


CollectiveEvent = CollectiveEntered | CollectiveRaised | Stalled | Departed


class RankState(Struct, frozen=True, kw_only=True):
    """Where one rank was when the hang was found. `finished` is the dry run's own stop after the last step."""

    rank: int
    state: Literal["waiting", "exited", "destroyed", "finished", "running"]
    # The call that it waits in, or that did not match. Gloo lets some of those through.
    call: Collective | None = None
    # Where it stands, which for an asynchronous call is the later wait.
    site: CallSite | None = None


class Hang(Struct, frozen=True, kw_only=True):
    # One sentence for `Run.reason`.
    reason: str
    # `mismatch`: calls at one position of a group differ. `left`: a needed rank is gone. `passed`: a needed rank took
    # its steps without the call. `deadlock`: ranks wait for each other in different groups, or in sends and receives.
    cause: Literal["mismatch", "left", "passed", "deadlock"]
    # The call that is most likely at fault, the ranks that made it, and the ranks that do not join it.
    call: Collective
    callers: tuple[int, ...]
    absent: tuple[int, ...]
    ranks: tuple[RankState, ...]
