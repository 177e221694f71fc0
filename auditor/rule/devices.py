"""What the device rules may use, beyond `auditor.rule` itself."""

from auditor.analysis.checkpoint_loads import looks_like_a_checkpoint
from auditor.analysis.devices import spelled_at
from auditor.analysis.fixed_gpus import FixedUse, fixed_gpus
from auditor.analysis.global_ranks import GlobalIndex, global_indices, tied_to_one_node
from auditor.analysis.import_time import importing_line, uses_in_packages
from auditor.analysis.library_code import on_ranks_or_near_them
from auditor.analysis.masks import LateMask, late_masks
from auditor.analysis.rank_edits import to_local_rank

__all__ = [
    "FixedUse",
    "GlobalIndex",
    "LateMask",
    "fixed_gpus",
    "global_indices",
    "importing_line",
    "late_masks",
    "looks_like_a_checkpoint",
    "on_ranks_or_near_them",
    "spelled_at",
    "tied_to_one_node",
    "to_local_rank",
    "uses_in_packages",
]
