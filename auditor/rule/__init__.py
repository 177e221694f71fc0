"""Everything that a rule may use. Rules import nothing else from the auditor."""

from auditor.analysis.domain.choices import when_equal
from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, Condition, any_of
from auditor.analysis.domain.devices import depends_on_rank, fixed_indices, indexed_by_global_rank, placements
from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.model_parts import has_no_known_whole, is_part_of, repeated_blocks
from auditor.analysis.domain.values import NONE, Const, Value, options, words_in
from auditor.analysis.edits.editor import Editor, Edits, patch
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.device.early_use import (
    EarlyUse,
    early_uses,
    lands_on_gpu_zero,
    selects_on_some_path,
    unentered_scopes,
)
from auditor.analysis.queries.memory.growth import Accumulation, Chain, accumulations, chains, makers
from auditor.analysis.queries.process.lone_collectives import lone_collectives
from auditor.analysis.queries.process.shuffling import repeated_orders
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.data import LoaderPassed
from auditor.analysis.timeline.events.device import (
    CheckpointLoaded,
    CheckpointSaved,
    CudaUsed,
    GpusProbed,
    StateRestored,
)
from auditor.analysis.timeline.events.models import (
    CheckpointingEnabled,
    EvalModeWanted,
    Forward,
    ModelLoaded,
    Sharded,
    Zero3Enabled,
)
from auditor.analysis.timeline.events.ranks import GroupStarted, MultiProcess
from auditor.analysis.timeline.evidence import Link
from auditor.analysis.timeline.timeline import Scenario, Timeline, runs_on_import
from auditor.model.estimate import Estimate, Peak
from auditor.model.finding import Confidence, Doubt, Evidence, Finding, Harm, Location, Patch, Related, Severity
from auditor.model.units import format_bytes
from auditor.rule.definition import Fault, Judgement, Rule
from auditor.rule.gpus import Context, GpuRecording, Opening, RankPlacement, StackFrame
from auditor.rule.runs import (
    FEWEST_STEPS,
    CallSite,
    CheckpointedModel,
    Collective,
    Hang,
    Holder,
    HolderHistory,
    LineHistory,
    RankRecording,
    RankState,
    Recording,
    ShardedModel,
    Sighting,
    SourceLine,
    growing_holders,
    holder_histories,
    settled,
    since_last_break,
    unheld_lines,
)

__all__ = [
    "FEWEST_STEPS",
    "LOCAL_RANK_ZERO",
    "NONE",
    "Accumulation",
    "CallSite",
    "Chain",
    "CheckpointLoaded",
    "CheckpointSaved",
    "CheckpointedModel",
    "CheckpointingEnabled",
    "Collective",
    "Condition",
    "Confidence",
    "Const",
    "Context",
    "CudaUsed",
    "Doubt",
    "EarlyUse",
    "Editor",
    "Edits",
    "Estimate",
    "EvalModeWanted",
    "Event",
    "Evidence",
    "Fault",
    "Finding",
    "Forward",
    "GpuRecording",
    "GpusProbed",
    "GroupStarted",
    "Hang",
    "Harm",
    "Holder",
    "HolderHistory",
    "Judgement",
    "LineHistory",
    "Link",
    "LoaderPassed",
    "Location",
    "ModelLoaded",
    "MultiProcess",
    "Opening",
    "Patch",
    "Peak",
    "RankPlacement",
    "RankRecording",
    "RankState",
    "Recording",
    "Related",
    "Rule",
    "Scenario",
    "Severity",
    "Sharded",
    "ShardedModel",
    "Sighting",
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
    "doubt",
    "early_uses",
    "fixed_indices",
    "format_bytes",
    "growing_holders",
    "has_no_known_whole",
    "holder_histories",
    "indexed_by_global_rank",
    "is_part_of",
    "lands_on_gpu_zero",
    "lone_collectives",
    "makers",
    "options",
    "patch",
    "placements",
    "reach",
    "repeated_blocks",
    "repeated_orders",
    "runs_on_import",
    "selects_on_some_path",
    "settled",
    "since_last_break",
    "unentered_scopes",
    "unfollowed_that_may",
    "unheld_lines",
    "when_equal",
    "words_in",
]
