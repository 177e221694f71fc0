"""What a rule may ask about whether a job's ranks act alike."""

from auditor.analysis.queries.process.divergence import Divergence, divergences
from auditor.analysis.queries.process.lockstep import LoneCollective, lone_collectives
from auditor.analysis.queries.process.shared_writes import SharedWrite, shared_writes
from auditor.analysis.timeline.events.ranks import Decided, StopAsked

__all__ = [
    "Decided",
    "Divergence",
    "LoneCollective",
    "SharedWrite",
    "StopAsked",
    "divergences",
    "lone_collectives",
    "shared_writes",
]
