"""Loops. A short known sequence is unrolled; any other loop runs once, and again if its first pass changed state."""

from collections.abc import Callable, Hashable

from auditor.analysis.domain.choices import choose
from auditor.analysis.domain.conditions import ALWAYS, NEVER, work_done
from auditor.analysis.domain.graphs import unknowns_in
from auditor.analysis.domain.values import MISSING, NONE, Const, Container, Slots, Unknown, Value, options
from auditor.analysis.interpreter.python import assignments, containers, expressions, statements
from auditor.analysis.interpreter.python.machine import Change, Loop, LoopExits, Machine
from auditor.analysis.timeline.events.language import Carried
from auditor.sources.python import ir

LONGEST_UNROLLED = 8


class _Repeated(set[int]):
    """The loops that have had a second pass, by the identity of their node."""


def run_for(m: Machine, node: ir.For) -> None:
    def body(item: Value) -> None:
        assignments.assign(m, node.target, item)
        statements.run(m, node.body)

    for_each(m, node, expressions.evaluate(m, node.iterable), body, node.orelse)


def for_each(
    m: Machine, node: ir.Node, iterable: Value, body: Callable[[Value], None], orelse: list[ir.Stmt] | None = None
) -> None:
    items = containers.as_sequence(m, iterable)
    exits = LoopExits()
    m.frame.exits.append(exits)

    def iterate(item: Value) -> Value:
        body(item)
        m.path, exits.continued = m.path | exits.continued, NEVER
        return NONE

    if items.exact and (len(items.items) <= LONGEST_UNROLLED or m.hooks.unrolls(iterable)):
        for when, item in list(items.items):
            with m.assuming(when) as possible:
                if possible:
                    iterate(item)
    else:
        _repeat(m, node, lambda: iterate(containers.element(m, items)), items)
    m.frame.exits.pop()
    statements.run(m, orelse or [])
    m.path |= exits.broke


def run_while(m: Machine, node: ir.While) -> None:
    exits = LoopExits()
    m.frame.exits.append(exits)
    endless = True

    def iterate() -> Value:
        nonlocal endless
        test = expressions.test(m, node.test)
        endless &= isinstance(node.test, ir.Constant)
        with m.hooks.branch(m, node, test):
            # Like a `for`, it is taken to run unless it certainly does not.
            m.only_if(ALWAYS if m.path & test else NEVER, run_body)
        return NONE

    def run_body() -> Value:
        statements.run(m, node.body)
        m.path, exits.continued = m.path | exits.continued, NEVER
        return NONE

    _repeat(m, node, iterate)
    m.frame.exits.pop()
    if endless and not exits.broke and m.frame.returns:
        m.path = NEVER
    statements.run(m, node.orelse)
    m.path |= exits.broke


def run_break(m: Machine) -> None:
    if m.frame.exits:
        m.frame.exits[-1].broke |= m.path
        m.path = NEVER


def run_continue(m: Machine) -> None:
    if m.frame.exits:
        m.frame.exits[-1].continued |= m.path
        m.path = NEVER


def _repeat(m: Machine, node: ir.Node, iterate: Callable[[], Value], items: Container | None = None) -> None:
    with m.inside("loop") as context:
        context.age = work_done()
        if items:
            context.over_batches, context.short = items.of_batches, items.short
        loop = Loop(context)
        # Repeating every loop inside a repeated one would double the cost at each level.
        seen_twice = id(node) in m.state(_Repeated) and any(outer.repeating for outer in m.loops)
        m.loops.append(loop)
        try:
            with m.hooks.first_pass(m, loop):
                iterate()
                were_numbers = [place for place, change in loop.changes.items() if _may_be_number(change.before)]
                changed = _widen(m, loop)
            if changed and m.path and not loop.runs_once and not seen_twice:
                m.state(_Repeated).add(id(node))
                loop.repeating, loop.changes = True, {}
                iterate()
                for (slots, key), change in loop.changes.items():
                    _note_carried(m, loop, slots, key, change)
            for slots, key in were_numbers:
                for _, one in unknowns_in(slots.values.get(key, MISSING), depth=0):
                    one.replaces_a_number = True
        finally:
            m.loops.pop()


def _may_be_number(value: Value) -> bool:
    return any(
        _is_number(one) or (isinstance(one, Unknown) and (one.may_be_number or one.replaces_a_number))
        for _, one in options(value)
    )


def _widen(m: Machine, loop: Loop) -> bool:
    """Forgets the numbers that the pass changed. Says whether a second pass would start from another state."""
    changed = False
    for (slots, key), change in loop.changes.items():
        now = slots.values[key]
        if now == change.before or (change.before is MISSING and slots is m.frame.scope.slots):
            continue
        changed = True
        before = [option for _, option in options(change.before)]
        if any(_is_number(option) for option in before):
            raised = {one: Unknown(str(key)) for _, one in options(now) if _is_number(one) and one not in before}
            loop.counters += raised.values()
            slots.values[key] = choose((when, raised.get(option, option)) for when, option in options(now))
    return changed


def _is_number(value: Value) -> bool:
    return isinstance(value, Const) and isinstance(value.value, (int, float)) and not isinstance(value.value, bool)


def _note_carried(m: Machine, loop: Loop, slots: Slots, key: Hashable, change: Change) -> None:
    if any(node.sources for _, node in unknowns_in(change.before, depth=1)):
        holder = slots.whole or f"{slots.prefix}{key}"
        m.emit(Carried(m.now(), loop.context, holder, change.before, slots.values[key], change.writes))
