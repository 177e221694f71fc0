"""What the scan knows about top-level packages."""

import sys
from pathlib import Path

STUB_FOLDER = Path(__file__).parent / "stubs"

# The stub programs that describe each package. The first definition that matches a name is used.
STUBS: dict[str, tuple[str, ...]] = {
    "torch": (
        "torch_distributed", "torch_wrappers", "checkpointing", "torch_nn", "torch", "torch_data", "optimizers",
        "concurrency",
    ),
    "apex": ("torch_wrappers", "torch", "optimizers"),
    "bitsandbytes": ("optimizers",),
    "timm": ("optimizers", "meters"),
    "fairscale": ("torch_wrappers", "checkpointing"),
    **dict.fromkeys(
        ("lightning", "pytorch_lightning", "lightning_fabric"),
        ("lightning", "lightning_strategies", "lightning_cli", "fabric"),
    ),
    **dict.fromkeys(
        ("transformers", "trl", "peft"), ("training_arguments", "transformers", "pretrained", "optimizers")
    ),
    "lightning_utilities": ("lightning",),
    "accelerate": ("accelerate", "torch_wrappers"),
    "deepspeed": ("deepspeed", "checkpointing", "optimizers"),
    "torchmetrics": ("torchmetrics",),
    **dict.fromkeys(("hydra", "omegaconf"), ("hydra",)),
    **dict.fromkeys(("datasets", "vllm"), ("datasets",)),
    **dict.fromkeys(("torchvision", "torchdata"), ("torch_data",)),
    **dict.fromkeys(("torch_geometric", "monai", "sglang", "stable_baselines3"), ("domain_libraries",)),
    **dict.fromkeys(("colossalai", "horovod"), ("other_trainers",)),
    **dict.fromkeys(("submitit", "ray"), ("cluster_launchers",)),
    **dict.fromkeys(("threading", "concurrent", "multiprocessing", "_thread", "asyncio"), ("concurrency",)),
    **dict.fromkeys(("contextlib", "functools", "types"), ("standard",)),
    **dict.fromkeys(("argparse", "configargparse", "jsonargparse", "simple_parsing"), ("command_lines",)),
    **dict.fromkeys(("click", "fire", "tyro", "typer", "absl", "draccus", "pyrallis"), ("command_lines",)),
}  # fmt: skip

# The name under which each framework's version is resolved and shown.
FRAMEWORK_OF = {
    **{name: name for name in ("torch", "lightning", "transformers", "accelerate", "deepspeed", "peft")},
    "pytorch_lightning": "lightning",
    "lightning_fabric": "lightning",
    "trl": "transformers",
}

# Calls into these never select a CUDA device, switch a model's mode or empty the caller's containers.
_BYSTANDERS = frozenset(
    """
    albumentations attr attrs bitsandbytes boto3 clearml colorama comet_ml cv2 datasets diffusers dotenv
    easydict einops evaluate fsspec gym gymnasium h5py huggingface_hub hydra imageio joblib kornia librosa lmdb loguru
    matplotlib ml_collections mlflow munch natsort neptune networkx nltk numpy omegaconf packaging pandas PIL psutil
    pyarrow pydantic regex requests rich ruamel safetensors scipy seaborn sentencepiece six skimage sklearn soundfile
    tabulate tensorboard tensorboardX tensorflow tensorflow_datasets termcolor tiktoken timm tokenizers toml
    torchaudio torchdata torchinfo torchmetrics torchtext torchvision tqdm typing_extensions wandb webdataset yacs
    yaml addict autoroot box dotmap pyrootutils rootutils
    """.split()  # noqa: SIM905
)


def is_understood(package: str) -> bool:
    """Whether a call into this package that no stub describes can be taken to change nothing that rules look at."""
    # Only Ray Train is described, and the rest of Ray runs any code anywhere.
    return (package in STUBS and package != "ray") or package in _BYSTANDERS or package in sys.stdlib_module_names


def is_never_vendored(package: str) -> bool:
    """A project's `torch.py` or `lightning/` is a helper module, not what `import torch` means."""
    return package in FRAMEWORK_OF or package == "diffusers" or package in _CORE_STANDARD_LIBRARY


_CORE_STANDARD_LIBRARY = frozenset(
    """
    abc argparse collections concurrent contextlib copy dataclasses enum functools io itertools json logging math
    multiprocessing os pathlib queue random re sys threading time types typing warnings
    """.split()  # noqa: SIM905
)
