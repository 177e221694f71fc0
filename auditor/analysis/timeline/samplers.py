"""What a loader's sampler is made of."""

from collections.abc import Iterator

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.values import Instance, Value, is_a, options

DEEPEST_WRAPPING = 3

# A sampler, after the samplers that wrap it.
Nest = tuple[Instance, ...]


def nests(sampler: Value, around: Nest = (), when: Condition = ALWAYS) -> Iterator[tuple[Condition, Nest]]:
    """Each way down to a sampler that wraps no other. The way is empty for None, and for what the scan cannot see."""
    for its, option in options(sampler):
        if not isinstance(option, Instance):
            yield when & its, ()
        elif (inner := wrapped_by(option)) and len(around) < DEEPEST_WRAPPING:
            yield from nests(inner, (*around, option), when & its)
        else:
            yield when & its, (*around, option)


def wrapped_by(sampler: Instance) -> Value | None:
    for name, value in sampler.slots.values.items():
        if any(isinstance(option, Instance) and is_a(option, "Sampler") for _, option in options(value)):
            return value
        if name in ("sampler", "batch_sampler"):
            return value
    return None
