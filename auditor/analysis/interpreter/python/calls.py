"""Calls. The project's functions and the frameworks' stubs are run in place."""

from collections.abc import Callable
from contextlib import nullcontext

from auditor.analysis.domain.choices import choose, may_be_missing, narrow, or_else
from auditor.analysis.domain.conditions import ALWAYS, NEVER, any_of, work_done
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Bound,
    Choice,
    Class,
    Container,
    Decorated,
    Function,
    Instance,
    Method,
    PendingContext,
    Scope,
    Slots,
    Unknown,
    Value,
    options,
)
from auditor.analysis.interpreter.python import (
    attributes,
    classes,
    containers,
    expressions,
    methods,
    statements,
)
from auditor.analysis.interpreter.python.machine import STATEMENT_BUDGET, Frame, Machine, Profile
from auditor.analysis.timeline.events.language import GaveUp
from auditor.sources.python import ir

DEEPEST_CALLS = 120
# A costly function is not entered again once several calls in a row have shown nothing new.
MOST_IDLE_CALLS = 6
QUIET_WORK = 15_000
CHEAP_WORK = 100


def call(m: Machine, callee: Value, arguments: Arguments) -> Value:
    match callee:
        case Bound():
            return call(m, callee.function, arguments.prepend(callee.receiver))
        case Choice():
            return m.each(callee, lambda one: call(m, one, arguments))
        case Instance() if method := attributes.defined(m, callee, "__call__"):
            return call(m, method, arguments)
    return m.hooks.call(m, callee, arguments)


def run(m: Machine, callee: Value, arguments: Arguments) -> Value | None:
    """None if there is no code to follow, or it is not followed."""
    match callee:
        case Function():
            return _enter(m, callee, arguments)
        case Method():
            return methods.call_method(m, callee.receiver, callee.name, arguments)
        case Class():
            return classes.instantiate(m, callee, arguments)
        case Decorated("contextmanager"):
            return PendingContext(callee.function, arguments)
        case Decorated():
            return call(m, callee.function, arguments)
        case Instance() if callee.cls.open:
            m.give_up("lost", callee.cls.name, arguments=(callee, *arguments.values()))
    return None


def define(m: Machine, node: ir.FunctionDef) -> Function:
    defaults = {}
    for parameter in node.parameters:
        if parameter.default:
            with m.inside("default", node.name) if isinstance(parameter.default, ir.Call) else nullcontext():
                defaults[parameter.name] = expressions.evaluate(m, parameter.default)
    function = Function(node, m.frame.scope, defaults)
    if m.frame.scope.module.shown:
        m.functions.setdefault(id(node), function)
    return function


def decorate(m: Machine, value: Value, decorators: list[ir.Expr]) -> Value:
    """A decorator that the scan cannot follow is taken to keep what it decorates."""
    for expression in reversed(decorators):
        if isinstance(expression, ir.Attribute) and expression.name in ("setter", "deleter"):
            return expressions.evaluate(m, expression.value)
        decorator = expressions.evaluate(m, expression)
        if m.frame.scope.module.shown:
            m.site = Site(m.frame.scope.module.shown, expression)
        if known := m.hooks.decorate(m, expression, decorator, value):
            value = known
            continue
        decorated = call(m, decorator, Arguments([value]))
        kept = value
        value = choose(
            (when, kept if isinstance(option, Unknown) or option == NONE else option)
            for when, option in options(decorated)
        )
    return value


def _enter(
    m: Machine, function: Function, arguments: Arguments, on_yield: Callable[[Value], None] | None = None
) -> Value | None:
    definition, in_project = function.definition, bool(function.scope.module.shown)
    profile = m.profiles.setdefault(id(definition), Profile())
    if refusal := _refusal(m, function, profile):
        why, limit = refusal
        m.give_up(why, _qualified(function), (function,), arguments.values(), limit=limit)
        return None

    scope = Scope(Slots(m.path), function.scope.module, function.scope, definition)
    _bind_arguments(m, function, arguments, scope.slots)
    frame = Frame(scope, m.path, arguments.positional[0] if arguments.positional else None, m.frame, on_yield=on_yield)
    produced = _collect_yields(m, frame) if definition.is_generator and not on_yield else None

    outer, site, entry, mode = m.frame, m.site, m.path, m.hooks.mode(m) if m.library else None
    began, kinds_before = work_done(), len(m.kinds_of_event)
    m.frame = frame
    m.depth += 1
    profile.active += 1
    try:
        with m.inside("call", _qualified(function)) if in_project else nullcontext():
            statements.run_outermost(m, definition.body)
    finally:
        m.frame, m.site = outer, site
        m.depth -= 1
        profile.active -= 1
    profile.calls += 1
    profile.calls_by_mode[mode] = profile.calls_by_mode.get(mode, 0) + 1
    profile.work += work_done() - began
    profile.idle_calls = 0 if len(m.kinds_of_event) > kinds_before else profile.idle_calls + 1

    frame.returns.append((m.path, Unknown() if frame.ignored_raise else NONE))
    returned = any_of(when for when, _ in frame.returns)
    m.path = returned if returned and statements.is_worth_remembering(returned.given(entry), entry) else entry
    return produced or narrow(choose((when.given(returned), value) for when, value in frame.returns), m.path)


