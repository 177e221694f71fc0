"""Fills in the language's hooks from `tracking` and `libraries`. `python/hooks.py` says when each is asked."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition
from auditor.analysis.domain.values import (
    FALSE,
    Arguments,
    Choice,
    Class,
    Const,
    Container,
    Device,
    External,
    Function,
    Instance,
    Method,
    Module,
    Rank,
    Unknown,
    Value,
    options,
)
from auditor.analysis.interpreter.libraries import config_objects, inputs, outside_calls, path_methods
from auditor.analysis.interpreter.libraries.configs import configured
from auditor.analysis.interpreter.python import attributes, calls, containers, modules
from auditor.analysis.interpreter.python.hooks import Test, Watcher
from auditor.analysis.interpreter.python.machine import Loop, Machine
from auditor.analysis.interpreter.tracking import (
    decisions,
    device_maps,
    growing,
    loaders,
    models,
    placing,
    rank_arithmetic,
    rank_comparisons,
    rank_dependence,
    rank_picks,
    rank_trails,
    samples,
    tensor_syntax,
    tensors,
    unknowns,
    watching,
)
from auditor.analysis.interpreter.tracking.state import JobState, ProcessState, ThreadState
from auditor.analysis.timeline.events.base import Moment
from auditor.analysis.timeline.events.data import MainTested
from auditor.frameworks.libraries import FRAMEWORK_OF
from auditor.sources.python import ir

_COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">=", "is", "is not", "in", "not in"})
_MAIN = Const("__main__")
_ARGUMENTS = External("sys.argv")

watchers: dict[type, Watcher] = {
    Rank: rank_trails.extend,
    Choice: rank_trails.extend,
    Container: config_objects.note_literal,
}
free_input = inputs.free_input
changed_in_place = tensors.share_change
opened_test = rank_comparisons.note_opened
compared = rank_comparisons.compared
unrolls = configured.is_walked_whole


def moment(m: Machine, guard: Condition) -> Moment:
    selected = m.state(ThreadState).selected | m.state(ProcessState).isolated
    return Moment(len(m.events), m.site, m.context, guard, selected)


def mode(m: Machine) -> bool:
    """Training and evaluation often share a function."""
    return bool(m.state(ThreadState).grad & m.path)


def call(m: Machine, callee: Value, arguments: Arguments) -> Value:
    match callee:
        case External():
            return outside_calls.call(m, callee, arguments)
        case Unknown():
            read = path_methods.call(callee.owner, callee.name, arguments)
            return read or unknowns.call(m, callee, arguments)
        case Method(name="__enter__"):
            placing.enter(m, callee.receiver)
            return callee.receiver
        case Method():
            device_maps.note_default(m, callee, arguments)
            result = path_methods.call(callee.receiver, callee.name, arguments)
        case Class():
            result = config_objects.wrapped(m, callee, arguments)
        case Instance() if attributes.defined(m, callee, "forward"):
            return models.run(m, callee, arguments)
        case _:
            result = outside_calls.declared_for(m, callee)
    first_event = len(m.events)
    result = result or calls.run(m, callee, arguments) or tensors.opaque_result(m, arguments)
    if isinstance(callee, Function) and callee.definition.is_generator:
        loaders.note_generated(result, m.events[first_event:])
    return result


def call_as_written(m: Machine, node: ir.Call, callee: Value, arguments: Arguments) -> Value:
    if not m.frame.scope.module.shown:
        return calls.call(m, callee, arguments)
    if arguments.keywords and any(argument.star == "**" for argument in node.arguments):
        m.site = configured.site_with(m.site, arguments)
    result = watching.call(m, node, callee, arguments)
    tensor_syntax.rebind_receiver(m, node, arguments, result)
    return result


def decorate(m: Machine, node: ir.Expr, decorator: Value, value: Value) -> Value | None:
    return unknowns.under_decorator(m, node, decorator, value) if outside_calls.is_opaque(m, decorator) else None


def import_module(m: Machine, module: Module | External) -> None:
    if isinstance(module, External):
        if module.name in FRAMEWORK_OF:
            m.state(JobState).frameworks.add(FRAMEWORK_OF[module.name])
            placing.import_library(m, module.name)
    elif m.library:
        # When library code imports a file, and in what state, is not known.
        with m.aside(ThreadState):
            m.state(ThreadState).selected = ALWAYS
            modules.run_module(m, module)
    else:
        modules.run_module(m, module)


def attribute(m: Machine, owner: Value, name: str) -> Value | None:
    match owner:
        case Unknown():
            return unknowns.member(m, owner, name)
        case Instance():
            computed = None if models.is_model_method(name) else attributes.computed(m, owner, name)
            return computed or unknowns.member(m, owner, name)
        case configured.Configured():
            return configured.attribute(m, owner, name)
    return tensor_syntax.attribute(owner, name)


def set_attribute(m: Machine, owner: Value, name: str, value: Value) -> Value | None:
    if name in decisions.STOP_FLAGS:
        decisions.note_stop_flag(m, owner, name, value)
    if isinstance(owner, configured.Configured):
        m.write(owner.entries, name, value)
        return None
    return tensor_syntax.set_attribute(m, owner, name, value)


def item(m: Machine, whole: Value, key: Value, default: Value) -> Value:
    if isinstance(whole, Container):
        given = containers.unseen_entry(m, whole, key)
        return device_maps.or_default(key.value, given, default) if isinstance(key, Const) else given
    if isinstance(whole, (Unknown, Instance)) and isinstance(key, Const):
        return unknowns.member(m, whole, key.value)
    return tensors.part(whole)


def item_as_written(m: Machine, whole: Value, key: Value) -> Value:
    for _, one in options(whole):
        samples.note_item(m, one, key)
    return rank_picks.item(m, whole, key, containers.get_item(m, whole, key))


def add_item(m: Machine, container: Container, key: Value | None, value: Value) -> Value:
    if key is None:
        return growing.note_appended(m, container, value)
    growing.note_new_key(m, container, value)
    device_maps.note_copied(m, container, value)
    return value


def operator(m: Machine, left: Value, symbol: str, right: Value) -> Value | None:
    if symbol == "+" and growing.extends_itself(m, left):
        return m.each(left, lambda one: _extended(m, one, right))
    if symbol == "~":
        return rank_dependence.note(m, Unknown(), (right,))
    if symbol in _COMPARISONS:
        if left == right == _MAIN:
            m.emit(MainTested(m.now()))
        return tensor_syntax.compare(m, left, symbol, right)
    return tensor_syntax.operator(m, left, symbol, right)


def _extended(m: Machine, items: Value, more: Value) -> Value:
    if not isinstance(items, Container):
        return tensors.derive(m, [items, more])
    containers.extend(m, items, more)
    return items


def derive(m: Machine, left: Value, symbol: str, right: Value) -> Value:
    if symbol in _COMPARISONS:
        are_apart = isinstance(left, Device) and isinstance(right, Device) and left.kind != right.kind
        return FALSE if are_apart and symbol == "==" else rank_comparisons.comparison(m, left, symbol, right)
    is_single = not isinstance(left, Choice) and not isinstance(right, Choice)
    return (is_single and rank_arithmetic.binary(m, left, symbol, right)) or tensors.derive(m, [left, right])


def test(m: Machine, value: Value, test: Test) -> Condition | None:
    if test == ("==", None) and tensor_syntax.is_an_object(value):
        return NEVER
    if test[0] == "contains" and isinstance(test[1], str) and value == _ARGUMENTS:
        return inputs.on_the_command_line(m, test[1])
    return rank_comparisons.passes(m, value, test)


def branch(m: Machine, node: ir.Stmt, test: Condition) -> AbstractContextManager[None]:
    match node:
        case ir.If():
            return decisions.deciding(m, node, test)
        case ir.Try():
            return decisions.trying(m, node)
        case ir.While():
            decisions.looping_while(m, node, test)
    return nullcontext()


def iterate(m: Machine, iterable: Value, item: Value | None) -> Container:
    is_loader = unknowns.is_loader(iterable)
    if item is None and is_loader:
        return loaders.unknown_batches()
    return Container("list", [(ALWAYS, item or tensors.part(iterable))], exact=False, of_batches=is_loader)


@contextmanager
def first_pass(m: Machine, loop: Loop) -> Iterator[None]:
    # A loop over a model's layers is one step of the job, not many.
    loop.runs_once = loop.context.nearest("forward") is not None
    yield
    loop.context.short |= not m.path  # it is left in its first pass
    for counter in loop.counters:
        rank_dependence.note(m, counter, ())
    rank_dependence.note_one_sided_state(m, loop)
