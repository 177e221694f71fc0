"""The events that show whether the ranks of a job act alike."""

from __future__ import annotations

from typing import Literal, NamedTuple

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.rank_variation import Origin
from auditor.analysis.domain.values import Value
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.language import Assigned
from auditor.frameworks.collectives import Need
from auditor.model.finding import Location
from auditor.model.job import Launcher

Cause = Literal[
    "rank",
    "state",  # a variable that only some ranks update
    "non-finite",  # a NaN or an infinity in a figure from the rank's own batches
    "record",  # such a figure against one from other batches, as in early stopping
    "data",  # any other test of such a figure
    "emptiness",
    "clock",
    "memory",
    "error",
    "hint",  # a test that the scan cannot evaluate, of something that may differ between ranks
    "untraced",  # it has the form of a test of the rank, and is made of a value whose assignment was lost
]

# Hidden attributes: of a batch that no other rank reads, and of a DDP wrapper that broadcasts no buffers.
SPLIT, KEEPS_BUFFERS = "<split>", "<keeps buffers>"
# The name of a process that a scheduler starts, and that has none of the submitting script's frames.
TASK = "task"


class Jump(NamedTuple):
    keyword: Literal["break", "continue", "return"]
    at: Location
    when: Condition


class Decided(Event):
    """A branch that ranks may take differently. The events up to `end` happened inside it."""

    cause: Cause
    test: Condition
    test_at: Location
    origin: Origin
    end: int = 0
    # One of its sides ends in `return`, `break` or `continue`.
    leaves: bool = False
    # How just one of its sides leaves the code that follows.
    jump: Jump | None = None
    # The loop that the jump ends, if it ends one.
    ends: Context | None = None
    # It is written as `rank % n`, which asks for one process on each node.
    once_per_node: bool = False
    # Some ranks test what another has sent them.
    reads_a_message: bool = False
    # Only a name of the project's own says that it tests the rank.
    guessed: bool = False
    # The update that only some ranks make, to a variable that it tests.
    update: Assigned | None = None

    def encloses(self, event: Event) -> bool:
        return self.moment.order < event.moment.order < self.end


class PickedByRank(Event):
    """Ranks take different parts of something, by an index or a slice."""

    whole: Value
    part: Value


class TurnTested(Event):
    """A loop compares its counter or its item with the rank, as in `index % world_size == rank`."""

    test: Condition


class LeftEarly(Event):
    """A loop over batches may be left before its end, as when a count of steps reaches its limit."""


class StopAsked(Event):
    """A trainer's stop flag was set."""

    flag: str
    when: Condition
    cause: Cause | None
    origin: Origin


class UnevenInputsAllowed(Event):
    """A context was made in which ranks may run out of input at different times."""


class MayBeCollective(Event):
    """A call that needs every rank if the model is spread over them in a certain way."""

    what: str
    operation: str
    need: Need
    model: Value | None = None
    with_gradients: bool = False
    # Where its file provides for a sharded model.
    meant_for_sharding: Location | None = None


# `weak` code is written to be launched as several ranks. A `bare` Trainer merely can be.
Strength = Literal["firm", "weak", "bare"]


class MultiProcess(Event):
    """Evidence that the job runs as several ranks."""

    reason: str
    strength: Strength
    launcher: Launcher
    devices: int | None = None
    on_cpu: bool = False
    # It starts no ranks or group itself, so it counts only on the paths where something else does, if anything does.
    circumstantial: bool = False
    sets_local_rank: bool = False
    # The script reads `LOCAL_RANK` here with no default.
    requires_local_rank: bool = False
    several_nodes: bool = False
    reads_global_rank: bool = False

    @property
    def firm(self) -> bool:
        return self.strength == "firm"


class GroupStarted(Event):
    nccl: Condition
    # A variable of the calling function that holds the local rank.
    local_rank_name: str | None
    # It names no backend, or one for each kind of device, so it also starts where there is no GPU.
    also_on_cpu: bool = False


class CollectiveCalled(Event):
    """A call that every rank of the default group must make."""

    what: str
    # Calls pair up only if these are equal.
    operation: str
