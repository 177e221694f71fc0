"""What a rule may ask about evaluations, metrics, hooks and containers that some ranks never empty."""

from auditor.analysis.queries.memory.emptying import LopsidedGrowth, lopsided_growth
from auditor.analysis.queries.memory.evaluation import RecordedEvaluation, recorded_evaluations
from auditor.analysis.queries.memory.growth import harm_of_growth
from auditor.analysis.queries.memory.hooks import piled_hooks
from auditor.analysis.queries.memory.metrics import StaleMetric, forgotten_inner_metrics, stale_metrics
from auditor.analysis.queries.step_loops import header_of

__all__ = [
    "LopsidedGrowth",
    "RecordedEvaluation",
    "StaleMetric",
    "forgotten_inner_metrics",
    "harm_of_growth",
    "header_of",
    "lopsided_growth",
    "piled_hooks",
    "recorded_evaluations",
    "stale_metrics",
]
