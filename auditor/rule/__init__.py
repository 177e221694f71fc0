"""Everything that a rule may use. Rules import nothing else from the auditor."""

from auditor.analysis.conditions import LOCAL_RANK_ZERO, Condition, any_of
from auditor.analysis.devices import depends_on_rank, placements
from auditor.analysis.early_use import EarlyUse, early_uses, lands_on_gpu_zero
from auditor.analysis.events import (
    CheckpointLoaded,
    CheckpointSaved,
    CudaUsed,
    Forward,
    GpusProbed,
    GroupStarted,
    ModelLoaded,
    Sharded,
    StateRestored,
    Zero3Enabled,
)
from auditor.analysis.graphs import ancestors
from auditor.analysis.growth import Accumulation, Chain, accumulations, chains, makers
from auditor.analysis.structure import is_part_of, repeated_blocks
from auditor.analysis.timeline import Link, Scenario, Timeline, runs_on_import
from auditor.analysis.values import NONE, Const, Value, options, when_equal, words_in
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
    "LOCAL_RANK_ZERO",
    "NONE",
    "Accumulation",
    "Chain",
    "CheckpointLoaded",
    "CheckpointSaved",
    "CheckpointedModel",
    "Condition",
    "Confidence",
    "Const",
    "Context",
    "CudaUsed",
    "EarlyUse",
    "Evidence",
    "Fault",
    "Finding",
    "Forward",
    "GpuRecording",
    "GpusProbed",
    "GroupStarted",
    "Holder",
    "HolderHistory",
    "Judgement",
    "LineHistory",
    "Link",
    "Location",
    "ModelLoaded",
    "Opening",
    "RankPlacement",
    "RankRecording",
    "Recording",
    "Related",
    "Rule",
    "Scenario",
    "Severity",
    "Sharded",
    "ShardedModel",
    "SourceLine",
    "StackFrame",
    "StateRestored",
    "Timeline",
    "Value",
    "Zero3Enabled",
    "accumulations",
    "ancestors",
    "any_of",
    "chains",
    "depends_on_rank",
    "early_uses",
    "format_bytes",
    "growing_holders",
    "holder_histories",
    "is_part_of",
    "lands_on_gpu_zero",
    "makers",
    "options",
    "placements",
    "repeated_blocks",
    "runs_on_import",
    "settled",
    "unheld_lines",
    "when_equal",
    "words_in",
]
