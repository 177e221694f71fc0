"""What a rule must ask before it offers a patch: what else uses the value, and which other paths get to the line."""

from auditor.analysis.queries.fixes.following import Risk
from auditor.analysis.queries.fixes.gradients import blocks_for_no_grad, keeps_graphs, risk_of_detaching
from auditor.analysis.queries.fixes.paths import (
    always_comes_to_a_gpu,
    has_other_callers,
    has_ranks_without_a_launcher,
    has_the_sampler,
    is_handed_to_unseen_code,
    is_spelt_elsewhere,
    looks_for_gpus,
    may_be_another_device,
    may_share_a_gpu,
    surely_has_local_rank,
)
from auditor.analysis.queries.fixes.placement import risk_of_loading_onto_the_cpu, risk_of_passing_a_count

__all__ = [
    "Risk",
    "always_comes_to_a_gpu",
    "blocks_for_no_grad",
    "has_other_callers",
    "has_ranks_without_a_launcher",
    "has_the_sampler",
    "is_handed_to_unseen_code",
    "is_spelt_elsewhere",
    "keeps_graphs",
    "looks_for_gpus",
    "may_be_another_device",
    "may_share_a_gpu",
    "risk_of_detaching",
    "risk_of_loading_onto_the_cpu",
    "risk_of_passing_a_count",
    "surely_has_local_rank",
]
