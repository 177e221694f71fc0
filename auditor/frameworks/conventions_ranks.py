"""Guesses about ranks from a project's own identifiers."""

import re
from functools import cache

from auditor.frameworks.sharding import ABOUT_CHECKPOINTING

# What projects call the global rank. It is used where the assignment was not seen.
RANK_NAMES = frozenset({"rank", "world_rank"})

# What they call a flag or a function that is true on the first rank only.
FIRST_RANK_NAMES = frozenset(
    {"is_master", "is_primary", "is_rank_zero", "is_main", "is_chief", "is_master_process", "master_process"}
)

# A word that may tell one rank from another.
RANK_WORDS = re.compile(
    r"(?<!lora_)(?<!low_)rank(?!ing|ed|s\b)|master|chief|primary|leader|(^|_)main(_|$)|process_(index|zero|id)"
    r"|global_zero|should_(save|log)|(proc|gpu|node|worker|device|task|shard|replica)_?(id|idx|index)$|^gpu$",
    re.IGNORECASE,
)

# A function that the scan cannot read, after which the ranks agree on its arguments and its result.
REDUCING_WORDS = re.compile(r"reduce|gather|sync|broadcast|^compute$|dist_|_across_|all_?(sum|mean|max|min)", re.I)

# In an exception's handler: it is about running out of memory.
OUT_OF_MEMORY_WORDS = re.compile(r"out ?of ?memory|\boom\b|_oom|oom_", re.IGNORECASE)

# An object of unknown class that is a framework's trainer, or the `TrainerControl` of one.
TRAINER_WORDS = re.compile("trainer|control", re.IGNORECASE)

# A method of an object of unknown class that makes a whole training step.
TRAINING_STEP_NAMES = frozenset({"train_step", "training_step", "train_on_batch", "train_batch", "optimize_parameters"})

# A function of the project's that turns gradient checkpointing on.
TURNS_CHECKPOINTING_ON = re.compile(rf"(set|enable)_(?:{ABOUT_CHECKPOINTING.pattern})(ing)?")


@cache
def hints_at_rank(name: str) -> bool:
    return bool(RANK_WORDS.search(name))
