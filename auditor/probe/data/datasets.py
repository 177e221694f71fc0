"""What a loader's data set and samplers are made of."""

from __future__ import annotations

import dis
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from types import FrameType, FunctionType
from typing import Any

from ..tracing.frames import ProjectFiles, instance_dict, locals_of
from .digests import digest, is_array, is_frame, is_instance, is_tensor, plain, some_entries

_MOST_VISITS = 300
_DEEPEST = 6
# Torch's and Python's ways to learn the rank.
_RANK_SOURCES = frozenset(("get_rank", "environ", "getenv"))


def is_stream(dataset: object) -> bool:
    return is_instance(dataset, "torch.utils.data.dataset", "IterableDataset")


def is_subset(dataset: object) -> bool:
    return is_instance(dataset, "torch.utils.data.dataset", "Subset")


def is_arrow(dataset: object) -> bool:
    return is_instance(dataset, "datasets.arrow_dataset", "Dataset")


def dataset_among(frames: Iterable[FrameType], files: ProjectFiles) -> str | None:
    """The class of the first `Dataset` that runs a method of the project's in one of these."""
    for frame in frames:
        is_method = frame.f_code.co_varnames[:1] == ("self",) and files.path_of(frame.f_code.co_filename)
        if is_method and is_instance(instance := locals_of(frame).get("self"), "torch.utils.data.dataset", "Dataset"):
            return type(instance).__name__
    return None


def length_of(sized: Any) -> int | None:
    """A stream may count its samples by reading them all, so it is not asked."""
    with suppress(Exception):
        return None if is_stream(sized) else len(sized)
    return None


def members_of(dataset: object) -> Iterator[Any]:
    """Those inside torch's `Subset` and `ConcatDataset`, else itself."""
    held = instance_dict(dataset) if type(dataset).__module__ == "torch.utils.data.dataset" else {}
    inner = [held["dataset"]] if "dataset" in held else held.get("datasets")
    if isinstance(inner, (list, tuple)):
        for each in inner:
            yield from members_of(each)
    else:
        yield dataset


def through_subsets(dataset: Any, indices: Sequence[int]) -> tuple[Any, list[int]]:
    """The data set under any `Subset`s, and where these samples are in it."""
    while is_subset(dataset):
        held = dataset.indices
        indices = held[list(indices)].tolist() if is_tensor(held) else [int(held[index]) for index in indices]
        dataset = dataset.dataset
    return dataset, list(indices)


def samplers_of(loader: Any) -> list[Any]:
    """The one that the loader asks, then those that it draws from."""
    chain = [loader._index_sampler]
    while len(chain) < _DEEPEST:
        held = instance_dict(chain[-1])
        inner = [held[name] for name in ("batch_sampler", "sampler") if held.get(name) is not None]
        if not inner:
            break
        chain.append(inner[0])
    return chain


def goes_by_index(dataset: object) -> bool:
    """Whether its samples follow from the index, and not from chance or the rank."""
    for method in filter(None, map(_getter_of, members_of(dataset))):
        code = method.__code__
        index = code.co_varnames[1:2]
        # From Python 3.13, one instruction may load two variables.
        loaded = (each.argval for each in dis.get_instructions(code) if "LOAD_FAST" in each.opname)
        names = {name for each in loaded for name in (each if isinstance(each, tuple) else [each])}
        if not names.union(code.co_cellvars).issuperset(index) or _RANK_SOURCES.intersection(code.co_names):
            return False
    return True


def fingerprint_of(dataset: object) -> str | None:
    """Equal for data sets with the same settings and the same sampled data. None if its data could not be read."""
    parts: list[object] = []
    has_data = is_partly_opaque = False
    pending = deque((each, 0) for each in (dataset, *_globals_read_by(dataset)))
    while pending and len(parts) < _MOST_VISITS:
        value, depth = pending.popleft()
        part, inner = _opened(value)
        parts.append(part)
        has_data |= is_arrow(value) or is_tensor(value) or is_array(value) or is_frame(value) or type(value) is list
        is_partly_opaque |= depth == 1 and part is None and not inner and value is not None
        pending += [(each, depth + 1) for each in inner if depth < _DEEPEST]
    return digest(parts) if has_data or not is_partly_opaque else None


def _opened(value: Any) -> tuple[object, list[object]]:
    """What a value says itself, and what it leads to."""
    if is_arrow(value):
        return value._fingerprint, []
    if (entries := some_entries(value)) is not None:
        return length_of(value), entries
    if (part := plain(value)) is not None or isinstance(value, type):
        return part, []
    return None, list(instance_dict(value).values())


def _getter_of(dataset: object) -> FunctionType | None:
    method = getattr(type(dataset), "__getitem__", None)
    method = getattr(method, "__wrapped__", method)
    return method if isinstance(method, FunctionType) else None


def _globals_read_by(dataset: object) -> Iterator[object]:
    for method in filter(None, map(_getter_of, members_of(dataset))):
        for value in map(method.__globals__.get, method.__code__.co_names):
            if some_entries(value) is not None or plain(value) is not None:
                yield value
