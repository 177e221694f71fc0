"""The one policy for how serious a fault is said to be: harm and doubts in, severity and confidence out."""

from collections.abc import Collection

from auditor.model.finding import Confidence, Doubt, Harm, Severity

# With only these the fault is still there, in the way in which the job is meant to be run.
_SLIGHT: frozenset[Doubt] = frozenset({"ranks-implied", "caller-implied", "conditional"})


def severity_of(harm: Harm, doubts: Collection[Doubt]) -> Severity:
    if harm == "slight" or not _SLIGHT.issuperset(doubts):
        return "note"
    return "error" if harm == "fatal" and not doubts else "warning"


def confidence_of(doubts: Collection[Doubt]) -> Confidence:
    """How sure it is that the fault happens, whatever it costs."""
    return "high" if not doubts else "medium" if _SLIGHT.issuperset(doubts) else "low"


def doubt(name: Doubt, applies: object) -> set[Doubt]:
    """For building a fault's doubts with `|`."""
    return {name} if applies else set()
