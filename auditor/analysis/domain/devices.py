"""Where a device value points, seen from one rank."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from auditor.analysis.domain.conditions import NEVER, Condition
from auditor.analysis.domain.rank_variation import From, comes_from
from auditor.analysis.domain.values import Const, DefaultIndex, Device, Rank, Text, Unknown, Value, options
from auditor.frameworks.ranks import rank_scope
from auditor.model.finding import Location

# `current` has no index, so it follows the thread's current device. `stale` is a current device that was read before
# the selection. `own` comes from the rank.
Placement = Literal["host", "current", "stale", "own", "fixed", "unknown"]


def placements(device: Value) -> defaultdict[Placement, Condition]:
    found: defaultdict[Placement, Condition] = defaultdict(lambda: NEVER)
    for when, option in options(device):
        found[_placement(option)] |= when
    return found


def fixed_indices(device: Value, when: Condition) -> set[object]:
    return {index.value for its, index in indices(device) if isinstance(index, Const) and its & when}


def spelled_at(device: Value, when: Condition) -> Location | None:
    """Where the project writes the device, or the strategy's name, that is used under `when`."""
    written = (one.at for its, one in options(device) if isinstance(one, Device | Const) and its & when)
    return next(filter(None, written), None)


def indices(device: Value) -> Iterator[tuple[Condition, Value]]:
    for when, option in options(device):
        if isinstance(option, Device) and option.kind == "cuda" and option.index:
            yield from ((when & its, index) for its, index in options(option.index))


def _placement(device: Value) -> Placement:
    if not isinstance(device, Device):
        return "unknown"
    if device.kind != "cuda":
        return "host"
    if device.index is None:
        return "current"
    if isinstance(device.index, DefaultIndex):
        return "stale"
    if isinstance(device.index, Const):
        return "fixed"
    return "own" if follows_the_rank(device.index) else "unknown"


def follows_the_rank(index: Value) -> bool:
    """A name is enough, since all that comes of it is that the GPU is taken to be the rank's own."""
    return comes_from(index, From.RANK | From.NAME)


def depends_on_rank(value: Value, depth: int = 6) -> bool:
    """It spells out the rank or a number computed from it, and not a place in a grid that several ranks share."""
    for _, option in options(value):
        if isinstance(option, Rank) or (isinstance(option, Unknown) and rank_scope(option.name)):
            return True
        parts = option.parts if isinstance(option, Text) else option.sources if isinstance(option, Unknown) else ()
        if depth and any(depends_on_rank(part, depth - 1) for part in parts):
            return True
    return False
