"""Lists, tuples, sets and dicts: items, iteration and unpacking."""

from collections.abc import Hashable
from typing import Literal

from auditor.analysis.domain.choices import (
    MOST_OPTIONS,
    choose,
    code_in,
    either,
    may_be_missing,
    narrow,
    or_else,
    when_equal,
)
from auditor.analysis.domain.conditions import any_of
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Choice,
    Class,
    Const,
    Container,
    External,
    Instance,
    Slice,
    Slots,
    Unknown,
    Value,
    options,
    sequence,
)
from auditor.analysis.interpreter.python import attributes, calls, completed_names, dynamic_names
from auditor.analysis.interpreter.python.machine import Machine
from auditor.model.finding import Location

# The entry for all keys that the scan cannot tell apart.
ANY_KEY = "<any>"
MOST_ITEMS = 64
ENVIRON = External("os.environ")
_MODULES = External("sys.modules")


def new(m: Machine, kind: Literal["list", "tuple", "set", "dict"], at: Location | None = None) -> Container:
    return Container(kind, entries=Slots(m.path), made_at=at or m.site.location)


def append(m: Machine, container: Container, value: Value) -> None:
    if m.loops and container.age < m.loops[-1].context.age:
        container.exact = False
        value = m.hooks.add_item(m, container, None, value)
    _adopt(container, value)
    if len(container.items) >= MOST_ITEMS:
        container.exact = False
        if dropped := code_in(item for _, item in container.items[MOST_OPTIONS:]):
            m.give_up("too-many", container.holder, dropped)
        container.items[MOST_OPTIONS:] = []
    container.items.append((m.path.given(container.entries.born), value))


def extend(m: Machine, container: Container, iterable: Value) -> None:
    more = as_sequence(m, iterable)
    container.exact &= more.exact
    for when, item in list(more.items):
        with m.assuming(when) as possible:
            if possible:
                append(m, container, item)


def update(m: Machine, target: Container, source: Value) -> None:
    def copy_from(one: Value) -> Value:
        if not isinstance(one, Container) or one.kind != "dict":
            set_item(m, target, Unknown(), m.hooks.item(m, one, Unknown(), MISSING))
            return NONE
        target.exact &= one.exact
        for key in list(one.entries.values):
            value = or_else(m.read(one.entries, key), m.read(target.entries, key))
            m.write(target.entries, key, value)
        return NONE

    m.each(source, copy_from)


def combine(m: Machine, left: Container, right: Value | None) -> Container:
    """`left + right` or `left | right`; without `right`, `left` repeated."""
    made = new(m, left.kind)
    for part in (left, right):
        if part is None:
            made.exact = False
        elif left.kind == "dict":
            update(m, made, part)
        else:
            extend(m, made, part)
    return made


def clear(m: Machine, container: Container) -> None:
    m.note_emptied(container)
    container.items = [(kept, item) for when, item in container.items if (kept := when & ~m.path)]
    for key in list(container.entries.values):
        m.write(container.entries, key, MISSING)


def get_item(m: Machine, whole: Value, key: Value) -> Value:
    if isinstance(whole, Choice):
        return m.each(whole, lambda one: get_item(m, one, key))
    if isinstance(whole, Container):
        return m.each(key, lambda one: _item(m, whole, one))
    if whole == ENVIRON:
        return call_environ(m, "__getitem__", key)
    if isinstance(whole, Instance) and (method := attributes.defined(m, whole, "__getitem__")):
        return calls.call(m, method, Arguments([key]))
    if isinstance(key, Const) and isinstance(key.value, int) and (fields := _fields(m, whole)):
        return _item(m, fields, key)
    if whole == _MODULES:
        return dynamic_names.import_module(m, key)
    if isinstance(whole, External) and isinstance(key, Const):
        return External(f"{whole.name}.{key.value}")  # a member of an enum
    return whole if isinstance(whole, (External, Class)) else m.hooks.item(m, whole, key, MISSING)


def call_environ(m: Machine, method: str, *arguments: Value) -> Value:
    return calls.call(m, External(f"{ENVIRON.name}.{method}"), Arguments(list(arguments)))


def lookup(m: Machine, mapping: Container, key: Value, default: Value) -> Value:
    """A dict's entry. With `default` missing, the key is taken to be there."""
    name = _hashable(key)
    if name == ANY_KEY:
        return _entry_for_unknown_key(m, mapping, key, default)
    value = m.read(mapping.entries, name)
    if not may_be_missing(value):
        return value
    return or_else(value, default if mapping.exact else m.hooks.item(m, mapping, key, default))


