"""Loads data in the rank's own process, since a worker would copy each hollow batch into shared memory."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..state import Probe
from ..tracing.patching import edit_arguments, wrap


class _InPlace:
    def __init__(self) -> None:
        # Not for each loader, since frameworks build new ones from the attributes of the job's.
        self._wants_workers = False

    def patch(self, module: Any) -> None:
        edit_arguments(module.DataLoader, "__init__", self._remove_workers)
        wrap(module._SingleProcessDataLoaderIter, "__init__", self._begin)
        wrap(module._SingleProcessDataLoaderIter, "_next_data", self._fetch)

    def _remove_workers(self, arguments: dict[str, Any]) -> None:
        if arguments["num_workers"]:
            self._wants_workers = True
            arguments.update(
                num_workers=0, timeout=0, multiprocessing_context=None, prefetch_factor=None, persistent_workers=False
            )

    def _begin(self, begin: Callable[..., None], iterator: Any, loader: Any) -> None:
        with self._as_the_only_worker(loader.dataset):
            if self._wants_workers and loader.worker_init_fn:
                loader.worker_init_fn(0)
            begin(iterator, loader)

    def _fetch(self, fetch: Callable[..., Any], iterator: Any) -> Any:
        """Torch's own collation must not see a worker, or it takes the way into shared memory."""
        fetcher = iterator._dataset_fetcher
        collate, fetcher.collate_fn = fetcher.collate_fn, lambda rows: _as_worker(None)(collate)(rows)
        try:
            with self._as_the_only_worker(iterator._dataset):
                return fetch(iterator)
        finally:
            fetcher.collate_fn = collate

    def _as_the_only_worker(self, dataset: Any) -> Any:
        worker = sys.modules["torch.utils.data._utils.worker"]
        info = worker.WorkerInfo(id=0, num_workers=1, seed=0, dataset=dataset) if self._wants_workers else None
        return _as_worker(info)


@contextmanager
def _as_worker(info: Any) -> Iterator[None]:
    worker: Any = sys.modules["torch.utils.data._utils.worker"]
    before, worker._worker_info = worker._worker_info, info
    try:
        yield
    finally:
        worker._worker_info = before


def install(probe: Probe) -> None:
    probe.imports.after("torch.utils.data.dataloader", _InPlace().patch)
