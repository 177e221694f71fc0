"""Guesses from the names that users give to their configs' keys, their flags and their files."""

import re

# What the keys of any training config end in.
TRAINING_WORDS = (
    *("lr", "lr0", "learning_rate", "batch_size", "epoch", "epochs", "max_steps", "warmup_steps", "weight_decay"),
    *("optimizer", "scheduler", "precision", "strategy", "num_workers", "accumulation_steps", "momentum"),
)
# A key that starts so stands in for a comment, which JSON lacks, and may be repeated.
REMARK_KEYS = ("_comment", "__comment", "comment", "//", "#")
# A file with this in its name is filled in before it is parsed.
TEMPLATE_FILE_WORD = "template"
# A key that decides how a job is spread over devices. Variants that change one are followed first.
HARDWARE_KEY = re.compile(r"device|gpu|node|strategy|accelerator|distributed|ddp|fsdp|deepspeed|world_size|precision")
# A key that decides which code runs. Variants that change one are followed next.
CODE_KEY = re.compile(r"_target_|class_path|target|type|method|model|arch|trainer")
# Hydra groups that are left out of the defaults list, and added with `+`.
ADDED_CONFIG_GROUPS = ("experiment",)
# A flag, or an override of a Hydra group, whose value may change any setting.
CONFIG_CHOICE = r"(?:-c|--(?:config|cfg|base)[\w-]*)[ =]|\+*(?:experiment|trainer)="
# A flag whose JSON or YAML file holds something other than further flags.
FLAG_OF_ANOTHER_FILE = re.compile(r"^-.*(deepspeed|ds[-_]|fsdp|data|train|valid|eval|test|model|vocab)")
# A flag that splits the model, so that fewer ranks than are started get data of their own.
MODEL_PARALLEL_FLAG = re.compile(r"--.*(parallel|pipe|stages|(\b|_)[mtps]p(\b|_))")
# Objects whose `config` attribute is the script's own, and not one that a framework holds.
OWN_CONFIG_HOLDERS = ("self", "args", "cfg")