def unseen_entry(m: Machine, mapping: Container, key: Value) -> Value:
    """Of a dict whose keys are not all known."""
    name = _hashable(key)
    return or_else(m.read(mapping.entries, ANY_KEY), m.symbol((mapping, name), str(name)))


def set_item(m: Machine, whole: Value, key: Value, value: Value) -> None:
    def store(one: Value) -> Value:
        if isinstance(one, Container):
            _store(m, one, key, value)
        elif one == ENVIRON:
            call_environ(m, "__setitem__", key, value)
        elif isinstance(one, Instance) and (method := attributes.defined(m, one, "__setitem__")):
            calls.call(m, method, Arguments([key, value]))
        elif isinstance(one, (Unknown, Instance)) and isinstance(key, Const):
            m.write(one.slots, key.value, value)
        return NONE

    m.each(whole, store)


def delete_item(m: Machine, whole: Value, key: Value) -> None:
    for when, one in options(whole):
        if isinstance(one, Container):
            m.note_emptied(one, when)
            if one.kind == "dict" and _hashable(key) != ANY_KEY:
                m.write(one.entries, _hashable(key), MISSING)
            elif one.kind != "dict":
                one.exact = False
        elif one == ENVIRON:
            m.only_if(when, lambda: call_environ(m, "__delitem__", key))


def as_sequence(m: Machine, iterable: Value) -> Container:
    """What iterating it gives."""
    if isinstance(iterable, Choice):
        merged = Container("list")
        for when, option in iterable.options:
            with m.assuming(when) as possible:
                one = as_sequence(m, option) if possible else Container("list")
            merged.items += [(when & present, item) for present, item in one.items]
            merged.exact &= one.exact
            merged.of_batches |= one.of_batches
        return merged
    if isinstance(iterable, Container):
        return pairs(m, iterable, "keys") if iterable.kind == "dict" else iterable
    if isinstance(iterable, Instance) and (method := attributes.defined(m, iterable, "__iter__")):
        iterator = calls.call(m, method, Arguments())
        if not isinstance(iterator, Instance):
            return as_sequence(m, iterator)
        following = attributes.defined(m, iterator, "__next__")
        return m.hooks.iterate(m, iterable, calls.call(m, following, Arguments()) if following else Unknown())
    if fields := _fields(m, iterable):
        return fields
    if iterable == NONE:
        return Container("list")
    return m.hooks.iterate(m, iterable, None)


def _fields(m: Machine, record: Value) -> Container | None:
    """A record that is indexed or unpacked is a named tuple."""
    classes = [cls for cls in record.cls.lineage if cls.is_dataclass] if isinstance(record, Instance) else []
    names = classes[0].annotated if classes else []
    return sequence("tuple", [attributes.get(m, record, name) for name in names]) if names else None


def pairs(m: Machine, mapping: Container, view: str) -> Container:
    """A dict's `keys`, `values` or `items`."""
    made = Container("list", exact=mapping.exact)
    for name in list(mapping.entries.values):
        value = m.read(mapping.entries, name)
        key = Unknown() if name == ANY_KEY else name if isinstance(name, Value) else Const(name)  # type: ignore[arg-type]
        present = choose((when, option) for when, option in options(value) if option is not MISSING)
        item = key if view == "keys" else present if view == "values" else sequence("tuple", [key, present])
        if when := ~when_equal(value, MISSING):
            made.items.append((when, item))
    return made


def element(m: Machine, container: Container) -> Value:
    """Any one item."""
    if container.of_batches and container.items:
        return container.items[0][1]
    possible = [narrow(item, m.path) for when, item in container.items if when & m.path]
    if ANY_KEY in container.entries.values:
        possible.append(or_else(m.read(container.entries, ANY_KEY), NONE))
    tuples = [item for item in possible if isinstance(item, Container) and item.kind == "tuple" and item.exact]
    if len(possible) > 1 and len(tuples) == len(possible) and len({len(item.items) for item in tuples}) == 1:
        columns = zip(*([part for _, part in item.items] for item in tuples), strict=True)
        return sequence("tuple", map(either, columns))
    return either(possible)


def unpacked(m: Machine, value: Value, index: int) -> Value:
    """One target's share of `a, b = value`."""

    def part(one: Value) -> Value:
        if isinstance(one, Unknown):
            return m.hooks.item(m, one, Const(index), MISSING)
        return _item(m, as_sequence(m, one), Const(index))

    return m.each(value, part)


