"""Serves `load_dataset` and `load_from_disk` of the `datasets` library.

Made-up splits are written as Parquet to the run's own folder, and the library loads them from there. So slices,
streaming and the caches of `map` are its own, and none of it reaches the user's cache.
"""

from __future__ import annotations

import hashlib
import inspect
import os
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from ...data.datasets import dataset_among
from ...state import Probe
from ...tracing.patching import overridden
from .._folders import SHARDS, is_bare, is_held_out
from .._missing import is_missing, resolve, shown
from .._needs import callers, has_fallback
from .features import features_for, shape_for
from .guessing import settings, settle, stated_fields
from .reading import read_ahead_of_data_set
from .rows import described, make_rows, row_count
from .shapes import Demand

_NOT_CACHED = (ConnectionError, FileNotFoundError, ValueError)
_USUAL_SPLITS = ("train", "validation", "test")
_BUILDERS_COLUMNS = {"text": ("text",), "imagefolder": ("image", "label")}
_SPLIT_NAME = re.compile(r"(?:^|\+)\s*(\w+(?:\.\w+)*)")


def load_dataset(probe: Probe, load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(load).bind(*args, **kwargs).arguments
    options = {**given.pop("config_kwargs", {}), **given}
    path, files = str(options["path"]), _files_by_split(options.get("data_files"))
    if path in sys.modules["datasets.packaged_modules"]._PACKAGED_DATASETS_MODULES:
        return _load_files(probe, load, options, files)
    if _exists(path):
        return load(**options)
    with _offline():
        if cached := _cached_path(load, options):
            return load(**{**options, "path": cached})
    name = " ".join(str(part) for part in (path, options.get("name")) if part)
    return _made_up(probe, load, name, options, list(files), "; the Hub was not asked whether it has them")


def _cached_path(load: Callable[..., Any], options: dict[str, Any]) -> str | None:
    """It is tried without the split, so that a wrong one stays the job's own error."""
    whole = {**options, "split": None}
    with suppress(*_NOT_CACHED):
        load(**whole)
        return str(options["path"])
    # It may have been downloaded and never loaded.
    with suppress(*_NOT_CACHED):
        hub = sys.modules["huggingface_hub"]
        folder = str(hub.snapshot_download(options["path"], repo_type="dataset", local_files_only=True))
        load(**{**whole, "path": folder})
        return folder
    return None


def _load_files(probe: Probe, load: Callable[..., Any], options: dict[str, Any], files: dict[str, list[str]]) -> Any:
    folder = str(options.get("data_dir") or "")
    present = {split: [name for name in names if _exists(os.path.join(folder, name))] for split, names in files.items()}
    if (present == files and (not folder or _exists(folder))) or has_fallback(probe.files):
        return load(**options)
    absent = [name for split in files for name in files[split] if name not in present[split]] or [folder]
    name = (absent[0] if "://" in absent[0] else shown(absent[0])) + (
        f" and {len(absent) - 1} more" if absent[1:] else ""
    )
    if not (present := {split: names for split, names in present.items() if names}):
        return _made_up(probe, load, name, options, list(files))
    real = load(**{**options, "data_files": present, "split": None})
    features = next(iter(real.values())).features
    made = _made_up(probe, load, name, {**options, "features": features}, list(files))
    if options.get("split") is None:
        return type(made)({**made, **real})
    is_real = set(_splits_in(options["split"])) <= set(present)
    return load(**{**options, "data_files": present}) if is_real else made


def load_from_disk(probe: Probe, load: Callable[..., Any], /, dataset_path: Any, *args: Any, **kwargs: Any) -> Any:
    if "://" in str(dataset_path) or _exists(str(dataset_path)) or has_fallback(probe.files):
        return load(dataset_path, *args, **kwargs)
    kind, split = load.__qualname__.partition(".")[0], os.path.basename(str(dataset_path).rstrip("/"))
    has_splits = kind == "DatasetDict"
    if kind == "load_from_disk":
        # Only its use tells whether it has splits.
        demand = _demand(probe, has_splits=True)
        has_splits = any(name.startswith("train") or is_held_out(name) for name in demand.splits)
    options = {} if has_splits else {"split": "test" if is_held_out(split) else "train"}
    return _made_up(
        probe, inspect.unwrap(sys.modules["datasets.load"].load_dataset), shown(str(dataset_path)), options, []
    )


def _exists(pattern: str) -> bool:
    from glob import iglob

    if "://" in pattern:
        return False
    fixed, *wild = re.split(r"[*?\[]", pattern, maxsplit=1)
    if not is_missing(pattern):
        return not is_bare(resolve(pattern))
    return bool(wild) and not is_missing(os.path.dirname(fixed) or ".") and any(iglob(pattern, recursive=True))


def _files_by_split(files: Any) -> dict[str, list[str]]:
    by_split = files if hasattr(files, "items") else {"train": files} if files else {}
    return {
        str(split): [str(name) for name in ([names] if isinstance(names, (str, os.PathLike)) else names)]
        for split, names in by_split.items()
    }


def _splits_in(split: Any) -> list[str]:
    parts = split if isinstance(split, (list, tuple)) else [split] if split else []
    return [name for part in parts for name in _SPLIT_NAME.findall(str(part)) if name != "all"]


def _offline() -> AbstractContextManager[None]:
    """The library then looks only in its cache, and waits for no server."""
    return overridden(sys.modules["datasets.config"], HF_HUB_OFFLINE=True, HF_DATASETS_OFFLINE=True)


def _demand(probe: Probe, *, has_splits: bool) -> Demand:
    demand = Demand()
    with probe.journal.attempt("work out what a missing data set must hold"):
        read_ahead_of_data_set(probe.files, demand, has_splits=has_splits)
    return demand


def _made_up(
    probe: Probe, load: Callable[..., Any], name: str, options: dict[str, Any], splits: list[str], caveat: str = ""
) -> Any:
    # `--sample` then stands in for the whole of that data set.
    if probe.orders.sample and dataset_among(callers(), probe.files):
        raise FileNotFoundError(f"The data set {name} is missing")
    split, features = options.get("split"), options.get("features")
    demand = _demand(probe, has_splits=split is None or isinstance(split, (list, tuple)))
    demand.fewest_rows = max([demand.fewest_rows, *map(int, re.findall(r"\[(\d+):", str(split)))])
    if features:
        demand.content.item = shape_for(features, demand.record)
    else:
        demand.record.fields = {key: part for key, part in demand.record.fields.items() if type(key) is str}
        settle(probe, demand, _BUILDERS_COLUMNS.get(options.get("path", ""), ()))
    named = [value for setting, value in settings(probe) if setting.endswith("split")]
    splits = _splits_in(split) or splits or [*_USUAL_SPLITS, *_splits_in([*demand.splits, *named])]
    home = os.path.join(probe.orders.scratch, "records")
    # Images are inside the records of the Hub and of Parquet, and beside those of a text file.
    holds_images = options.get("path") not in ("json", "csv")
    files = {}
    for each in dict.fromkeys(splits):
        rows = make_rows(demand.record, f"{name} {each}", row_count(demand, each), holds_images=holds_images)
        files[each] = _write(rows, features or features_for(demand.record, rows, holds_images=holds_images), home)
    # The length of a text is never the real one.
    is_stated = not features and {field.dtype != "str" for field in stated_fields(probe)} == {True}
    probe.stood_in("data", name, described(demand.record, row_count(demand, splits[0])) + caveat, true_shapes=is_stated)
    kept = {key: options[key] for key in ("split", "streaming", "keep_in_memory") if key in options}
    with _offline():
        return load("parquet", data_files=files, cache_dir=home, **kept)


def _write(rows: list[Any], features: Any, home: str) -> list[str]:
    """The files are named after their content, and appear whole, so ranks may race for them."""
    folder = os.path.join(home, hashlib.sha256(repr((rows[:2], len(rows), features)).encode()).hexdigest()[:16])
    paths = [os.path.join(folder, f"{shard}.parquet") for shard in range(SHARDS)]
    if not os.path.isdir(folder):
        import pyarrow.parquet

        table = sys.modules["datasets"].Dataset.from_list(rows, features=features).data.table
        os.makedirs(staged := f"{folder}.{os.getpid()}")
        size = -(-len(rows) // SHARDS)
        for shard in range(SHARDS):
            pyarrow.parquet.write_table(table.slice(shard * size, size), os.path.join(staged, f"{shard}.parquet"))
        with suppress(OSError):
            os.rename(staged, folder)
    return paths
