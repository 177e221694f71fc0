"""Runs the code of a file that no job reaches, from its own functions and with unknown arguments."""

from collections.abc import Callable, Iterator
from functools import partial

from auditor.analysis.domain.conditions import ALWAYS, LAUNCHED, NEVER
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import Arguments, Bound, Class, Function, Instance, Value
from auditor.analysis.interpreter.python import attributes, calls, classes, modules
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking import placing
from auditor.analysis.interpreter.tracking.state import ProcessState, ThreadState
from auditor.analysis.jobs import repetition
from auditor.analysis.timeline.events.ranks import MultiProcess
from auditor.frameworks.ranks import DISTRIBUTED_NAMES
from auditor.sources.python import ir
from auditor.sources.python.walking import walk

IsReached = Callable[[ir.FunctionDef], bool]


def import_alone(m: Machine) -> None:
    lowered = m.store.load(m.main.path)
    mentions = [
        node
        for node in walk(lowered.body if isinstance(lowered, ir.Module) else [])
        if isinstance(node, (ir.Name, ir.Attribute)) and node.name in DISTRIBUTED_NAMES
    ]
    if mentions:
        first = min(mentions, key=lambda node: node.span)
        moment = m.now(LAUNCHED)._replace(site=Site(m.main.shown, first))
        m.emit(MultiProcess(moment, "this file is written for several ranks", "weak", "torchrun"))
    with m.inside("import", m.main.name):
        modules.run_module(m, m.main)


def roots(m: Machine, is_reached: IsReached) -> Iterator[Callable[[], None]]:
    """An action for each class and function that is still unreached when its turn comes. Public ones come first."""

    def is_left(function: Function) -> bool:
        return id(function.definition) not in m.profiles and not is_reached(function.definition)

    own = [function for function in m.functions.values() if function.scope.module is m.main]
    instances: dict[Class, Instance] = {}
    for function in sorted(own, key=lambda function: function.definition.name.startswith("_")):
        cls = function.scope.defines
        if cls and cls not in instances and is_left(function):
            yield partial(_afresh, m, function, partial(_build, m, cls, instances))
        if is_left(function) and function.scope.definition is None:
            yield partial(_afresh, m, function, partial(_call, m, function, instances.get(cls) if cls else None))


def _afresh(m: Machine, function: Function, action: Callable[[], object]) -> None:
    m.path = m.state(ThreadState).selected = m.state(ThreadState).grad = ALWAYS
    m.state(ProcessState).isolated = m.state(ProcessState).maybe_in_group = NEVER
    m.state(ProcessState).in_group, m.loops, m.depth = LAUNCHED, [], 0
    m.site = Site(m.main.shown, function.definition)
    action()


def _build(m: Machine, cls: Class, instances: dict[Class, Instance]) -> None:
    instance = classes.instantiate(m, cls, Arguments(more_keywords=True))
    assert isinstance(instance, Instance)
    instances[cls] = instance
    # A framework's base class knows the order in which its hooks are called.
    if lifecycle := attributes.defined(m, instance, "_run_without_a_job"):
        m.path = ALWAYS
        calls.call(m, lifecycle, Arguments())


def _call(m: Machine, function: Function, instance: Instance | None) -> None:
    parameters = function.definition.parameters
    # A decorator such as `no_grad` has put a wrapper in its place.
    bound = function.scope.slots.values.get(function.definition.name)
    callee: Value = bound if function.definition.decorators and isinstance(bound, Function) else function
    if instance and parameters and parameters[0].name == "self":
        callee = Bound(callee, instance)

    def call() -> Value:
        return calls.call(m, callee, Arguments(more_keywords=True))

    if instance:
        repetition.call_method(m, function, instance, call)
    else:
        placing.return_to_unknown_caller(m, call())
