"""What a rule may read about the commands that start a job."""

from auditor.analysis.queries.launch.clusters import (
    Hardware,
    follows_slurm,
    gpus_given,
    gpus_listed,
    hardware_under,
    ranks_expected,
    ranks_spawned,
    reads_variable,
    selection_by_slurm_id,
    uses_gpus,
)
from auditor.analysis.timeline.events.launch import Documented, Launched
from auditor.model.finding import Edit
from auditor.model.launch import Argument, Launch
from auditor.sources.launch.launchers import discarded_gpus, node_count, node_option, per_node_option, starts_remotely
from auditor.sources.launch.slurm import Request, request_of

__all__ = [
    "Argument",
    "Documented",
    "Edit",
    "Hardware",
    "Launch",
    "Launched",
    "Request",
    "discarded_gpus",
    "follows_slurm",
    "gpus_given",
    "gpus_listed",
    "hardware_under",
    "node_count",
    "node_option",
    "per_node_option",
    "ranks_expected",
    "ranks_spawned",
    "reads_variable",
    "request_of",
    "selection_by_slurm_id",
    "starts_remotely",
    "uses_gpus",
]