def spread(m: Machine, value: Value, arguments: Arguments) -> None:
    items = as_sequence(m, value)
    known = _known_items(m, items)
    if known is not None and arguments.rest is None:
        arguments.positional += known
    else:
        arguments.rest = element(m, items)


def spread_keywords(m: Machine, value: Value, arguments: Arguments) -> None:
    merged = new(m, "dict")
    update(m, merged, value)
    arguments.more_keywords |= not merged.exact
    for key in merged.entries.values:
        if isinstance(key, str) and key != ANY_KEY and (entry := m.read(merged.entries, key)) is not MISSING:
            arguments.keywords[key] = entry


def length(m: Machine, container: Container) -> Value:
    if container.kind != "tuple" and m.outlives_a_loop(container):
        container.measured = True
        return Unknown()
    known = _known_items(m, as_sequence(m, container))
    return Unknown() if known is None else Const(len(known))


def _known_items(m: Machine, container: Container) -> list[Value] | None:
    possible = [(when, item) for when, item in container.items if when & m.path]
    if container.exact and all(m.path.implies(when) for when, _ in possible):
        return [narrow(item, m.path) for _, item in possible]
    return None


def _item(m: Machine, container: Container, key: Value) -> Value:
    if container.kind == "dict":
        value = lookup(m, container, key, MISSING)
        return _filled(m, container, key, value) if may_be_missing(value) else value
    known = _known_items(m, container)
    if isinstance(key, Slice):
        ends = (key.lower, key.upper)
        bounds = [end.value for end in ends if isinstance(end, Const) and isinstance(end.value, int | None)]
        if known is not None and len(bounds) == 2 and key.step == NONE:
            return sequence("list", known[bounds[0] : bounds[1]])
        return sequence("list", [element(m, container)], exact=False)
    if known is not None and isinstance(key, Const) and isinstance(key.value, int):
        return known[key.value] if -len(known) <= key.value < len(known) else Unknown()
    return element(m, container)


def _filled(m: Machine, mapping: Container, key: Value, value: Value) -> Value:
    if mapping.factory is None:
        return choose((when, option) for when, option in options(value) if option is not MISSING)
    made = calls.call(m, mapping.factory, Arguments())
    value = or_else(value, made)
    if isinstance(made, (Container, Instance)):
        m.backdate(made, mapping)
        mapping.entries.values[_hashable(key)] = value
        mapping.exact &= _hashable(key) != ANY_KEY
    return value


def _entry_for_unknown_key(m: Machine, mapping: Container, key: Value, default: Value) -> Value:
    entries = {
        name: value for name in mapping.entries.values if (value := m.read(mapping.entries, name)) is not MISSING
    }
    if not entries:
        return default if mapping.exact else Unknown()
    rows = {name: value for name, value in entries.items() if isinstance(name, (str, int)) and name != ANY_KEY}
    if completed_names.is_chosen(key) and len(rows) == len(entries):
        picks = [
            (when, rows[name] if default is MISSING else or_else(rows[name], default))
            for name, when in completed_names.rows_picked(m, key, rows).items()
        ]
        if default is MISSING and mapping.exact and len(picks) == len(rows):
            return choose(picks)
        otherwise = ~any_of(when for when, _ in picks)
        left = [row for row in rows.values() if all(row is not picked for _, picked in picks)]
        return choose([*picks, (otherwise, completed_names.left_out(m, mapping.holder, left, otherwise))])
    return either(option for value in entries.values() for _, option in options(value) if option is not MISSING)


def _store(m: Machine, container: Container, key: Value, value: Value) -> None:
    name = _hashable(key) if container.kind == "dict" else ANY_KEY
    _adopt(container, value)
    if isinstance(key, Slice):
        clear(m, container)
        extend(m, container, value)
    elif name != ANY_KEY:
        m.write(container.entries, name, value)
    else:
        container.exact = False
        if container.kind == "dict":
            value = m.hooks.add_item(m, container, key, value)
        old = [option for _, option in options(m.read(container.entries, name)) if option is not MISSING]
        if container.kind != "dict" or isinstance(value, Container):
            for _, replaced in options(either([*old, *(item for _, item in container.items)])):
                if isinstance(replaced, Container) and replaced is not value:
                    m.note_emptied(replaced)
        m.write(container.entries, name, value, joined=either([*old, value]))


def _adopt(parent: Container, value: Value) -> None:
    if isinstance(value, Container) and value.parent is None and value.age > parent.age:
        value.parent = parent


def _hashable(key: Value) -> Hashable:
    return key.value if isinstance(key, Const) else key if isinstance(key, (External, Class)) else ANY_KEY
