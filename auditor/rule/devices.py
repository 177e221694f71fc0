"""What the device rules may use, beyond `auditor.rule` itself."""

from auditor.analysis.domain.devices import spelled_at
from auditor.analysis.edits.local_rank import to_local_rank
from auditor.analysis.queries.device.checkpoint_loads import unmapped_loads
from auditor.analysis.queries.device.early_use import (
    EarlyUse,
    early_uses,
    groups_without_selection,
    unentered_scopes,
    uses_inside_setup,
)
from auditor.analysis.queries.device.fixed_gpus import fixed_gpus
from auditor.analysis.queries.device.global_ranks import GlobalIndex, doubts_about, global_indices
from auditor.analysis.queries.device.import_time import importing_line, uses_in_packages
from auditor.analysis.queries.device.library_code import line_in_own_file
from auditor.analysis.queries.device.model_placement import MisplacedModel, misplaced_models
from auditor.analysis.queries.device.threads import threads_on_gpu_zero
from auditor.analysis.queries.device.visible_devices import late_masks

__all__ = [
    "EarlyUse",
    "GlobalIndex",
    "MisplacedModel",
    "doubts_about",
    "early_uses",
    "fixed_gpus",
    "global_indices",
    "groups_without_selection",
    "importing_line",
    "late_masks",
    "line_in_own_file",
    "misplaced_models",
    "spelled_at",
    "threads_on_gpu_zero",
    "to_local_rank",
    "unentered_scopes",
    "unmapped_loads",
    "uses_in_packages",
    "uses_inside_setup",
]
