"""Makes one pass over a copy of a sampler, to see what it yields and what its order is seeded by."""

from collections.abc import Hashable
from typing import NamedTuple

from auditor.analysis.domain.choices import choose
from auditor.analysis.domain.graphs import ancestors, unknowns_in
from auditor.analysis.domain.methods import method_named
from auditor.analysis.domain.values import (
    NONE,
    Arguments,
    Const,
    External,
    Instance,
    Slots,
    Unknown,
    Value,
    instances_in,
    is_a,
    options,
)
from auditor.analysis.interpreter.libraries import native, processes
from auditor.analysis.interpreter.python import containers
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.data import WORKER, EpochOrder, EpochSet, Shuffled
from auditor.analysis.timeline.samplers import Nest, nests
from auditor.frameworks.results import seeds
from auditor.sources.python import ir


class Sampling(NamedTuple):
    item: Value
    events: list[Event]
    orders: dict[Instance, EpochOrder]


class _Pass(NamedTuple):
    item: Value
    events: list[Event]
    # The innermost sampler's attributes that went into a seed.
    seeded_by: list[Hashable]
    # It changed one of them, or told a sampler the epoch.
    advances: bool
    # How many `while` loops are around the seeding.
    repeats: int


@native("fx.shuffle_by")
def _shuffle_by(m: Machine, arguments: Arguments) -> Value:
    """(*parts of the seed)"""
    m.emit(Shuffled(m.now(), arguments.values()))
    return NONE


def try_out(m: Machine, sampler: Value) -> Sampling:
    passes = [(when, nest, _try_a_pass(m, nest)) for when, nest in nests(sampler) if nest]
    orders = {nest[-1]: order for _, nest, whole in passes if (order := _epoch_order(m, nest, whole))}
    index = choose((when, whole.item) for when, _, whole in passes) if passes else NONE
    return Sampling(index, [event for _, _, whole in passes for event in whole.events], orders)


def _epoch_order(m: Machine, nest: Nest, whole: _Pass) -> EpochOrder | None:
    sampler, is_wrapped = nest[-1], len(nest) > 1
    if not (is_a(sampler, "DistributedSampler") or method_named(sampler.cls, "set_epoch")):
        return None
    alone = _try_a_pass(m, (sampler,)) if is_wrapped else whole
    if not alone.seeded_by or alone.advances or whole.advances:
        return None
    seed = {name: _attributes(sampler)[name] for name in alone.seeded_by}
    return EpochOrder(sampler, seed, is_wrapped, endless=whole.repeats > alone.repeats)


def _try_a_pass(m: Machine, nest: Nest) -> _Pass:
    copies = _copies(m, nest)
    before = dict(copies[-1].slots.values)
    first_event, first_call = len(m.events), len(m.calls)
    indices = processes.elsewhere(m, "process", Arguments([External("builtins.iter"), copies[0]]), WORKER)
    index = containers.element(m, containers.as_sequence(m, indices))
    events, m.events[first_event:] = m.events[first_event:], []
    seedings = [(call.context, call.arguments.values()) for call in m.calls[first_call:] if _seeds(call.callee)]
    seedings += [(event.context, event.seed) for event in events if isinstance(event, Shuffled)]
    parts = ancestors(value for _, seed in seedings for value in seed)
    names = [name for name, value in before.items() if any(one in parts for _, one in unknowns_in(value))]
    is_rewritten = any(copies[-1].slots.values[name] is not before[name] for name in names)
    repeats = (sum(isinstance(one.site.node, ir.While) for one in around.enclosing("loop")) for around, _ in seedings)
    advances = is_rewritten or any(isinstance(event, EpochSet) for event in events)
    return _Pass(index, events, names, advances, max(repeats, default=0))


def _seeds(callee: Value) -> bool:
    return isinstance(callee, External | Unknown) and seeds(callee.name)


def _copies(m: Machine, nest: Nest) -> list[Instance]:
    """Outermost first. Their numbers are unknowns, since a constant leaves no trace in what is computed from it."""
    copies = {one: Instance(one.cls, Slots(m.path, one.slots.prefix), one.made_in) for one in nest}
    for original, copy in copies.items():
        for name, value in _attributes(original).items():
            inner = next((copies[one] for one in instances_in(value) if one in copies), value)
            copy.slots.values[name] = Unknown() if _is_a_number(value) else inner
    return list(copies.values())


def _attributes(sampler: Instance) -> dict[Hashable, Value]:
    """With the numbers that its classes define."""
    inherited = (each for cls in reversed(sampler.cls.lineage) for each in cls.slots.values.items())
    return {name: value for name, value in inherited if _is_a_number(value)} | sampler.slots.values


def _is_a_number(value: Value) -> bool:
    return all(isinstance(one, Const) and type(one.value) is int for _, one in options(value))
