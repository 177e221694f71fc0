"""Gives the samples that `--sample` states, from a `Dataset` of the project's own that has no data."""

from __future__ import annotations

import errno
import math
import os
import random
import re
import socket
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..data.datasets import dataset_among, fingerprint_of, is_stream
from ..data.digests import digest
from ..sample_text import Field, parse_sample
from ..state import Probe
from ..tracing.frames import instance_dict
from ..tracing.patching import wrap
from ._folders import SAMPLES
from ._missing import is_missing
from ._needs import callers, has_fallback, reaction_to_absence, split_at_asker

# The attribute that marks such a data set, in its copies and pickles too. It holds the seed and the length.
_MARK = "_stated_samples"
_WANT = re.compile(r"no such|not (be )?f[io]u?nd|not exist|n't (exist|find)|\b(no|0) .*found", re.IGNORECASE)


def value_of(field: Field, seed: str) -> Any:
    """A tensor, or a string."""
    import torch

    chance = random.Random(f"{seed} {field}")
    if field.dtype == "str":
        return " ".join(f"word{chance.randrange(1000)}" for _ in range(8))
    bits = torch.frombuffer(bytearray(chance.randbytes(4 * math.prod(field.shape))), dtype=torch.int32).long()
    bound = 2 if field.dtype == "bool" else field.bound
    numbers = bits % bound if bound else bits % 2**24 / 2**24
    return numbers.to(getattr(torch, field.dtype)).reshape(field.shape)


class _Named(dict[Any, Any]):
    """Also stands for a named tuple or a data class, whose fields are read as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the sample that `--sample` states has no field `{name}`")
        return self[name]


class _Samples:
    def __init__(self, probe: Probe, text: str) -> None:
        self._probe, self._text, self._fields = probe, text, parse_sample(text)
        self._is_projects: dict[type, bool] = {}
        self._wrapped: set[tuple[type, str]] = set()
        # How often the project's data sets have looked for a path in vain.
        self._misses = 0
        # The `id` of each one that has given a sample of its own. A later failure is a fault of the job.
        self._working: set[int] = set()

    def patch(self, module: Any) -> None:
        # A decorator such as `dataclass` may add methods after a class is defined, so its first instance is awaited.
        def new(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
            if cls not in self._is_projects:
                self._meet(cls)
            following = super(module.Dataset, cls).__new__
            dataset = following(cls) if following is object.__new__ else following(cls, *args, **kwargs)
            self._working.discard(id(dataset))
            return dataset

        module.Dataset.__new__ = staticmethod(new)

    def count_miss(self, use: str, name: str) -> None:
        """Of a path that a data set needs, and not of an optional one such as a cache."""
        if is_missing(name) and dataset_among(frames := callers(), self._probe.files):
            is_required = use != "stat" or reaction_to_absence(split_at_asker(frames)[1])
            self._misses += bool(is_required) and not has_fallback(self._probe.files)

    def _meet(self, cls: type) -> None:
        files = (getattr(sys.modules.get(each.__module__), "__file__", None) for each in cls.__mro__)
        self._is_projects[cls] = any(file and self._probe.files.path_of(file) for file in files)
        handlers: dict[str, Callable[..., Any]] = {
            "__init__": self._build, "__len__": self._length, "__getitem__": self._read,
            "__getitems__": self._read_many, "__iter__": self._stream,
        }  # fmt: skip
        for name, handler in handlers.items() if self._is_projects[cls] else ():
            owner = next((each for each in cls.__mro__[:-1] if name in vars(each)), None)
            if owner and not owner.__module__.startswith("torch.") and (owner, name) not in self._wrapped:
                self._wrapped.add((owner, name))
                wrap(owner, name, partial(self._dispatch, name, handler))

    def _dispatch(self, name: str, handler: Any, method: Any, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A call through `super()` passes its failure on."""
        is_outermost = getattr(getattr(type(dataset), name), "__wrapped__", None) is method
        if is_outermost and self._is_projects.get(type(dataset)):
            return handler(method, dataset, *args, **kwargs)
        return method(dataset, *args, **kwargs)

    def _build(self, build: Any, dataset: Any, /, *args: Any, **kwargs: Any) -> None:
        values = (*args, *kwargs.values())
        items = [item for value in values for item in (value if isinstance(value, (list, tuple)) else [value])]
        stated = digest([str(item) for item in items if isinstance(item, (str, int, os.PathLike))])
        seed = f"{stated} {self._probe.files.project_stack()[-1:]}"
        self._attempt(dataset, lambda: build(dataset, *args, **kwargs), seed=seed)

    def _length(self, measure: Any, dataset: Any) -> Any:
        length = self._attempt(dataset, lambda: measure(dataset))
        # While it is being built, it may well be empty.
        if length == 0 and not dataset_among(callers(), self._probe.files):
            self._stand_in(dataset)
        return instance_dict(dataset)[_MARK][1] if _MARK in instance_dict(dataset) else length

    def _read(self, read: Any, dataset: Any, index: Any) -> Any:
        sample = self._attempt(dataset, lambda: read(dataset, index), is_read=True)
        if _MARK not in instance_dict(dataset):
            return sample
        seed, length = instance_dict(dataset)[_MARK]
        return self._sample(f"{seed} {range(length)[index] if hasattr(index, '__index__') else index}")

    def _read_many(self, read: Any, dataset: Any, indices: Any) -> Any:
        samples = self._attempt(dataset, lambda: read(dataset, indices), is_read=True)
        return [dataset[index] for index in indices] if _MARK in instance_dict(dataset) else samples

    def _stream(self, begin: Any, dataset: Any) -> Any:
        if id(dataset) in self._working:
            return begin(dataset)

        def samples() -> Iterator[Any]:
            started = self._attempt(dataset, lambda: (next(own := begin(dataset), _MARK), own))
            if started and started[0] is not _MARK:
                self._working.add(id(dataset))
                yield started[0]
                # An `__iter__` that returns `self` must not be called again.
                while (sample := next(started[1], _MARK)) is not _MARK:
                    yield sample
                return
            # A worker's share may be empty by right.
            worker = sys.modules["torch.utils.data"].get_worker_info()
            if _MARK not in instance_dict(dataset) and worker and worker.id and not self._misses:
                return
            seed, length = self._stand_in(dataset)
            share = range(worker.id, length, worker.num_workers) if worker else range(length)
            yield from (self._sample(f"{seed} {index}") for index in share)

        return samples()

    def _attempt(self, dataset: Any, call: Callable[[], Any], *, seed: str = "", is_read: bool = False) -> Any:
        """None if the data set is a stand-in, or has now become one."""
        if _MARK in instance_dict(dataset):
            return None
        misses = self._misses
        try:
            result = call()
        except Exception as error:
            # Asking an empty one for its length makes it a stand-in.
            length = len(dataset) if is_read and hasattr(dataset, "__len__") else SAMPLES
            is_wanting = _MARK in instance_dict(dataset) or _wants_data(error, has_missed=self._misses > misses)
            if id(dataset) in self._working or not is_wanting:
                raise
            self._stand_in(dataset, seed, length, self._described(error))
            return None
        if is_read:
            self._working.add(id(dataset))
        return result

    def _stand_in(self, dataset: Any, seed: str = "", length: int = SAMPLES, why: str = "it was empty") -> Any:
        name, by_rank = type(dataset).__name__, _shards_itself(dataset)
        # The length of a text is ours.
        true_shapes = all(field.dtype != "str" for field in self._fields)
        detail = f"random samples of `{self._text}`, since {why}"
        self._probe.stood_in("data", name, detail, true_shapes=true_shapes, by_rank=by_rank)
        seed = f"{name} {seed or fingerprint_of(dataset)} {_rank() if by_rank else ''}"
        return vars(dataset).setdefault(_MARK, (seed, length))

    def _described(self, error: Exception) -> str:
        import traceback

        frames = [self._probe.files.described(*each) for each in traceback.walk_tb(error.__traceback__)]
        places = [f" at {frame['path']}:{frame['line']}" for frame in frames if frame["user"]]
        return f"it raised {type(error).__name__}{''.join(places[-1:])}"

    def _sample(self, seed: str) -> Any:
        values = [value_of(field, f"{seed} {place}") for place, field in enumerate(self._fields)]
        if self._fields[0].name:
            return _Named((field.name, value) for field, value in zip(self._fields, values, strict=True))
        return tuple(values) if values[1:] else values[0]


