"""The events that show whether the ranks of a job act alike."""

from typing import Literal, NamedTuple

from auditor.analysis.conditions import Condition
from auditor.analysis.events import Assigned, Context, Event
from auditor.analysis.values import Unknown, Value
from auditor.frameworks.collectives import Need
from auditor.frameworks.writers import WriteKind
from auditor.model.finding import Location

# Why ranks may decide differently. `state` is a variable that only some ranks update. `hint` is a test that the scan
# cannot evaluate and that looks like one of the rank.
Cause = Literal["rank", "state", "data", "emptiness", "clock", "memory", "error", "hint"]

# Hidden attributes: of a batch that no other rank reads, and of a DDP wrapper that broadcasts no buffers.
SPLIT, KEEPS_BUFFERS = "<split>", "<keeps buffers>"


class Origin(NamedTuple):
    """What a value was computed from that may differ from one rank to the next."""

    # The batches, and the outputs of training passes, that it was read from with no reduction in between.
    data: frozenset[Unknown] = frozenset()
    # It is only their size.
    is_size: bool = False
    state: Assigned | None = None
    clock: bool = False
    # The rank itself, a process id, a random name, or something that the scan cannot see into.
    personal: bool = False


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

    def encloses(self, event: Event) -> bool:
        return self.moment.order < event.moment.order < self.end


class StopAsked(Event):
    """A trainer's stop flag was set."""

    flag: str
    when: Condition
    cause: Cause | None
    origin: Origin


class Required(Event):
    """An assertion that only a job of several ranks makes."""

    test: Condition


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


class Guessed(Event):
    """The events up to `end` come from a method that was found by its name alone."""

    method: str
    # The receiver is named after the method's class.
    well_named: bool
    end: int = 0


class HandedOver(Event):
    """Some of the ranks gave a function to code that the scan cannot follow, which may call it."""

    # The last name of each thing that the function calls.
    calls: set[str]


class Written(Event):
    """A file was changed, or a tracker's run was started, in a way that is the same on every rank that gets here."""

    what: str
    kind: WriteKind
    # The end of the path, as far as it is known.
    name: str
    # The package that writes from one rank by itself, in the release that is taken for want of a pin.
    safe_in_newest: str | None = None
    # The code uses a framework that calls its hooks on every rank.
    framework_has_hooks: bool = False
    # The first rank has a path of its own, and the rest share this one.
    but_first: bool = False
