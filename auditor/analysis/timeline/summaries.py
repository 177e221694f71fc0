"""What the project's functions may do, by themselves or through others, found without running them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice

from msgspec import Struct

from auditor.analysis.domain.values import (
    MISSING,
    Bound,
    Choice,
    Class,
    Container,
    Decorated,
    External,
    Function,
    Instance,
    Module,
    Scope,
    Value,
    options,
)
from auditor.frameworks import effects as table
from auditor.model.job import Effect
from auditor.sources.python import ir
from auditor.sources.python.references import Dotted, Outline, outline

_RUN_BY_A_CALL = ("__call__", "forward")
_CONSTRUCTORS = ("__init__", "__post_init__", "__enter__", "__exit__")
# Where nothing is known of a receiver, these are far more often a builtin's.
_BUILTIN_METHODS = frozenset(name for kind in (dict, list, set, str) for name in dir(kind))


class Summary(Struct):
    """Of one function, without its callees."""

    outline: Outline
    effects: set[Effect] = set()
    callees: list[Function] = []


class Summaries:
    """A stub's functions are summarised like the project's, which is how library calls get their effects."""

    def __init__(
        self, functions: dict[int, Function], describe: Callable[[Value], Value], outlines: dict[int, Outline]
    ) -> None:
        """`functions` are the project's, and may still grow. `describe` finds stubs. Jobs share the `outlines`."""
        self.functions, self._describe, self._outlines = functions, describe, outlines
        self._summaries: dict[Function, Summary] = {}
        self._cleared: defaultdict[Hashable, set[Function]] = defaultdict(set)
        self._by_name: defaultdict[str, list[Function]] = defaultdict(list)
        self._indexed = 0

    def may(self, functions: Iterable[Function], effect: Effect) -> bool:
        return self.reach(functions, effect, lambda _, summary: effect in summary.effects)

    def reach(
        self, functions: Iterable[Function], question: Hashable, test: Callable[[Function, Summary], bool]
    ) -> bool:
        """Whether one of them, or of all that they may call, passes the test. `question` identifies the test."""
        cleared, pending, seen = self._cleared[question], list(functions), set()
        while pending:
            if (function := pending.pop()) not in seen and function not in cleared:
                seen.add(function)
                summary = self._summary(function)
                if test(function, summary):
                    return True
                pending += summary.callees
        cleared |= seen
        return False

    def named(self, name: str) -> list[Function]:
        """The methods and the modules' functions of this name, and what builds a class of this name."""
        newest_first = islice(reversed(self.functions.values()), len(self.functions) - self._indexed)
        for function in reversed(list(newest_first)):
            owner, own = function.scope.defines, function.definition.name
            if owner or not function.scope.definition:
                self._by_name[owner.name if owner and own in _CONSTRUCTORS else own].append(function)
        self._indexed = len(self.functions)
        return self._by_name.get(name, [])

    def _summary(self, function: Function) -> Summary:
        if function not in self._summaries:
            text = self._outline(function.definition)
            summary = self._summaries[function] = Summary(text)
            summary.effects.update(table.OF_VARIABLES[name] for name in text.strings & table.OF_VARIABLES.keys())
            if text.emptied:
                summary.effects.add("empties")
            if any(len(call) > 1 and call[-1] in table.RELEASING_METHODS for call in text.bare_calls):
                summary.effects.add("releases")
            for name in text.calls:
                self._add_call(summary, function, name)
            # A function that is only mentioned may be passed on, or be a property.
            for name in text.references - text.calls:
                value = _resolve(function, text, name)
                summary.callees += [value] if isinstance(value, Function) else self._own_methods(function, name)
        return self._summaries[function]

    def _outline(self, definition: ir.FunctionDef) -> Outline:
        if id(definition) not in self._outlines:
            self._outlines[id(definition)] = outline(definition)
        return self._outlines[id(definition)]

    def _add_call(self, summary: Summary, caller: Function, name: Dotted) -> None:
        if own := self._own_methods(caller, name):
            summary.callees += own
            return
        for _, callee in options(_resolve(caller, summary.outline, name)):
            known = run_by_calling(self._describe(callee))
            summary.callees += known
            is_method = not (known or isinstance(callee, External | Class)) and len(name) > 1
            effect = table.of_function(callee.name) if isinstance(callee, External) else None
            if effect := table.of_method(name[-1]) if is_method else effect:
                summary.effects.add(effect)
            # What a function imports for itself may be the project's own.
            is_open = (is_method and name[0] != "super") or summary.outline.variables.get(name[0])
            if is_open and caller.scope.module.shown and name[-1] not in _BUILTIN_METHODS:
                summary.callees += self.named(name[-1])

    def _own_methods(self, caller: Function, name: Dotted) -> list[Function]:
        """For `self.name` and `super().name`."""
        cls, parameters = caller.scope.defines, caller.definition.parameters
        if not (cls and parameters and len(name) == 2 and name[0] in (parameters[0].name, "super")):
            return []
        if name[0] == "super":
            return _methods(cls.ancestors, [name[1]])
        overrides = [one for one in self.named(name[1]) if one.scope.defines and cls in one.scope.defines.ancestors]
        return _methods(cls.lineage, [name[1]]) + overrides


def run_by_calling(value: Value) -> list[Function]:
    match value:
        case Function():
            return [value]
        case Bound() | Decorated():
            return run_by_calling(value.function)
        case Class():
            return _methods(value.lineage, _CONSTRUCTORS)
        case Instance():
            return _methods(value.cls.lineage, _RUN_BY_A_CALL)
        case Choice() | Container():
            return [function for one in within(value) for function in run_by_calling(one)]
    return []


def within(value: Value, depth: int = 3) -> Iterator[Value]:
    """What the options of a value are, with containers unpacked."""
    for _, option in options(value):
        if not isinstance(option, Container):
            yield option
        elif depth:
            for item in option.contents():
                yield from within(item, depth - 1)


def _methods(lineage: list[Class], names: Iterable[str]) -> list[Function]:
    """As each is looked up."""
    found = (next((cls.slots.values[name] for cls in lineage if name in cls.slots.values), MISSING) for name in names)
    return [function for one in found if not isinstance(one, Class | Instance) for function in run_by_calling(one)]


def _resolve(function: Function, text: Outline, name: Dotted) -> Value:
    """What a dotted name stands for, if that does not depend on the call."""
    root, *rest = name
    value: Value
    if root in text.variables:
        value = External(text.variables[root]) if text.variables[root] else MISSING
    else:
        value = _variable(function.scope, root)
    for part in rest:
        value = _member(value, part)
    return value


def _variable(scope: Scope, name: str) -> Value:
    if name in scope.slots.values and not scope.is_class:
        return scope.slots.values[name]
    return _variable(scope.parent, name) if scope.parent else _member(scope.module, name)


def _member(owner: Value, name: str) -> Value:
    match owner:
        case External():
            return External(f"{owner.name}.{name}")
        case Choice():
            return Choice(tuple((when, one) for when, each in owner.options for _, one in options(_member(each, name))))
        case Module():
            places = [owner.slots, *(one.slots for one in owner.star_imports if isinstance(one, Module))]
        case Class():
            places = [cls.slots for cls in owner.lineage]
        case Instance():
            places = [owner.slots, *(cls.slots for cls in owner.cls.lineage)]
        case _:
            places = []
    return next((place.values[name] for place in places if name in place.values), MISSING)
