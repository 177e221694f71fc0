"""What a rule may ask about evaluations, metrics and hooks."""

from auditor.analysis.evaluation import RecordedEvaluation, recorded_evaluations
from auditor.analysis.hooks import PiledHook, piled_hooks
from auditor.analysis.metrics import StaleMetric, stale_metrics
from auditor.analysis.step_loops import header_of

__all__ = [
    "PiledHook",
    "RecordedEvaluation",
    "StaleMetric",
    "header_of",
    "piled_hooks",
    "recorded_evaluations",
    "stale_metrics",
]
