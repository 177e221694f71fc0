"""What a rule may ask about whether a job's ranks act alike."""

from auditor.analysis.divergence import Divergence, divergences
from auditor.analysis.lockstep import LoneCollective, lone_collectives
from auditor.analysis.rank_events import Decided, StopAsked
from auditor.analysis.writing import SharedWrite, shared_writes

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
