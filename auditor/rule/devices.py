"""What the device rules may use, beyond `auditor.rule` itself."""

from auditor.analysis.domain.devices import spelled_at
from auditor.analysis.edits.local_rank import to_local_rank
from auditor.analysis.queries.device.checkpoint_loads import (
    UnmappedLoad,
    has_one_gpu_among_several,
    holds_no_gpu_tensors,
    is_left_to_the_caller,
    is_published_weights,
    is_saved_from_the_cpu,
    looks_like_a_checkpoint,
    resumes_training,
    unmapped_loads,
)
from auditor.analysis.queries.device.early_use import is_set_up_by_a_library
from auditor.analysis.queries.device.fixed_gpus import FixedUse, fixed_gpus
from auditor.analysis.queries.device.global_ranks import (
    GlobalIndex,
    global_indices,
    is_launched_on_one_node_only,
    tied_to_one_node,
)
from auditor.analysis.queries.device.import_time import importing_line, uses_in_packages
from auditor.analysis.queries.device.library_code import (
    groups_without_selection,
    line_in_own_file,
    on_ranks_or_near_them,
    uses_inside_setup,
)
from auditor.analysis.queries.device.model_placement import MisplacedModel, misplaced_models
from auditor.analysis.queries.device.threads import StrayThread, threads_on_gpu_zero
from auditor.analysis.queries.device.visible_devices import LateMask, late_masks
from auditor.analysis.queries.rank_evidence import (
    has_ranks_only_on_paper,
    is_far_fetched,
    is_launched_alone,
    is_never_launched,
    only_borrows_ranks,
)

__all__ = [
    "FixedUse",
    "GlobalIndex",
    "LateMask",
    "MisplacedModel",
    "StrayThread",
    "UnmappedLoad",
    "fixed_gpus",
    "global_indices",
    "groups_without_selection",
    "has_one_gpu_among_several",
    "has_ranks_only_on_paper",
    "holds_no_gpu_tensors",
    "importing_line",
    "is_far_fetched",
    "is_launched_alone",
    "is_launched_on_one_node_only",
    "is_left_to_the_caller",
    "is_never_launched",
    "is_published_weights",
    "is_saved_from_the_cpu",
    "is_set_up_by_a_library",
    "late_masks",
    "line_in_own_file",
    "looks_like_a_checkpoint",
    "misplaced_models",
    "on_ranks_or_near_them",
    "only_borrows_ranks",
    "resumes_training",
    "spelled_at",
    "threads_on_gpu_zero",
    "tied_to_one_node",
    "to_local_rank",
    "unmapped_loads",
    "uses_in_packages",
    "uses_inside_setup",
]
