"""What the results of libraries' functions mean to the other ranks."""

import re
from functools import cache
from typing import Literal

from auditor.frameworks import tensors
from auditor.frameworks.libraries import is_understood

# What a result keeps of the data in its operands.
Keeps = Literal["content", "finiteness", "size", "nothing"]
# `shared` is the same on every rank, `moved` is its first operand on some device, and `derived` is made from its
# operands in a way that is no calculation. `rank` is the process's number in some group.
Result = Literal["shared", "moved", "rank", "clock", "process", "random", "unseen", "computed", "derived"]

_SIZES = frozenset({"shape", "size", "numel", "nelement", "len", "num_nodes", "num_graphs"})
_FINITENESS = frozenset({"isnan", "isinf", "isfinite"})
_LAYOUT = re.compile(r"dtype|device|ndim|dim|keys|requires_grad|is_cuda|is_tensor|type|isinstance|hasattr|callable")

# Of FairScale, Megatron, DeepSpeed, ColossalAI and torch's own device meshes.
_RANKS_IN_GROUPS = re.compile(r"get_\w+_rank|get_coordinate")
_CLOCKS = re.compile(r"time\.(time|monotonic|perf_counter)(_ns)?|datetime\..*(now|today)|timeit\..*")
_OF_THE_PROCESS = re.compile(r"os\.getpid|io\.(Bytes|String)IO|(uuid|tempfile|secrets|socket)\..*")
_GENERATORS = re.compile(r"(random|numpy\.random)\..*|torch\.(rand\w*|normal|multinomial|bernoulli)")
# Their streams may share themselves out among the ranks and the workers.
_STREAMS = re.compile(r"(webdataset|torchdata|datasets|tensorflow|tensorflow_datasets|queue|multiprocessing)\..*")
# Every rank reads the same settings, whichever library reads them.
_READS_SETTINGS = re.compile(
    r"(hyperpyyaml|yaml|ruamel|toml|tomli|tomllib|yacs|ml_collections|tyro|simple_parsing|draccus|pyrallis)\..*"
    r"|.*\.Config\.fromfile"
)
# Ranks start within the same second, as a rule.
_TIME_STAMPS = ("strftime", "isoformat", "ctime", "asctime")
# These take only the shape and the device from their operands.
_BLANKS = re.compile(r"(new_)?(zeros|ones|empty)(_like)?")
_MOVES = ("to", "cuda", "pin_memory", "to_device")
_CALCULATORS = ("builtins", "math", "numpy", "torch", "sklearn", "statistics", "datetime")
_READERS = tensors.NOT_TENSORS | tensors.WITHOUT_GRAPH | tensors.ARITHMETIC_METHODS | tensors.TELLTALE_METHODS
_READERS |= {"max", "min", "get", "total_seconds"}

# The keywords that say where a result goes, and nothing about what it holds.
PLACING_KEYWORDS = frozenset({"device", "map_location", "device_map", "device_ids", "device_id", "output_device"})

# The seed comes first. Those of Lightning, Accelerate, Transformers, timm, MONAI and MMEngine seed every generator.
_SEEDS_ALL = frozenset(
    {"seed_everything", "set_seed", "enable_full_determinism", "random_seed", "set_determinism", "set_random_seed"}
)
_SEEDS_ONE = frozenset(
    {"seed", "manual_seed", "manual_seed_all", "default_rng", "RandomState", "Random", "SeedSequence"}
)

# They give each rank its share of what they are handed.
SCATTERING = frozenset({"torch.distributed.scatter", "torch.distributed.scatter_object_list"})
SCATTERING_METHODS = frozenset({"split_between_processes"})


def seeds(dotted: str) -> bool:
    name = dotted.rpartition(".")[2]
    return name in _SEEDS_ALL or name in _SEEDS_ONE


def seeds_loaders(dotted: str) -> bool:
    """Whether it seeds torch's generator for the CPU, from which a loader draws its order and its workers' seeds."""
    return dotted in ("torch.manual_seed", "torch.random.manual_seed") or dotted.rpartition(".")[2] in _SEEDS_ALL


@cache
def keeps_of(name: str) -> Keeps:
    if name in _FINITENESS:
        return "finiteness"
    return "size" if name in _SIZES else "nothing" if _LAYOUT.fullmatch(name) else "content"


@cache
def result_of(name: str, dotted: str, of_a_tensor: bool) -> Result | None:
    """`dotted` is empty for a method. None if it is no method that the scan knows."""
    package = dotted.partition(".")[0]
    if name in _TIME_STAMPS or _READS_SETTINGS.fullmatch(dotted) or _BLANKS.fullmatch(name):
        return "shared"
    if name in _MOVES or dotted == "torch.load":
        return "moved"
    if _RANKS_IN_GROUPS.fullmatch(name):
        return "rank"
    if _CLOCKS.fullmatch(dotted):
        return "clock"
    if _OF_THE_PROCESS.fullmatch(dotted):
        return "process"
    if _GENERATORS.fullmatch(dotted):
        return "random"
    if _STREAMS.fullmatch(dotted) or (dotted and not is_understood(package)):
        return "unseen"
    if of_a_tensor or package in _CALCULATORS or dotted.rpartition(".")[0] in tensors.FUNCTION_MODULES:
        return "computed"
    return "computed" if name in _READERS else "derived" if dotted else None
