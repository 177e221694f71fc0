"""What a rule may read from a dry run's recording."""

from auditor.model.collectives import CallSite, Collective, Hang, RankState
from auditor.model.growth import (
    FEWEST_STEPS,
    HolderHistory,
    LineHistory,
    growing_holders,
    growing_lines,
    holder_histories,
    settled,
    since_last_break,
    unheld_lines,
)
from auditor.model.recording import (
    CheckpointedModel,
    Holder,
    RankRecording,
    Recording,
    ShardedModel,
    Sighting,
    SourceLine,
)

__all__ = [
    "FEWEST_STEPS",
    "CallSite",
    "CheckpointedModel",
    "Collective",
    "Hang",
    "Holder",
    "HolderHistory",
    "LineHistory",
    "RankRecording",
    "RankState",
    "Recording",
    "ShardedModel",
    "Sighting",
    "SourceLine",
    "growing_holders",
    "growing_lines",
    "holder_histories",
    "settled",
    "since_last_break",
    "unheld_lines",
]
