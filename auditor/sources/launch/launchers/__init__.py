"""The commands that start a job: Python itself, torchrun, Accelerate, DeepSpeed and Fabric."""

from auditor.sources.launch.launchers.command_lines import SWITCHES, Found, read_launch, with_config
from auditor.sources.launch.launchers.facts import (
    count_of_gpus,
    discarded_gpus,
    exports,
    node_count,
    node_option,
    per_node_option,
    starts_remotely,
    visible_gpus,
)

__all__ = [
    "SWITCHES",
    "Found",
    "count_of_gpus",
    "discarded_gpus",
    "exports",
    "node_count",
    "node_option",
    "per_node_option",
    "read_launch",
    "starts_remotely",
    "visible_gpus",
    "with_config",
]
