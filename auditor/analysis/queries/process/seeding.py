"""Whether the ranks of a job draw the same random numbers."""

from typing import Literal

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.rank_variation import is_made_from_the_rank, varies_by_rank
from auditor.analysis.domain.values import FALSE, MISSING, NONE, External, Unknown
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.results import seeds, seeds_loaders

Seeding = Literal["unknown", "equal", "by rank"]


def seeding(timeline: Timeline, read: Event, when: Condition) -> Seeding:
    """Any generator may set the ranks apart. To read alike, each must seed the one that its loader draws from."""
    named = [(call, call.callee.name) for call in timeline.calls if isinstance(call.callee, External | Unknown)]
    found = [(call, name, _seeding_by(call)) for call, name in named if seeds(name) and call.guard & when]
    if any(how == "by rank" for _, _, how in found):
        return "by rank"
    own = {how for call, name, how in found if seeds_loaders(name) and _is_made_by_the_rank(call, read)}
    return "equal" if own == {"equal"} else "unknown"


def _is_made_by_the_rank(call: CallMade, read: Event) -> bool:
    """A spawned rank inherits no seed. It only repeats what its parent did outside the test for `__main__`."""
    process = call.context.nearest("process")
    return process is read.context.nearest("process") or not (process or call.context.nearest("main"))


def _seeding_by(call: CallMade) -> Seeding:
    # Accelerate's `set_seed` can add the rank by itself, and timm's `random_seed` takes it as an argument.
    adds_the_rank = call.arguments.keywords.get("device_specific", FALSE) != FALSE
    if adds_the_rank or any(map(is_made_from_the_rank, call.arguments.values())):
        return "by rank"
    seed = call.arguments.get(0, "seed")
    return "equal" if seed not in (MISSING, NONE) and varies_by_rank(seed) == "no" else "unknown"
