"""Everything that a rule may use. Rules import nothing else from the auditor."""

from auditor.model.finding import Confidence, Evidence, Finding, Location, Related, Severity
from auditor.model.units import format_bytes
from auditor.rule.definition import Fault, Judgement, Rule
from auditor.rule.gpus import Context, GpuRecording, Opening, RankPlacement, StackFrame
from auditor.rule.runs import (
    FEWEST_STEPS,
    CheckpointedModel,
    Holder,
    HolderHistory,
    LineHistory,
    RankRecording,
    Recording,
    ShardedModel,
    SourceLine,
    growing_holders,
    holder_histories,
    settled,
    unheld_lines,
)

__all__ = [
    "FEWEST_STEPS",
    "CheckpointedModel",
    "Confidence",
    "Context",
    "Evidence",
    "Fault",
    "Finding",
    "GpuRecording",
    "Holder",
    "HolderHistory",
    "Judgement",
    "LineHistory",
    "Location",
    "Opening",
    "RankPlacement",
    "RankRecording",
    "Recording",
    "Related",
    "Rule",
    "Severity",
    "ShardedModel",
    "SourceLine",
    "StackFrame",
    "format_bytes",
    "growing_holders",
    "holder_histories",
    "settled",
    "unheld_lines",
]