def run_as_context(m: Machine, pending: PendingContext, body: Callable[[Value], None]) -> None:
    """Runs a `@contextmanager` function, with the `with` block in place of its `yield`."""
    frame, context = m.frame, m.context
    entered = left = NEVER

    def on_yield(value: Value) -> None:
        nonlocal entered, left
        inner, entry = (m.frame, m.context, m.site), m.path
        m.frame, m.context = frame, context
        body(value)
        entered, left = entered | entry, left | (entry & ~m.path)
        (m.frame, m.context, m.site), m.path = inner, entry

    if isinstance(pending.function, Function):
        _enter(m, pending.function, pending.arguments, on_yield)
    if not entered:
        body(Unknown())
    m.path &= ~left


def _qualified(function: Function) -> str:
    owner = function.scope.defines
    return f"{owner.name}.{function.definition.name}" if owner else function.definition.name


def _refusal(m: Machine, function: Function, profile: Profile) -> tuple[GaveUp, str] | None:
    """Why it is not entered, and the limit to report."""
    if m.depth >= DEEPEST_CALLS:
        return "budget", f"calls nested more than {DEEPEST_CALLS} deep were not followed"
    if not function.scope.module.shown:
        return ("recursion", "") if profile.active >= 8 else None
    if m.statements > STATEMENT_BUDGET:
        return "budget", f"calls made after the first {STATEMENT_BUDGET:,} statements were not followed"
    # One level of recursion reaches the items of a list. A decorator's wrapper is on the stack once for each function.
    if profile.active >= (4 if function.scope.definition else 2):
        return "recursion", ""
    return None if _is_worth_entering(m, function, profile) else ("costly", "")


def _is_worth_entering(m: Machine, function: Function, profile: Profile) -> bool:
    if m.library and not m.context.nearest("thread"):
        # Every other file is analysed from its own functions too, so a glance at them is enough.
        if function.scope.module is not m.main and m.frame.scope.module is not m.main and m.depth > 2:
            return profile.work <= CHEAP_WORK * profile.calls and len(function.definition.body) <= 3
        return profile.calls_by_mode.get(m.hooks.mode(m), 0) < 2 or profile.work <= CHEAP_WORK * profile.calls
    costly = profile.work > max(QUIET_WORK, CHEAP_WORK * profile.calls)
    return profile.idle_calls < MOST_IDLE_CALLS or not costly


def _collect_yields(m: Machine, frame: Frame) -> Container:
    """A generator runs at once, and what it yields is gathered."""
    produced = containers.new(m, "list")
    enclosing = len(m.loops)

    def on_yield(value: Value) -> None:
        produced.items.append((m.path.given(produced.entries.born), value))
        produced.exact &= len(m.loops) == enclosing
        produced.of_batches |= any(loop.context.over_batches for loop in m.loops[enclosing:])

    frame.on_yield = on_yield
    return produced


def _bind_arguments(m: Machine, function: Function, arguments: Arguments, slots: Slots) -> None:
    """Never fails: what is left over is dropped, and what is not given is a free input."""
    keywords = dict(arguments.keywords)
    position = 0
    for parameter in function.definition.parameters:
        name = parameter.name
        value: Value
        if parameter.kind == "*":
            value = containers.new(m, "tuple")
            value.items = [(ALWAYS, item) for item in arguments.positional[position:]]
            if arguments.rest is not None:
                value.items.append((ALWAYS, arguments.rest))
                value.exact = False
        elif parameter.kind == "**":
            value = containers.new(m, "dict")
            value.entries.values.update(keywords.items())
            value.exact = not arguments.more_keywords
        elif parameter.kind == "positional" and position < len(arguments.positional):
            value = arguments.positional[position]
            position += 1
        else:
            value = keywords.pop(name, MISSING)
            if value is MISSING and parameter.kind == "positional" and name not in function.defaults:
                value = arguments.rest or MISSING
            if may_be_missing(value):
                value = or_else(value, _not_given(m, function, name, arguments))
        if isinstance(value, Unknown) and not value.name:
            value.name = name
        slots.values[name] = value


def _not_given(m: Machine, function: Function, name: str, arguments: Arguments) -> Value:
    default = function.defaults.get(name, MISSING)
    if default is not MISSING and not arguments.more_keywords:
        return default
    if not function.scope.module.shown:
        return Unknown(name)
    return m.hooks.free_input(m, name, name, default)
