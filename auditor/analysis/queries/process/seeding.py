"""Whether the ranks of a job draw the same random numbers."""

from typing import Literal

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.rank_variation import is_made_from_the_rank, varies_by_rank
from auditor.analysis.domain.values import FALSE, MISSING, NONE, External, Unknown
from auditor.analysis.timeline.events.language import CallMade
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.results import SEEDING

Seeding = Literal["unknown", "equal", "by rank"]


def seeding(timeline: Timeline, when: Condition) -> Seeding:
    found = {_seeding_by(call) for call in timeline.calls if _seeds(call) and call.guard & when}
    return "by rank" if "by rank" in found else "equal" if "equal" in found else "unknown"


def _seeds(call: CallMade) -> bool:
    return isinstance(call.callee, External | Unknown) and call.callee.name.rpartition(".")[2] in SEEDING


def _seeding_by(call: CallMade) -> Seeding:
    # Accelerate's `set_seed` can add the rank by itself, and timm's `random_seed` takes it as an argument.
    adds_the_rank = call.arguments.keywords.get("device_specific", FALSE) != FALSE
    if adds_the_rank or any(map(is_made_from_the_rank, call.arguments.values())):
        return "by rank"
    seed = call.arguments.get(0, "seed")
    return "equal" if seed not in (MISSING, NONE) and varies_by_rank(seed) == "no" else "unknown"
