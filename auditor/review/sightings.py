"""Pairs the findings of a scan with those that were seen before, at a merge base or in a baseline."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from auditor.model.finding import Severity


class Sighting(Struct, frozen=True, kw_only=True, order=True):
    """What is kept of a finding to recognise it later. `code`, `context` and `after` are digests."""

    path: str
    scope: str
    rule: str
    severity: Severity
    fingerprint: str
    code: str
    context: str = ""
    after: str = ""


_Key = Callable[[Sighting], Hashable]

# Closest likeness first, so that a copy never claims the original's entry.
_IN_PLACE: tuple[_Key, ...] = (
    lambda one: (one.path, one.scope, one.context, one.after),
    lambda one: (one.path, one.scope, one.context),
    lambda one: (one.path, one.scope),
)
_MOVED: tuple[_Key, ...] = (
    lambda one: (PurePosixPath(one.path).name, one.scope, one.context),
    lambda one: (one.scope, one.context, one.after),
    lambda one: (one.scope, one.context),
    lambda one: (one.path, one.context),
)


def pair(now: Sequence[Sighting], before: Sequence[Sighting], is_gone: Callable[[Sighting], bool]) -> dict[int, int]:
    """From an index of `now` to one of `before`, each used once.

    A finding counts as moved only if its old file or function `is_gone`. Otherwise, fixing one fault would excuse a
    new one like it elsewhere.
    """
    pairs: dict[int, int] = {}
    for key in (*_IN_PLACE, *_MOVED):
        claimed = set(pairs.values())
        waiting: defaultdict[Hashable, list[int]] = defaultdict(list)
        for index, old in enumerate(before):
            if index not in claimed and (key in _IN_PLACE or is_gone(old)):
                waiting[old.rule, old.code, key(old)].append(index)
        for index, new in enumerate(now):
            if index not in pairs and (candidates := waiting[new.rule, new.code, key(new)]):
                pairs[index] = candidates.pop(0)
    return pairs
