"""Library calls that change or read a file, or start a tracker's run."""

import re
from typing import Literal, NamedTuple

# `tensors` is a format that is made for weights. `events` is a tracker whose run is empty until something is added.
WriteKind = Literal["tensors", "file", "append", "remove", "folder", "tracker", "events"]


class Writer(NamedTuple):
    kind: WriteKind
    # The position and the keyword of the path.
    position: int = 0
    keyword: str = ""
    # A keyword that makes it harmless for several processes to call, and its position.
    excuse: str = ""
    excuse_at: int | None = None
    # It gives an object through which the writing is done.
    opens: bool = False


def _all(names: str, writer: Writer) -> dict[str, Writer]:
    return dict.fromkeys(names.split(), writer)


FUNCTIONS: dict[str, Writer] = {
    **_all("torch.save torch.jit.save", Writer("tensors", 1, "f")),
    "torch.onnx.export": Writer("tensors", 2, "f"),
    **_all("safetensors.torch.save_file safetensors.torch.save_model", Writer("tensors", 1, "filename")),
    **_all("numpy.save numpy.savez numpy.savez_compressed numpy.savetxt", Writer("file", 0, "file")),
    **_all("shutil.copy shutil.copy2 shutil.copyfile shutil.copytree os.symlink", Writer("file", 1, "dst")),
    # The file arrives whole. It is the rank that comes second, and finds no source, that fails.
    **_all("shutil.move os.rename", Writer("remove", 0, "src")),
    "joblib.dump": Writer("file", 1, "filename"),
    "omegaconf.OmegaConf.save": Writer("file", 1, "f"),
    "torchvision.utils.save_image": Writer("file", 1, "fp"),
    "cv2.imwrite": Writer("file", 0, "filename"),
    **_all("imageio.imwrite imageio.imsave imageio.mimsave imageio.mimwrite", Writer("file", 0, "uri")),
    "matplotlib.pyplot.savefig": Writer("file", 0, "fname"),
    "shutil.rmtree": Writer("remove", 0, "path", "ignore_errors", 1),
    **_all("os.remove os.unlink", Writer("remove", 0, "path")),
    "os.makedirs": Writer("folder", 0, "name", "exist_ok", 2),
    "os.mkdir": Writer("folder", 0, "path"),
    # One run for each process is what wandb's groups are for.
    "wandb.init": Writer("tracker", excuse="group"),
    "mlflow.start_run": Writer("tracker", excuse="run_id"),
    **_all("neptune.init_run comet_ml.Experiment swanlab.init aim.Run trackio.init", Writer("tracker")),
    **_all(
        "torch.utils.tensorboard.SummaryWriter torch.utils.tensorboard.writer.SummaryWriter tensorboardX.SummaryWriter",
        Writer("events", 0, "log_dir", opens=True),
    ),
}

# They write if their mode, the second argument, says so. A file system's `open`, as in fsspec, iopath and smart_open,
# is called like the built-in one.
OPENERS = frozenset({"builtins.open", "io.open", "codecs.open", "gzip.open", "h5py.File", "fsspec.open"})
OPENER_NAMES = frozenset({"open", "GFile", "BlobFile", "ZipFile"})
WRITING_MODE = re.compile(r"[wa][bt+]{0,2}(:\w+)?")

# The path is an argument.
METHODS: dict[str, Writer] = {
    "save_pretrained": Writer("tensors", 0, "save_directory"),
    "save_to_disk": Writer("file", 0, "dataset_path"),
    **_all("to_csv to_json to_parquet to_pickle", Writer("file", 0, "path_or_buf")),
    "savefig": Writer("file", 0, "fname"),
}

# The path is the receiver.
PATH_METHODS: dict[str, Writer] = {
    **_all("write_text write_bytes", Writer("file")),
    "unlink": Writer("remove", excuse="missing_ok"),
    "mkdir": Writer("folder", excuse="exist_ok"),
}

# Given an open file, these give another object that writes to it; these write objects as they are; these write nothing.
FILE_WRAPPERS = frozenset({"writer", "DictWriter", "TextIOWrapper", "Pickler", "StreamHandler"})
PICKLERS = frozenset({"torch.save", "pickle.dump", "dill.dump", "cloudpickle.dump", "joblib.dump"})
WRITES_NOTHING = frozenset({"close", "flush", "tell", "seek", "fileno", "isinstance", "hasattr", "register"})

# The first argument of these is a path that they read.
READERS = frozenset(
    {"open", "load", "load_file", "loadtxt", "load_from_disk", "from_pretrained", "read_csv", "read_json", "imread"}
    | {"read_parquet", "read_pickle", "ZipFile", "File"}
)
ASKS_IF_THERE = frozenset({"exists", "isfile", "isdir", "is_file", "is_dir"})
# They add to the run that the process has started.
TRACKER_LOGS = frozenset({"wandb.log", "swanlab.log", "trackio.log", "mlflow.log_metric", "mlflow.log_metrics"})
COPIERS = frozenset({"shutil.copy", "shutil.copy2", "shutil.copyfile"})

# What Transformers saves with `save_pretrained` besides weights: how it is loaded, and the attributes that hold it.
LOADS_AN_ACCESSORY = re.compile(r".*(Tokenizer(Fast)?|Processor|FeatureExtractor|Config)\.from_pretrained")
ACCESSORIES = frozenset({"config", "generation_config", "tokenizer", "processing_class", "feature_extractor"})

# Inside these, ranks go one after another, or each has a share of the work, or the race does no harm.
TAKES_TURNS = re.compile(r"\w*Lock|flock|lockf|\w*(main_process|zero)_first|split_between_processes|suppress")
DISCARDED = frozenset({"/dev/null", "/dev/stdout", "/dev/stderr", "os.devnull", "sys.stdout", "sys.stderr"})
NODE_LOCAL = re.compile(r"(^|\s)/(tmp|dev/shm|local|scratch/local)\b|TMPDIR|LOCAL_SCRATCH")
# Formats in which a repeated line is wrong data. In a log it is a nuisance.
TABLE_FORMATS = (".csv", ".tsv", ".json", ".jsonl")


def opener(mode: str) -> Writer | None:
    return Writer("append" if "a" in mode else "file", opens=True) if WRITING_MODE.fullmatch(mode) else None
