"""What the device rules may use, beyond `auditor.rule` itself."""

from auditor.analysis.checkpoint_loads import (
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
from auditor.analysis.devices import spelled_at
from auditor.analysis.early_use import is_set_up_by_a_library
from auditor.analysis.fixed_gpus import FixedUse, fixed_gpus
from auditor.analysis.global_ranks import GlobalIndex, global_indices, is_launched_on_one_node_only, tied_to_one_node
from auditor.analysis.import_time import importing_line, uses_in_packages
from auditor.analysis.library_code import (
    groups_without_selection,
    line_in_own_file,
    on_ranks_or_near_them,
    uses_inside_setup,
)
from auditor.analysis.masks import LateMask, late_masks
from auditor.analysis.model_placement import MisplacedModel, misplaced_models
from auditor.analysis.rank_edits import to_local_rank
from auditor.analysis.rank_evidence import (
    has_ranks_only_on_paper,
    is_far_fetched,
    is_launched_alone,
    is_never_launched,
    only_borrows_ranks,
)
from auditor.analysis.threads import StrayThread, threads_on_gpu_zero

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
