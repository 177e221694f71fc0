"""Guesses from a project's own identifiers, about objects whose class the scan cannot see."""

import re

# A variable or a class that gives batches when it is iterated.
LOADER_NAME = re.compile(r"loader|batches|(^|_)dl$", re.IGNORECASE)

# What a library's object is usually called, and the kind of receiver in `collectives.METHODS` that it then is.
RECEIVER_NAMES = {
    "accelerator": "accelerator",
    "fabric": "fabric",
    "strategy": "strategy",
    "training_type_plugin": "strategy",
    "pl_module": "lightning module",
    "training_args": "training arguments",
    **dict.fromkeys(("model_engine", "ds_engine", "deepspeed_engine"), "engine"),
}
# The same for names that mean a library's object only in a job that uses that library.
RECEIVER_NAMES_BY_FRAMEWORK = {
    "lightning": {"trainer": "lightning trainer", "model": "", "engine": ""},
    "transformers": {"trainer": "transformers trainer"},
    "deepspeed": {"model": "engine", "engine": "engine"},
}

# A flag or an attribute by which a script provides for a sharded model.
SHARDING_NAME = re.compile(r"deepspeed|fsdp|zero_?(3|stage)", re.IGNORECASE)
