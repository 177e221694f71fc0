"""Batch sizes that DeepSpeed will not accept."""

import math
from collections.abc import Iterator
from itertools import product

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS
from auditor.analysis.domain.settings import Opaque, Setting, Settings
from auditor.analysis.queries.config.flaws import Flaw, flaw
from auditor.analysis.timeline.events.config import DeepSpeedConfigured, Ranks
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.config_keys import DEEPSPEED_BATCH_KEYS

TOTAL, MICRO, STEPS = DEEPSPEED_BATCH_KEYS

# With one of these, fewer ranks than are started get data of their own.
_OTHER_PARALLELISM = ("tensor_parallel", "sequence_parallel_size", "data_parallel_size", "pipeline")


class BatchMismatch(Struct, frozen=True):
    # Its `others` are the factors that are known.
    flaw: Flaw
    ranks: Ranks
    product: int = 0


def data_parallel_ranks(use: DeepSpeedConfigured) -> Ranks:
    return Ranks() if any(map(use.settings.given, _OTHER_PARALLELISM)) else use.ranks


def batch_mismatches(timeline: Timeline) -> Iterator[BatchMismatch]:
    for use in timeline.of(DeepSpeedConfigured):
        if use.generated or use.reader == "loader":
            continue
        settings, ranks = use.settings, data_parallel_ranks(use)
        if use.reader == "deepspeed":
            neither = settings.absent(TOTAL) & settings.absent(MICRO)
            whole = Setting((), Opaque.BLOCK, settings.at)
            yield from (BatchMismatch(found, ranks) for found in flaw("missing", "fatal", use, whole, when=neither))
        for total, micro, steps in product(settings.known(TOTAL), _micro(use), _steps(use)):
            factors = [one for one in (micro, steps) if one.number]
            # The Trainer fills the others in, and `ds-trainer-conflict` compares the result.
            if total.number is None or (use.reader == "transformers" and len(factors) < 2):
                continue
            expected = math.prod(one.number or 1 for one in factors) * ranks.count
            is_whole = len(factors) == 2 and ranks.exact
            if total.number != expected if is_whole else total.number % expected:
                kind = "unequal" if is_whole else "indivisible"
                found = flaw(kind, "fatal", use, total, *factors, when=micro.when & steps.when)
                yield from (BatchMismatch(one, ranks, expected) for one in found)


def _micro(use: DeepSpeedConfigured) -> list[Setting]:
    return _or_default(use.settings, MICRO, 1 if use.reader == "fabric" else None)


def _steps(use: DeepSpeedConfigured) -> list[Setting]:
    if use.reader == "lightning":
        return _or_default(use.arguments, "accumulate_grad_batches", None)
    return _or_default(use.settings, STEPS, 1 if use.reader == "accelerate" else None)


def _or_default(settings: Settings, name: str, default: int | None) -> list[Setting]:
    """The known values, the reader's default where there is none, and last a factor that stands for any other."""
    absent = Setting((name,), default, settings.at, when=settings.absent(name), origin="default")
    known = [*settings.known(name), *([absent] if absent.when else [])]
    return known if len(known) == 1 and known[0].when is ALWAYS else [*known, Setting((name,), None, settings.at)]
