"""Builtins and library functions that make or consume sequences."""

from typing import Literal

from auditor.analysis.domain.choices import either
from auditor.analysis.domain.conditions import ALWAYS
from auditor.analysis.domain.graphs import unknowns_in
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Const,
    Container,
    Instance,
    Unknown,
    Value,
    sequence,
)
from auditor.analysis.interpreter.libraries import Native, native
from auditor.analysis.interpreter.python import attributes, calls, containers, loops, methods
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import rank_dependence, tensors

LONGEST_SHORT_RANGE = 20


def _collector(kind: Literal["list", "tuple", "set"], *, ordered: bool = True) -> Native:
    def collect(m: Machine, arguments: Arguments) -> Value:
        made = containers.new(m, kind)
        if arguments.positional:
            containers.extend(m, made, arguments.positional[0])
        made.exact &= ordered or len(made.items) < 2
        return made

    return collect


native("builtins.list")(_collector("list"))
native("builtins.tuple")(_collector("tuple"))
native("builtins.set", "builtins.frozenset")(_collector("set"))
native("builtins.sorted", "builtins.reversed")(_collector("list", ordered=False))


@native("collections.deque")
def _deque(m: Machine, arguments: Arguments) -> Value:
    made = _collector("list")(m, arguments)
    assert isinstance(made, Container)
    made.bounded = arguments.get(1, "maxlen") not in (MISSING, NONE)
    return made


@native("builtins.dict", "collections.OrderedDict")
def _dict(m: Machine, arguments: Arguments) -> Value:
    made = containers.new(m, "dict")
    first = arguments.get(0)
    if isinstance(first, Container) and first.kind != "dict":
        for _, pair in first.items:
            containers.set_item(m, made, containers.unpacked(m, pair, 0), containers.unpacked(m, pair, 1))
        made.exact &= first.exact
        arguments = arguments.skip(1)
    methods.fill_dict(m, made, arguments)
    return made


@native("collections.defaultdict")
def _defaultdict(m: Machine, arguments: Arguments) -> Value:
    made = containers.new(m, "dict")
    made.factory = arguments.get(0)
    return made


@native("builtins.range", "itertools.count", "tqdm.trange", "tqdm.auto.trange")
def _range(m: Machine, arguments: Arguments) -> Value:
    made = sequence("list", [Unknown()], exact=False)
    match arguments.positional:
        case [Const(int() as count)]:
            made.short = 0 < count <= LONGEST_SHORT_RANGE
    return made


@native("builtins.enumerate")
def _enumerate(m: Machine, arguments: Arguments) -> Value:
    items = containers.as_sequence(m, arguments.get(0, "iterable"))
    numbered = items.exact and len(arguments.values()) == 1 and containers.length(m, items) == Const(len(items.items))
    made = Container("list", exact=items.exact, of_batches=items.of_batches)
    for index, (when, item) in enumerate(items.items if items.exact else [(ALWAYS, containers.element(m, items))]):
        counter = Const(index) if numbered else rank_dependence.note(m, Unknown(), tuple(arguments.values())[1:])
        made.items.append((when, sequence("tuple", [counter, item])))
    return made


@native("builtins.zip", "itertools.product", "itertools.zip_longest")
def _zip(m: Machine, arguments: Arguments) -> Value:
    if arguments.rest is not None:
        return sequence("list", [tensors.opaque_result(m, arguments)], exact=False)
    columns = [containers.as_sequence(m, column) for column in arguments.positional]
    made = sequence("list", [sequence("tuple", [containers.element(m, column) for column in columns])], exact=False)
    made.of_batches = any(column.of_batches for column in columns)
    return made


@native("builtins.iter")
def _iter(m: Machine, arguments: Arguments) -> Value:
    return containers.as_sequence(m, arguments.get(0))


@native("itertools.islice", "itertools.cycle", "rich.progress.track", "fx.passing_through")
def _passing_through(m: Machine, arguments: Arguments) -> Value:
    items = containers.as_sequence(m, arguments.get(0))
    return Container("list", list(items.items), exact=False, of_batches=items.of_batches)


@native(*(f"tqdm{module}.tqdm" for module in ("", ".auto", ".autonotebook", ".notebook", ".rich")))
def _progress_bar(m: Machine, arguments: Arguments) -> Value:
    iterable = arguments.get(0, "iterable")
    return Unknown() if iterable is MISSING else _passing_through(m, Arguments([iterable]))


@native("builtins.filter")
def _filter(m: Machine, arguments: Arguments) -> Value:
    return _passing_through(m, arguments.skip(1))


@native("builtins.map")
def _map(m: Machine, arguments: Arguments) -> Value:
    items = [containers.element(m, containers.as_sequence(m, column)) for column in arguments.positional[1:]]
    return sequence("list", [calls.call(m, arguments.get(0), Arguments(items))], exact=False)


@native("itertools.chain")
def _chain(m: Machine, arguments: Arguments) -> Value:
    made = containers.new(m, "list")
    for iterable in arguments.values():
        containers.extend(m, made, iterable)
    return made


@native("builtins.next")
def _next(m: Machine, arguments: Arguments) -> Value:
    iterator = arguments.get(0)
    if isinstance(iterator, Instance) and (following := attributes.defined(m, iterator, "__next__")):
        return calls.call(m, following, Arguments())
    return containers.element(m, containers.as_sequence(m, iterator))


@native("builtins.abs")
def _absolute(m: Machine, arguments: Arguments) -> Value:
    return tensors.derive(m, arguments.values())


@native("builtins.sum")
def _sum(m: Machine, arguments: Arguments) -> Value:
    total = tensors.derive(m, arguments.values())
    total.may_be_number = True
    return total


@native("builtins.min", "builtins.max")
def _extreme(m: Machine, arguments: Arguments) -> Value:
    candidates = tensors.leaves(arguments.positional)
    if len(candidates) != 1:
        return either([*candidates, Unknown()])
    chosen = tensors.alias(candidates[0])
    for _, one in unknowns_in(chosen, depth=0):
        one.may_be_number = True
    return chosen


@native("itertools.repeat")
def _repeat(m: Machine, arguments: Arguments) -> Value:
    return sequence("list", [arguments.get(0, "object")], exact=False)


@native("itertools.chain.from_iterable")
def _from_iterable(m: Machine, arguments: Arguments) -> Value:
    made = Container("list", exact=False)

    def add(iterable: Value) -> None:
        items = containers.as_sequence(m, iterable)
        made.items += items.items
        made.of_batches |= items.of_batches

    loops.for_each(m, m.site.node, arguments.get(0), add)
    return made


@native("deepspeed.utils.RepeatingLoader", "deepspeed.runtime.dataloader.RepeatingLoader")
def _repeating_loader(m: Machine, arguments: Arguments) -> Value:
    """It starts each pass without telling the sampler the epoch."""
    return _from_iterable(m, Arguments([_repeat(m, Arguments([arguments.get(0, "loader")]))]))
