"""Whether a value differs from one rank to the next, and why.

The autograd graph ends at `item()`, at a comparison and at an index. These links go on where it ends, and they end at a
collective, after which the ranks agree.
"""

from collections.abc import Iterable, Iterator
from enum import Flag, auto
from typing import Literal, NamedTuple

from auditor.analysis.domain.conditions import Condition, work_done
from auditor.analysis.domain.rank_conditions import tells_ranks_apart
from auditor.analysis.domain.values import (
    Arguments,
    Choice,
    Container,
    Device,
    Instance,
    Rank,
    Slice,
    Text,
    Unknown,
    Value,
    options,
)
from auditor.frameworks.conventions import hints_at_rank
from auditor.frameworks.ranks import rank_scope
from auditor.frameworks.results import PLACING_KEYWORDS, Keeps, keeps_of

# An origin names about this many batches, and this many conditions.
_MOST_NAMED = 8


class From(Flag):
    # The rank's number; and a choice between the first rank and the others.
    RANK = auto()
    FIRST_RANK = auto()
    # A process id, a host's name, a temporary or unique name.
    PROCESS = auto()
    RANDOM = auto()
    CLOCK = auto()
    # Something that is only named like a rank.
    NAME = auto()
    # A library that the scan does not know, or an object that it lost.
    UNSEEN = auto()
    LOST = auto()


_NOTHING = From(0)
_TRACED = From.RANK | From.FIRST_RANK | From.PROCESS


class Origin(NamedTuple):
    """What a value was computed from that may differ between ranks."""

    kinds: From = _NOTHING
    # The batches, and the outputs of training passes, that it was read from with no reduction in between.
    data: frozenset[Unknown] = frozenset()
    # It is only their size.
    is_size: bool = False
    # The conditions, of those that tell ranks apart, under which it or an operand has one of its options.
    sides: frozenset[Condition] = frozenset()


SHARED = Origin()


class Made(NamedTuple):
    """How a result came about, where its `sources` do not tell."""

    operands: tuple[Value, ...]
    keeps: Keeps = "content"
    adds: Origin = SHARED


def varies_by_rank(value: Value) -> Literal["no", "possibly", "yes"]:
    origin = origin_of(value)
    return "yes" if origin.kinds & _TRACED else "possibly" if origin.kinds or origin.data else "no"


def comes_from(value: Value, kinds: From) -> bool:
    return bool(origin_of(value).kinds & kinds)


def is_made_from_the_rank(value: Value) -> bool:
    """From its number, or from something that has the rank's very name."""
    kinds = origin_of(value).kinds
    named = (one.name for one in lineage([value]) if isinstance(one, Unknown)) if From.NAME in kinds else ()
    return From.RANK in kinds or any(map(rank_scope, named))


def origin_of(value: Value, as_of: int | None = None, depth: int = 3) -> Origin:
    """`as_of` is a time on the clock that dates values. A collective after it has no bearing."""
    match value:
        case Unknown():
            return _of_unknown(value, work_done() if as_of is None else as_of)
        case Rank():
            return Origin(From.RANK)
        case Choice():
            sides = frozenset(when for when, _ in value.options if tells_ranks_apart(when))
            found = joined(origin_of(option, as_of, depth) for _, option in value.options)
            return joined([Origin(From.FIRST_RANK, sides=sides), found]) if sides else found
        case Text() | Slice() | Device() | Container() if depth:
            return joined(origin_of(part, as_of, depth - isinstance(value, Container)) for part in _parts_of(value))
    return SHARED


def joined(origins: Iterable[Origin]) -> Origin:
    found = SHARED
    for origin in origins:
        if found is SHARED:
            found = origin
        elif origin is not SHARED and origin != found:
            found = Origin(
                found.kinds | origin.kinds,
                found.data if len(found.data) >= _MOST_NAMED else found.data | origin.data,
                all(one.is_size for one in (found, origin) if one.data),
                found.sides if len(found.sides) >= _MOST_NAMED else found.sides | origin.sides,
            )
    return found


def lineage(values: Iterable[Value]) -> dict[Value, None]:
    """These values and all that went into them. An object's attributes are left to the caller."""
    found = dict.fromkeys(values)
    pending = list(found)
    for value in pending:
        for part in _parts_of(value):
            if part not in found:
                found[part] = None
                pending.append(part)
    return found


def contents_of(arguments: Arguments) -> tuple[Value, ...]:
    """The arguments, less those that only say on which device the result goes."""
    placing = [value for keyword, value in arguments.keywords.items() if keyword in PLACING_KEYWORDS]
    return tuple(one for one in arguments.values() if one not in placing and not _is_a_device(one))


def _is_a_device(value: Value) -> bool:
    return any(isinstance(one, Device) for _, one in options(value))


def _parts_of(value: Value) -> Iterator[Value]:
    match value:
        case Unknown():
            yield from _making_of(value).operands
        case Choice():
            yield from (option for _, option in value.options)
        case Text():
            yield from value.parts
        case Slice():
            yield from (value.lower, value.upper, value.step)
        case Device() if value.index:
            yield value.index
        case Container() if not value.of_batches:
            yield from value.contents()


def _of_unknown(value: Unknown, as_of: int) -> Origin:
    if value.agreed is not None and value.agreed < as_of:
        return SHARED
    if value.traced is None:
        value.traced = SHARED  # for a value that a list behind it has come to hold
        value.traced = _traced(value)
    # A value can get its name, or turn out to be the rank, long after it was made.
    late = From.RANK if value.is_the_rank else From.NAME if hints_at_rank(value.name) else None
    return value.traced._replace(kinds=value.traced.kinds | late) if late else value.traced


def _traced(value: Unknown) -> Origin:
    if value.input or value.role in ("model", "optimizer", "parameter"):
        return SHARED
    if value.role == "batch" and not value.sources:
        return Origin(data=frozenset([value]))
    operands, keeps, adds = _making_of(value)
    found = joined(origin_of(operand, value.slots.age) for operand in operands)
    if found.data and keeps == "nothing":
        found = Origin(found.kinds | From.UNSEEN)
    elif found.data and keeps == "size":
        found = found._replace(is_size=True)
    elif found.is_size and value.owner is None:
        found = found._replace(data=frozenset(), is_size=False)  # equal batches give equal counts
    return joined([found, adds])


def _making_of(value: Unknown) -> Made:
    if value.made:
        return value.made
    if value.owner is None:
        return Made(value.sources)
    adds = Origin(From.LOST) if _hides_its_members(value.owner) else SHARED
    return Made((value.owner,), keeps_of(value.name), adds)


def _hides_its_members(owner: Value) -> bool:
    """A framework's own attributes are known by their names. Any other was set out of the scan's sight."""
    if isinstance(owner, Instance):
        is_the_projects = owner.cls.open or all(cls.in_project for cls in owner.cls.lineage)
        return owner.cls.in_project and is_the_projects and not owner.slots.hold_settings
    return isinstance(owner, Unknown) and not (owner.made or owner.sources or owner.owner or owner.input or owner.role)
