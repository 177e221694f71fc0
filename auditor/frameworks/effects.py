"""What library calls do, for code that is only summarised. Most is read from the stubs, through their `fx` effects."""

from functools import cache

from auditor.frameworks import collectives
from auditor.frameworks.cuda_calls import CUDA_CALLS, MASK
from auditor.frameworks.libraries import STUBS, is_understood
from auditor.frameworks.ranks import RANK_VARIABLES
from auditor.frameworks.sharding import ABOUT_CHECKPOINTING
from auditor.model.job import Effect

_OF_FUNCTIONS: dict[str, Effect] = {
    **{call.name: "selects-device" for call in CUDA_CALLS if call.selects_device},
    "torch.accelerator.set_device_idx": "selects-device",
    "fx.select_device": "selects-device",
    "fx.collective": "collective",
    "fx.set_epoch": "sets-epoch",
    "fx.rank": "reads-rank",
    "fx.is_first_rank": "reads-rank",
    "fx.checkpoint": "checkpoints",
    "fx.ask_for_checkpointing": "checkpoints",
    "torch.autograd.backward": "backward",
    "torch.autograd.grad": "backward",
}

# Tensors, files and models have methods of these names too.
_AMBIGUOUS = {"gather", "reduce", "save", "load", "train", "test", "fit", "predict", "evaluate", "clip_grad_norm_"}
# By the last part of a name, whatever it belongs to.
_OF_MEMBERS: dict[str, Effect] = {
    **{name: "collective" for methods in collectives.METHODS.values() for name in methods.keys() - _AMBIGUOUS},
    **dict.fromkeys(collectives.TELLTALE_METHODS, "collective"),
    "set_epoch": "sets-epoch",
    "backward": "backward",
    "manual_backward": "backward",
    **dict.fromkeys(("DistributedSampler", "StatefulDistributedSampler", "shard"), "splits-data"),
    **dict.fromkeys(("split_dataset_by_node", "split_by_node", "split_between_processes"), "splits-data"),
    **dict.fromkeys(("prepare", "prepare_data_loader", "setup_dataloaders"), "splits-data"),
}

# Of code that spells out the name of an environment variable.
OF_VARIABLES: dict[str, Effect] = {MASK: "selects-device", **dict.fromkeys(RANK_VARIABLES, "reads-rank")}

# A metric's and a hook handle's. They take no arguments.
RELEASING_METHODS = frozenset({"reset", "remove"})

# A framework calls no method of their subclasses that the stubs do not call.
BASES_WITHOUT_HOOKS = frozenset({"Module", "Dataset", "IterableDataset", "Sampler", "Optimizer", "Function"})

# They load, import, copy or pass on objects, so what they return may be the project's.
_PASS_OBJECTS_ON = frozenset(STUBS) | frozenset(
    """
    attr attrs builtins collections copy dataclasses importlib inspect itertools joblib operator pickle pkgutil pydoc
    queue random runpy shelve sys typing weakref yaml
    """.split()  # noqa: SIM905
)


def makes_its_own_objects(function: str) -> bool:
    package = function.partition(".")[0]
    return is_understood(package) and package not in _PASS_OBJECTS_ON


@cache
def of_function(name: str) -> Effect | None:
    """By its full name, for a library that is or is not known."""
    if collectives.disguised_function(name):
        return "collective"
    by_last_part = of_method(name.rpartition(".")[2])
    return _OF_FUNCTIONS.get(name) or (None if by_last_part == "collective" else by_last_part)


@cache
def of_method(name: str) -> Effect | None:
    return "checkpoints" if ABOUT_CHECKPOINTING.search(name) else _OF_MEMBERS.get(name)
