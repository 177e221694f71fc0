"""Whether a path names the same file on every rank."""

import re
from collections.abc import Iterator

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.rank_conditions import OTHER_RANK, ranks_in
from auditor.analysis.domain.rank_variation import From, comes_from, lineage, origin_of
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    External,
    Instance,
    Text,
    Unknown,
    Value,
    options,
    string_of,
    words_in,
)
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.files import SharedPath, Tracing
from auditor.frameworks import writers as table

# In the first pass of a loop, a step counter is still a constant.
_FIRST_COUNT = re.compile(r"(?<![^\W_])0*[012](?![^\W_])")


def shared_paths(m: Machine, target: Value) -> Iterator[tuple[Condition, SharedPath]]:
    for when, path in options(target):
        if _may_be_shared(path) and not comes_from(target, From.RANK | From.FIRST_RANK):
            yield when, SharedPath(path, _file_name(m, path), _tracing(path))
        for blank, rest in _left_blank_by_other_ranks(m, path):
            if _may_be_shared(rest):
                yield when & blank, SharedPath(rest, _file_name(m, rest), _tracing(rest), but_first=True)


def _left_blank_by_other_ranks(m: Machine, path: Value) -> Iterator[tuple[Condition, Value]]:
    """What remains of a path whose folder only the first rank fills in."""
    parts = path.parts if isinstance(path, Text) else ()
    for index, part in enumerate(parts):
        blank = any_of(when for when, option in options(part) if string_of(option) == "")
        filled = [when for when, option in options(part) if string_of(option) != ""]
        if blank and filled and all(ranks_in(when & m.state(ProcessState).in_group) == "first" for when in filled):
            yield blank & OTHER_RANK, Text((*parts[:index], *parts[index + 1 :]))


def _may_be_shared(path: Value) -> bool:
    spelt = path.name if isinstance(path, External) else string_of(path)
    if path in (NONE, MISSING) or spelt in table.DISCARDED or table.NODE_LOCAL.search(words_in(path)):
        return False
    origin = origin_of(path)
    return not (origin.kinds & ~From.LOST or origin.data or any(map(_is_an_item, lineage([path]))))


def _is_an_item(value: Value) -> bool:
    """Of a sequence that may be this rank's share. Attributes and constant keys are kept by their owner."""
    owner = value.owner if isinstance(value, Unknown) else None
    if not isinstance(owner, Unknown | Instance) or (isinstance(owner, Unknown) and owner.input):
        return False
    return all(one is not value for held in owner.slots.values.values() for _, one in options(held))


def _tracing(path: Value) -> Tracing:
    """The folder that a path starts from is a setting. A rank's number, or a name from its share, comes after that."""
    if isinstance(path, Text) and any("/" in (string_of(part) or "") for part in path.parts[1:2]):
        path = Text(path.parts[1:])
    parts = lineage([path])
    owners = {part.owner for part in parts if isinstance(part, Unknown)}
    if any(_has_no_history(part) for part in parts if part not in owners):
        return "lost"
    return "to an attribute" if comes_from(path, From.LOST) else "whole"


def _has_no_history(value: Value) -> bool:
    if not isinstance(value, Unknown):
        return False
    return not (value.input or value.made or value.owner or value.sources or value.replaces_a_number)


def _file_name(m: Machine, path: Value) -> str:
    parts = path.parts if isinstance(path, Text) else (path,)
    text = "".join(string_of(part) or "\0" for part in parts).rpartition("/")[2]
    if m.loops:
        text = _FIRST_COUNT.sub("\0", text)
    return re.sub("\0+", "*", text) if text.strip("\0.") else ""
