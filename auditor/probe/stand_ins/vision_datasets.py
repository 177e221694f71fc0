"""Completes a data set of torchvision's that did not find its files. Its own methods do the rest."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..state import Probe
from ..tracing.patching import call_edited, wrap
from ._folders import SAMPLES
from ._missing import JOB, NAMED_FOLDER
from ._needs import has_fallback
from .arrays import MOST_BYTES, generator


class _Made(NamedTuple):
    dataset: Any
    arguments: dict[str, Any]
    split: str
    classes: list[str]
    labels: Any
    # One of each for a sample: pixels, or the paths of images that are made when they are read.
    images: Any


class _Known(NamedTuple):
    lengths: Mapping[str, int]
    classes: int
    # Of one sample's pixels, if the data set holds them. Otherwise the width and height of its files, if all are alike.
    shape: tuple[int, ...]
    attributes: Callable[[_Made], dict[str, Any]]
    is_in_memory: bool = False


def _tensors(made: _Made) -> dict[str, Any]:
    import torch

    return {"data": torch.from_numpy(made.images), "targets": torch.from_numpy(made.labels)}


def _named_classes(made: _Made) -> dict[str, Any]:
    return {"classes": made.classes, "class_to_idx": {name: index for index, name in enumerate(made.classes)}}


def _arrays(made: _Made) -> dict[str, Any]:
    return {"data": made.images, "targets": made.labels.tolist(), **_named_classes(made)}


def _labelled_arrays(made: _Made) -> dict[str, Any]:
    if made.split == "unlabeled":
        made.labels[:] = -1
    return {"data": made.images, "labels": made.labels, "classes": made.classes}


def _files(made: _Made) -> dict[str, Any]:
    return {"_image_files": made.images, "_labels": made.labels.tolist(), **_named_classes(made)}


def _pairs(made: _Made) -> dict[str, Any]:
    return {"_samples": list(zip(made.images, made.labels.tolist(), strict=True)), **_named_classes(made)}


def _image_folder(made: _Made) -> dict[str, Any]:
    datasets = sys.modules["torchvision.datasets"]
    transforms = {name: made.arguments.get(name) for name in ("transform", "target_transform")}
    datasets.VisionDataset.__init__(made.dataset, made.dataset.root, **transforms)
    samples, classes = _pairs(made)["_samples"], _named_classes(made)
    loader = made.arguments.get("loader", datasets.folder.default_loader)
    synsets = {"wnids": made.classes, "wnid_to_idx": classes["class_to_idx"]}
    return {
        "samples": samples,
        "imgs": samples,
        "targets": made.labels.tolist(),
        "loader": loader,
        **classes,
        **synsets,
    }


def _masks(made: _Made) -> list[str]:
    return [path.removesuffix(".jpg") + "_mask.png" for path in made.images]


def _pets(made: _Made) -> dict[str, Any]:
    return {**_files(made), "_images": made.images, "_segs": _masks(made), "_bin_labels": (made.labels % 2).tolist()}


def _faces(made: _Made) -> dict[str, Any]:
    import torch

    chance = generator(made.split)
    columns = {"attr": (2, 40), "identity": (10_177, 1), "bbox": (178, 4), "landmarks_align": (178, 10)}
    tables = {name: chance.integers(bound, size=(len(made.images), width)) for name, (bound, width) in columns.items()}
    names = {"filename": made.images, "attr_names": [f"attribute_{index}" for index in range(40)]}
    return names | {name: torch.from_numpy(table) for name, table in tables.items()}


def _halves(train: int, test: int) -> dict[str, int]:
    return {"train": train, "test": test}


_STL10 = {"train": 5000, "test": 8000, "unlabeled": 100_000, "train+unlabeled": 105_000}
# A subclass, such as `FashionMNIST`, goes by its base. A split that is not listed gets the usual number of samples.
_KNOWN = {
    "MNIST": _Known(_halves(60_000, 10_000), 10, (28, 28), _tensors, is_in_memory=True),
    "USPS": _Known(_halves(7291, 2007), 10, (16, 16), _arrays, is_in_memory=True),
    "CIFAR10": _Known(_halves(50_000, 10_000), 10, (32, 32, 3), _arrays, is_in_memory=True),
    "CIFAR100": _Known(_halves(50_000, 10_000), 100, (32, 32, 3), _arrays, is_in_memory=True),
    "SVHN": _Known(_halves(73_257, 26_032), 10, (3, 32, 32), _labelled_arrays, is_in_memory=True),
    "STL10": _Known(_STL10, 10, (3, 96, 96), _labelled_arrays, is_in_memory=True),
    "ImageNet": _Known({"train": 100_000, "val": 50_000}, 1000, (), _image_folder),
    "EuroSAT": _Known({"train": 27_000}, 10, (64, 64), _image_folder),
    "Imagenette": _Known({"train": 9469, "val": 3925}, 10, (), _pairs),
    "GTSRB": _Known(_halves(26_640, 12_630), 43, (), _pairs),
    "StanfordCars": _Known(_halves(8144, 8041), 196, (), _pairs),
    "Food101": _Known(_halves(75_750, 25_250), 101, (), _files),
    "Flowers102": _Known({"train": 1020, "val": 1020, "test": 6149}, 102, (), _files),
    "DTD": _Known(dict.fromkeys(("train", "val", "test"), 1880), 47, (), _files),
    "OxfordIIITPet": _Known({"trainval": 3680, "test": 3669}, 37, (), _pets),
    "CelebA": _Known({"train": 162_770, "valid": 19_867, "test": 19_962, "all": 202_599}, 2, (178, 218), _faces),
    "VOCSegmentation": _Known({}, 21, (), lambda made: {"images": made.images, "targets": _masks(made)}),
}


def install(probe: Probe) -> None:
    probe.imports.after("torchvision.datasets", _patch)


def _patch(datasets: Any) -> None:
    for cls in vars(datasets).values():
        owner = next((each for each in getattr(cls, "__mro__", ()) if "__init__" in vars(each)), None)
        names = getattr(getattr(vars(owner or object)["__init__"], "__code__", None), "co_varnames", ())
        # One that is wrapped already has other parameters.
        if "download" in names or owner is datasets.ImageNet:
            wrap(owner, "__init__", _build)


def _build(build: Callable[..., None], dataset: Any, /, *args: Any, **kwargs: Any) -> None:
    arguments: dict[str, Any] = {}

    def without_download(call: dict[str, Any]) -> None:
        arguments.update(call, **call.get("kwargs", {}))
        # An archive that is there is only unpacked.
        archive = os.path.join(os.path.expanduser(call["root"]), getattr(type(dataset), "filename", "-"))
        if call.get("download") and not os.path.isfile(archive):
            call["download"] = False

    try:
        call_edited(build, without_download, (dataset, *args), kwargs)
    except (RuntimeError, FileNotFoundError):
        names = [each.__name__ for each in type(dataset).__mro__ if each.__module__.startswith("torchvision.")]
        known = next((_KNOWN[name] for name in names if name in _KNOWN), None)
        if not known:
            JOB.probe.journal.note(f"torchvision's {names[0]} has no stand-in, and `--stand-ins` downloads no data.")
        if not known or (not arguments.get("download") and has_fallback(JOB.probe.files)):
            raise
        _complete(dataset, arguments, names[0], known)


def _complete(dataset: Any, arguments: dict[str, Any], title: str, known: _Known) -> None:
    split = (
        arguments.get("split") or arguments.get("image_set") or ("train" if arguments.get("train", True) else "test")
    )
    length, chance = known.lengths.get(split, SAMPLES), generator(f"{title} {split}")
    size = "x".join(map(str, known.shape))
    if known.is_in_memory:
        length = min(length, MOST_BYTES // math.prod(known.shape))
        pixels = chance.bit_generator.random_raw(length * math.prod(known.shape) // 8)
        images = pixels.view("uint8").reshape(length, *known.shape)
    else:
        # Not under its root, which the job may really write to.
        folder = f"{NAMED_FOLDER}{title}/{split}/{size or 'images'}"
        images = [f"{folder}/{index}.jpg" for index in range(length)]
    classes, labels = [f"class_{index}" for index in range(known.classes)], chance.permutation(length) % known.classes
    attributes = known.attributes(_Made(dataset, arguments, split, classes, labels, images))
    vars(dataset).update({name: arguments[name] for name in {"loader"} & arguments.keys()}, **attributes)
    detail = f"{length:,} random images" + (f" of {size}" if size else "")
    JOB.probe.stood_in("data", f"torchvision's {title} ({split})", detail, true_shapes=bool(size))