def _wants_data(error: Exception, *, has_missed: bool) -> bool:
    if isinstance(error, (ImportError, NameError)):
        return False
    says_so = isinstance(error, (OSError, RuntimeError, ValueError, AssertionError)) and _WANT.search(str(error))
    return has_missed or isinstance(error, FileNotFoundError) or bool(says_so) or _is_out_of_reach(error)


def _is_out_of_reach(error: BaseException | None) -> bool:
    """Each HTTP client has errors of its own, which it raises while it handles the socket's."""
    while error and not isinstance(error, (ConnectionError, TimeoutError, socket.gaierror)):
        if isinstance(error, OSError) and error.errno in (errno.ENETUNREACH, errno.EHOSTUNREACH):
            break
        error = error.__context__
    return error is not None


def _shards_itself(dataset: Any) -> bool:
    """If it may, no two ranks get the same samples."""
    methods = [getattr(each, "__wrapped__", each) for cls in type(dataset).__mro__ for each in vars(cls).values()]
    codes = [method.__code__ for method in methods if hasattr(method, "__code__")]
    return is_stream(dataset) or any("rank" in name for code in codes for name in code.co_names + code.co_varnames)


def _rank() -> object:
    distributed = sys.modules["torch.distributed"]
    return distributed.get_rank() if distributed.is_initialized() else os.environ.get("RANK")


def install(probe: Probe) -> None:
    if probe.orders.sample:
        samples = _Samples(probe, probe.orders.sample)
        probe.before_read.append(samples.count_miss)
        probe.imports.after("torch.utils.data.dataset", samples.patch)
