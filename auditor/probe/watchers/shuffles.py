"""Records the seed with which each pass over a `DistributedSampler` is shuffled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap

_MOST_PASSES = 8


def install(probe: Probe) -> None:
    passes: Counter[int] = Counter()

    def iterate(start: Callable[[Any], Any], sampler: Any) -> Any:
        passes[id(sampler)] += 1
        with probe.journal.attempt("read a sampler's seed"):
            if sampler.shuffle and passes[id(sampler)] <= _MOST_PASSES:
                probe.saw("Shuffle", seed=int(sampler.seed + sampler.epoch))
        return start(sampler)

    probe.imports.after(
        "torch.utils.data.distributed", lambda module: wrap(module.DistributedSampler, "__iter__", iterate)
    )
