"""Library calls that change a file or start a tracker's run."""

import re
from typing import Literal, NamedTuple

WriteKind = Literal["checkpoint", "file", "append", "remove", "folder", "tracker"]


class Writer(NamedTuple):
    kind: WriteKind
    # The position and the keyword of the path.
    position: int = 0
    keyword: str = ""
    # A keyword that makes it harmless for several processes to call.
    excuse: str = ""


def _all(names: str, writer: Writer) -> dict[str, Writer]:
    return dict.fromkeys(names.split(), writer)


FUNCTIONS: dict[str, Writer] = {
    **_all("torch.save torch.jit.save", Writer("checkpoint", 1, "f")),
    "torch.onnx.export": Writer("checkpoint", 2, "f"),
    **_all("safetensors.torch.save_file safetensors.torch.save_model", Writer("checkpoint", 1, "filename")),
    **_all("numpy.save numpy.savez numpy.savez_compressed numpy.savetxt", Writer("file", 0, "file")),
    **_all("shutil.copy shutil.copy2 shutil.copyfile shutil.copytree", Writer("file", 1, "dst")),
    "os.symlink": Writer("file", 1, "dst"),
    # The file arrives whole. It is the rank that comes second, and finds no source, that fails.
    **_all("shutil.move os.rename", Writer("remove", 0, "src")),
    "joblib.dump": Writer("file", 1, "filename"),
    "omegaconf.OmegaConf.save": Writer("file", 1, "f"),
    "torchvision.utils.save_image": Writer("file", 1, "fp"),
    "cv2.imwrite": Writer("file", 0, "filename"),
    **_all("imageio.imwrite imageio.imsave imageio.mimsave imageio.mimwrite", Writer("file", 0, "uri")),
    "matplotlib.pyplot.savefig": Writer("file", 0, "fname"),
    "shutil.rmtree": Writer("remove", 0, "path", "ignore_errors"),
    **_all("os.remove os.unlink", Writer("remove", 0, "path")),
    **_all("os.makedirs os.mkdir", Writer("folder", 0, "name", "exist_ok")),
    # One run for each process is what wandb's groups are for.
    "wandb.init": Writer("tracker", excuse="group"),
    "mlflow.start_run": Writer("tracker", excuse="run_id"),
    **_all("neptune.init_run comet_ml.Experiment swanlab.init aim.Run trackio.init", Writer("tracker")),
    **_all(
        "torch.utils.tensorboard.SummaryWriter torch.utils.tensorboard.writer.SummaryWriter tensorboardX.SummaryWriter",
        Writer("tracker", 0, "log_dir"),
    ),
}

# They write if their mode, the second argument, says so.
OPENERS = frozenset({"builtins.open", "io.open", "codecs.open", "gzip.open", "h5py.File", "fsspec.open"})
OPENER_NAMES = frozenset({"open", "GFile", "BlobFile", "ZipFile"})
WRITING_MODE = re.compile(r"[wa][bt+]{0,2}(:\w+)?")

# The path is an argument.
METHODS: dict[str, Writer] = {
    "save_pretrained": Writer("checkpoint", 0, "save_directory"),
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


def opened_for(mode: str) -> WriteKind | None:
    return "file" if "w" in mode else "append" if "a" in mode else None
