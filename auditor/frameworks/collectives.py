"""Library calls that hide a collective. They are known by name, so the receiver's class need not be seen."""

import re
from functools import cache
from typing import Literal, NamedTuple

# What must be true of the job for a call to need every rank.
Need = Literal["always", "deepspeed or fsdp", "zero3 or fsdp", "fsdp1", "sharded model", "fsdp1 model"]


class Disguise(NamedTuple):
    # Calls pair up only if these are equal.
    operation: str
    need: Need = "always"
    # A package, and its release before which the call waits only under DeepSpeed or FSDP.
    since: tuple[str, str] | None = None


_BARRIER = Disguise("barrier")
_GATHER = Disguise("gather")
_REDUCE = Disguise("all_reduce")
_ALL_GATHER = Disguise("all_gather")
_OBJECTS = Disguise("objects")
_WEIGHTS = Disguise("state_dict")
_SHARDED_WEIGHTS = Disguise("state_dict", "zero3 or fsdp")

# By the kind of receiver, then by method.
METHODS: dict[str, dict[str, Disguise]] = {
    "accelerator": {
        "wait_for_everyone": _BARRIER,
        **dict.fromkeys(("main_process_first", "local_main_process_first"), _BARRIER),
        **dict.fromkeys(("gather", "gather_for_metrics", "reduce", "pad_across_processes", "check_trigger"), _GATHER),
        **dict.fromkeys(("save_state", "load_state"), Disguise("save_checkpoint", "deepspeed or fsdp")),
        **dict.fromkeys(("get_state_dict", "save_model"), _SHARDED_WEIGHTS),
        "clip_grad_norm_": Disguise("all_reduce", "fsdp1"),
    },
    "fabric": {
        **dict.fromkeys(("barrier", "save", "load", "rank_zero_first"), _BARRIER),
        "all_reduce": _REDUCE,
        "all_gather": _ALL_GATHER,
        "broadcast": _OBJECTS,
    },
    "strategy": {
        "barrier": _BARRIER,
        **dict.fromkeys(("reduce", "reduce_boolean_decision", "all_reduce"), _REDUCE),
        "all_gather": _ALL_GATHER,
        "broadcast": _OBJECTS,
    },
    "lightning trainer": {
        **dict.fromkeys(("fit", "validate", "test", "predict"), _BARRIER),
        "save_checkpoint": Disguise("barrier", since=("lightning", "2.1")),
    },
    "lightning module": {"all_gather": _ALL_GATHER},
    "transformers trainer": {
        "save_model": _SHARDED_WEIGHTS,
        **dict.fromkeys(("train", "evaluate", "predict"), _GATHER),
    },
    "training arguments": {"main_process_first": _BARRIER},
    "engine": {
        **dict.fromkeys(("save_checkpoint", "load_checkpoint"), Disguise("save_checkpoint")),
        **dict.fromkeys(("save_16bit_model", "save_fp16_model"), _SHARDED_WEIGHTS),
    },
}

# Only one library has a method of this name, whatever the receiver is called.
TELLTALE_METHODS: dict[str, Disguise] = {
    "wait_for_everyone": _BARRIER,
    "gather_for_metrics": _GATHER,
    "reduce_boolean_decision": _REDUCE,
    "consolidate_state_dict": _OBJECTS,
    "full_tensor": _ALL_GATHER,
    "_zero3_consolidated_16bit_state_dict": _WEIGHTS,
}

# The stub classes of each kind.
RECEIVER_CLASSES = {
    "Accelerator": "accelerator",
    "PartialState": "accelerator",
    "Fabric": "fabric",
    "LightningModule": "lightning module",
    "TrainingArguments": "training arguments",
    "Engine": "engine",
}
# The attributes by which their objects hold one another.
FRAMEWORK_ATTRIBUTES = frozenset({"trainer", "strategy", "training_type_plugin", "accelerator", "fabric"})

_FSDP = r"torch\.distributed\.fsdp\.(.*\.)?FullyShardedDataParallel\."
_CHECKPOINT = r"torch\.distributed\.(_shard\.)?checkpoint\.(.*\.)?"
_FUNCTIONS = [
    (re.compile(pattern), disguise)
    for pattern, disguise in (
        (_FSDP + r"(summon_full_params|(full_|sharded_)?optim_state_dict|optim_state_dict_to_load)", _WEIGHTS),
        (_CHECKPOINT + r"(save|async_save|load|save_state_dict|load_state_dict)", Disguise("distributed checkpoint")),
        (_CHECKPOINT + r"get_(model_|optimizer_)?state_dict", _SHARDED_WEIGHTS),
        (r"torch\.distributed\.(new_group|new_subgroups)", Disguise("new_group")),
        (r"(torch\.distributed|deepspeed\.comm)\.monitored_barrier|deepspeed\.comm\.barrier", _BARRIER),
        (r"(torch\.distributed\.nn(\.functional)?|deepspeed\.comm)\.all_reduce", _REDUCE),
        (r"(torch\.distributed\.nn(\.functional)?|deepspeed\.comm)\.all_gather", _ALL_GATHER),
        (r"deepspeed\.comm\.broadcast", Disguise("broadcast")),
        (r"deepspeed\.(.*\.)?GatheredParameters", _SHARDED_WEIGHTS),
        (r"accelerate\.utils\.(.*\.)?wait_for_everyone", _BARRIER),
        (r"accelerate\.utils\.(.*\.)?(gather|reduce|pad_across_processes)", _GATHER),
        (r"accelerate\.utils\.(.*\.)?(gather_object|broadcast_object_list)", _OBJECTS),
        (r"accelerate\.utils\.(.*\.)?broadcast", Disguise("broadcast")),
        (r"timm\.utils\.(.*\.)?(reduce_tensor|distribute_bn)", _REDUCE),
        (r"(detectron2\.utils\.comm\.synchronize|(mmengine\.dist|ignite\.distributed)\.barrier)", _BARRIER),
        (r"detectron2\.utils\.comm\.(all_gather|gather|reduce_dict|shared_random_seed)", _OBJECTS),
        (r"(mmengine\.dist|ignite\.distributed)\.all_reduce", _REDUCE),
        (r"(mmengine\.dist|ignite\.distributed)\.all_gather", _ALL_GATHER),
        (r"horovod\.torch\.(allreduce_?|allgather|broadcast_\w+)", Disguise("horovod")),
    )
]

# Keywords that keep a call within the caller's process, or within a group that may hold just the callers.
NARROWING_KEYWORDS = ("group", "process_group", "no_dist", "use_local_synchronization")


@cache
def disguised_function(name: str) -> Disguise | None:
    return next((disguise for pattern, disguise in _FUNCTIONS if pattern.fullmatch(name)), None)
