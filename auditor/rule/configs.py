"""What a rule may know about a job's configs."""

from auditor.analysis.config_files import ConfigFileRead
from auditor.analysis.configs.batches import BatchMismatch, batch_mismatches
from auditor.analysis.configs.conflicts import accelerate_conflicts, trainer_conflicts
from auditor.analysis.configs.engine_flaws import (
    ignored_offloads,
    precision_conflicts,
    refused_optimizers,
    unresolved_autos,
)
from auditor.analysis.configs.flaws import Flaw
from auditor.analysis.configs.keys import UnknownKey, unknown_keys
from auditor.analysis.configs.repeats import repeated_keys
from auditor.analysis.configs.settings import Setting
from auditor.analysis.configs.uses import AccelerateConfigured, DeepSpeedConfigured, TrainerStarted
from auditor.model.finding import Edit
from auditor.sources.configs import Malformed

__all__ = [
    "AccelerateConfigured",
    "BatchMismatch",
    "ConfigFileRead",
    "DeepSpeedConfigured",
    "Edit",
    "Flaw",
    "Malformed",
    "Setting",
    "TrainerStarted",
    "UnknownKey",
    "accelerate_conflicts",
    "batch_mismatches",
    "ignored_offloads",
    "precision_conflicts",
    "refused_optimizers",
    "repeated_keys",
    "trainer_conflicts",
    "unknown_keys",
    "unresolved_autos",
]
