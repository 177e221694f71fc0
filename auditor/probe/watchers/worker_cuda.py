"""Records where a loader's worker needs CUDA. torch initialises it through one Python function, even from C++."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap

_MOST_CALLS = 32


def install(probe: Probe) -> None:
    calls = 0

    def initialise(original: Callable[[], None]) -> None:
        nonlocal calls
        calls += 1
        error = None
        try:
            original()
        except Exception as raised:
            error = str(raised).partition(". ")[0]
            raise
        finally:
            info = sys.modules["torch.utils.data._utils.worker"].get_worker_info()
            if info is not None and calls <= _MOST_CALLS:
                probe.saw("CudaInWorkerProcess", worker=info.id, error=error)

    def work(loop: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        with probe.journal.attempt("watch a worker's CUDA calls"):
            wrap(sys.modules["torch.cuda"], "_lazy_init", initialise)
        loop(*args, **kwargs)

    probe.imports.after("torch.utils.data._utils.worker", lambda module: wrap(module, "_worker_loop", work))
