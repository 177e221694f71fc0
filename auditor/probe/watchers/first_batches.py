"""Records a digest of the first two batches of each loader, by which ranks and workers can be compared."""

from __future__ import annotations

import hashlib
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from ..state import Probe
from ..tracing.frames import instance_dict
from ..tracing.patching import wrap

_MOST_LOADERS = 16
_MOST_ITEMS = 8
_MOST_NUMBERS = 1024
_DEEPEST = 4


class _Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._built = 0
        self._unread: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()
        self._reading: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()

    def build(self, build: Callable[..., None], loader: Any, /, *args: Any, **kwargs: Any) -> None:
        build(loader, *args, **kwargs)
        self._built += 1
        if self._built <= _MOST_LOADERS:
            with self._probe.journal.attempt("note where a `DataLoader` is built"):
                self._unread[loader] = self._probe.files.project_stack()

    def begin(self, iterate: Callable[[Any], Any], loader: Any) -> Any:
        iterator = iterate(loader)
        with self._probe.journal.attempt("describe a `DataLoader`"):
            if (stack := self._unread.pop(loader, None)) is not None:
                self._reading[iterator] = {
                    "stack": stack,
                    "batches": [],
                    "contents": _digest(loader.dataset, of_attributes=True),
                    "samples": _samples_in(loader.dataset),
                    "drawn": _drawn_by(loader),
                    "workers": loader.num_workers,
                }
        return iterator

    def fetch(self, fetch: Callable[[Any], Any], iterator: Any) -> Any:
        batch = fetch(iterator)
        if self._reading and (fields := self._reading.get(iterator)):
            with self._probe.journal.attempt("take a batch's digest"):
                del self._reading[iterator]
                fields["batches"].append(_digest(batch))
                if len(fields["batches"]) == 2:
                    self._probe.saw("FirstBatches", **fields)
                else:
                    self._reading[iterator] = fields
        return batch


def _samples_in(dataset: Any) -> int | None:
    """A stream may count its samples by reading them all."""
    if isinstance(dataset, sys.modules["torch.utils.data.dataset"].IterableDataset):
        return None
    with suppress(Exception):
        return len(dataset)
    return None


def _drawn_by(loader: Any) -> int | None:
    sampler = getattr(loader.batch_sampler, "sampler", None) if loader.batch_sampler is not None else loader.sampler
    is_torchs = type(sampler).__module__.startswith("torch.")
    return _samples_in(sampler) if is_torchs else None


def _digest(value: object, *, of_attributes: bool = False) -> str | None:
    """None if it has no numbers or text that can be read without running the job's code."""
    parts = list(islice(_parts(value, 0, of_attributes), 8 * _MOST_ITEMS))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16] if parts else None


def _parts(value: Any, depth: int, of_attributes: bool) -> Iterator[object]:
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    if type(value) is torch.Tensor:
        if value.layout == torch.strided and not value.is_nested and not value.is_meta and value.is_contiguous():
            yield value.detach().view(-1)[:: max(1, value.numel() // _MOST_NUMBERS)].tolist()
    elif numpy and type(value) is numpy.ndarray:
        if value.dtype != object:
            yield value.flat[:_MOST_NUMBERS].tolist()
    elif isinstance(value, (str, bytes)):
        yield value[:_MOST_NUMBERS]
    elif isinstance(value, (int, float)):
        # A data set's own numbers are its settings, which equal shards share.
        if not (of_attributes and depth == 1):
            yield value
    elif depth < _DEEPEST:
        if isinstance(value, (list, tuple)):
            held: Any = value
        elif isinstance(value, dict):
            held = dict.values(value)
        else:
            held = instance_dict(value).values() if depth == 0 or isinstance(value, Mapping) else ()
            held = [each for each in held if not (of_attributes and isinstance(each, str))]
        for each in islice(held, 4 * _MOST_ITEMS if depth == 0 else _MOST_ITEMS):
            yield from _parts(each, depth + 1, of_attributes)


def install(probe: Probe) -> None:
    watcher = _Watcher(probe)

    def patch(module: Any) -> None:
        wrap(module.DataLoader, "__init__", watcher.build)
        wrap(module.DataLoader, "__iter__", watcher.begin)
        wrap(module._BaseDataLoaderIter, "__next__", watcher.fetch)

    probe.imports.after("torch.utils.data.dataloader", patch)
