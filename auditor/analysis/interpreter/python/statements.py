"""Runs statements."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from auditor.analysis.domain.conditions import (
    ALWAYS,
    NEVER,
    Condition,
    any_of,
    new_condition,
    unlikely_condition,
    work_done,
)
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import NONE, Arguments, Instance, Method, PendingContext, Unknown, Value, options
from auditor.analysis.interpreter.python import (
    assignments,
    attributes,
    calls,
    classes,
    expressions,
    lazy_packages,
    loops,
    modules,
)
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import compare
from auditor.sources.python import ir
from auditor.sources.python.walking import is_main_guard, tests_a_limit

LONGEST_PATH = 12


def run_outermost(m: Machine, body: list[ir.Stmt]) -> None:
    """The body of a module or function."""
    for statement in body:
        m.frame.floor = m.path
        run(m, (statement,))


def run(m: Machine, body: Sequence[ir.Stmt]) -> None:
    shown = m.frame.scope.module.shown
    for statement in body:
        if m.path is NEVER:
            return
        m.statements += 1
        work_done()  # a statement costs one tick
        if not m.statements % 16:
            m.check_budget()
        if shown:
            m.site = Site(shown, statement)
        _HANDLERS[type(statement)](m, statement)


def end_path(m: Machine) -> None:
    """A `raise` or an exit. Where it is not worth remembering, the code is taken to go on.

    One that seems certain is more likely the scan's blindness, and would hide all that follows.
    """
    if m.path is not m.frame.floor and is_worth_remembering(m.path.given(m.frame.floor), m.frame.floor):
        m.path = NEVER
    else:
        m.frame.ignored_raise = True


def is_worth_remembering(test: Condition, path: Condition) -> bool:
    """Every check that a script passes would otherwise lengthen the path for good, and slow each later step."""
    return test.is_about_the_scenario or not (test.is_opaque or test.exceeds(4) or path.exceeds(LONGEST_PATH))


def branch(
    m: Machine, test: Condition, then: Callable[[], object], otherwise: Callable[[], object], at_a_limit: bool = False
) -> None:
    entry = m.path
    taken, skipped = entry & test, entry & ~test
    after = NEVER
    with m.inside("branch") if taken and skipped and test.is_opaque else nullcontext() as undecided:
        if at_a_limit and undecided:
            undecided.tests_a_limit = True
        for start, action in ((taken, then), (skipped, otherwise)):
            if start:
                m.path = start
                action()
                after |= m.path
    m.path = after


def _if(m: Machine, node: ir.If) -> None:
    if lazy_packages.declare(m, node):
        return
    test = expressions.test(m, node.test)
    is_guard = m.frame.scope.module is m.main and not m.frame.scope.definition and is_main_guard(node)
    with m.inside("main") if is_guard else m.hooks.branch(m, node, test):
        at_a_limit = test.is_opaque and tests_a_limit(node.test)
        branch(m, test, lambda: run(m, node.body), lambda: run(m, node.orelse), at_a_limit)


def _match(m: Machine, node: ir.Match) -> None:
    subject = expressions.evaluate(m, node.subject)

    def try_from(index: int) -> None:
        if index == len(node.cases):
            return
        case = node.cases[index]
        if case.values is not None:
            test = any_of(compare(m, subject, "==", expressions.evaluate(m, value)) for value in case.values)
        else:
            test = ALWAYS if case.irrefutable else new_condition()
        for name in case.captures:
            assignments.bind(m, name, subject if case.irrefutable else Unknown(name))
        if case.guard:
            test &= expressions.test(m, case.guard)
        branch(m, test, lambda: run(m, case.body), lambda: try_from(index + 1))

    try_from(0)


def _assert(m: Machine, node: ir.Assert) -> None:
    test = expressions.test(m, node.test)
    if is_worth_remembering(test, m.path):
        m.path = (m.path & test) or m.path


def _raise(m: Machine, node: ir.Raise) -> None:
    end_path(m)


def _return(m: Machine, node: ir.Return) -> None:
    value = expressions.evaluate(m, node.value) if node.value else NONE
    m.frame.returns.append((m.path, value))
    m.path = NEVER


def _try(m: Machine, node: ir.Try) -> None:
    with m.hooks.branch(m, node, ALWAYS):
        _run_try(m, node)


def _run_try(m: Machine, node: ir.Try) -> None:
    """The body either runs whole or fails before its first effect."""
    entry = m.path
    handlers = [handler for handler in node.handlers if not (handler.body and isinstance(handler.body[-1], ir.Raise))]
    optional_import = any(isinstance(statement, (ir.Import, ir.ImportFrom)) for statement in node.body)
    fails = NEVER if not handlers else new_condition() if optional_import else unlikely_condition()
    m.path, caught = entry & ~fails, entry & fails
    run(m, node.body)
    run(m, node.orelse)
    after = m.path
    for handler in handlers:
        m.path = caught if handler is handlers[-1] else caught & new_condition()
        caught &= ~m.path
        if handler.name and m.path:
            assignments.bind(m, handler.name, Unknown(handler.name))
        with m.inside("branch"):
            run(m, handler.body)
        after |= m.path
    if node.final:
        m.path = entry
        run(m, node.final)
        after &= m.path
    m.path = after


def _with(m: Machine, node: ir.With) -> None:
    manager = expressions.evaluate(m, node.manager)

    def body(entered: Value) -> None:
        if node.target:
            assignments.assign(m, node.target, entered)
        run(m, node.body)

    if any(isinstance(option, PendingContext) for _, option in options(manager)):
        m.each(manager, lambda option: _enter(m, option, body))
    else:
        _enter(m, manager, body)


def _enter(m: Machine, manager: Value, body: Callable[[Value], None]) -> Value:
    if isinstance(manager, PendingContext):
        calls.run_as_context(m, manager, body)
        return NONE

    def send(name: str) -> Value:
        def to(one: Value) -> Value:
            method = attributes.get(m, one, name) if isinstance(one, Instance) else Method(one, name)
            return calls.call(m, method, Arguments())

        return m.each(manager, to)

    site = m.site
    entered = send("__enter__")
    entry = m.path
    body(entered)
    after, m.path, m.site = m.path, entry, site
    send("__exit__")
    m.path = after
    return NONE


def _import_from(m: Machine, node: ir.ImportFrom) -> None:
    if not lazy_packages.defer(m, node):
        modules.run_import_from(m, node)


def _define_function(m: Machine, node: ir.FunctionDef) -> None:
    function = calls.decorate(m, calls.define(m, node), node.decorators)
    assignments.bind(m, node.name, function)


_HANDLERS: dict[type, Callable[[Machine, Any], object]] = {
    ir.Evaluate: lambda m, node: expressions.evaluate(m, node.value),
    ir.Assign: lambda m, node: assignments.run_assign(m, node),
    ir.AnnotatedAssign: lambda m, node: assignments.run_annotated(m, node),
    ir.AugmentedAssign: lambda m, node: assignments.run_augmented(m, node),
    ir.Delete: lambda m, node: assignments.run_delete(m, node),
    ir.Return: _return,
    ir.Raise: _raise,
    ir.Assert: _assert,
    ir.Break: lambda m, node: loops.run_break(m),
    ir.Continue: lambda m, node: loops.run_continue(m),
    ir.If: _if,
    ir.For: lambda m, node: loops.run_for(m, node),
    ir.While: lambda m, node: loops.run_while(m, node),
    ir.With: _with,
    ir.Try: _try,
    ir.Match: _match,
    ir.Import: lambda m, node: modules.run_import(m, node),
    ir.ImportFrom: _import_from,
    ir.FunctionDef: _define_function,
    ir.ClassDef: lambda m, node: classes.define(m, node),
}
