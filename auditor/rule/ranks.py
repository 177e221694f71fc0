"""What a rule may ask about whether a job's ranks act alike."""

from auditor.analysis.queries.process.divergence import Divergence, divergences
from auditor.analysis.queries.process.lone_collectives import LoneCollective, lone_collectives
from auditor.analysis.timeline.events.ranks import Decided, StopAsked

__all__ = [
    "Decided",
    "Divergence",
    "LoneCollective",
    "StopAsked",
    "divergences",
    "lone_collectives",
]
