"""Everything that a rule may use. Rules import nothing else from the auditor."""

from auditor.model.finding import Confidence, Evidence, Finding, Location, Related, Severity
from auditor.model.units import format_bytes
from auditor.rule.definition import Fault, Judgement, Rule
from auditor.rule.gpus import Context, GpuRecording, Opening, RankPlacement, StackFrame
from auditor.rule.runs import Recording

__all__ = [
    "Confidence",
    "Context",
    "Evidence",
    "Fault",
    "Finding",
    "GpuRecording",
    "Judgement",
    "Location",
    "Opening",
    "RankPlacement",
    "Recording",
    "Related",
    "Rule",
    "Severity",
    "StackFrame",
    "format_bytes",
]
