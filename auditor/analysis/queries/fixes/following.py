"""Follows a value forwards, through variables, containers, attributes, calls and returns, to each of its uses."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Literal

from auditor.analysis.domain.sites import Site
from auditor.analysis.queries.fixes.callees import Callee, callees_of
from auditor.analysis.queries.fixes.holders import Holder, has_unseen_readers, reads_by_reflection
from auditor.analysis.timeline.timeline import Timeline
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name


class Risk(IntEnum):
    """What a change to the value may do to the worst of its uses."""

    NONE = 0
    # It passes through code that a config or an unknown caller chooses, and comes to no harm afterwards.
    DOUBT = 1
    UNFOLLOWED = 2
    HARM = 3


# The use is the value's `end`; or the value `goes on` in the result; or the method's own object `keeps` it.
Use = Literal["end", "goes on", "keeps"] | Risk
# The calls through which the value got into the present function, outermost first. None is for a result that is
# followed separately.
Callers = tuple[ir.Call | None, ...]

MOST_STEPS = 5_000
DEEPEST_CALLS = 6

_CONTAINER_STORES = ("append", "appendleft", "add", "extend", "insert", "update", "setdefault")
_ENDING_BUILTINS = ("print", "float", "int", "bool", "str", "repr", "format", "len", "range", "isinstance", "hasattr")
_PASSING_BUILTINS = (
    "sum", "min", "max", "abs", "round", "list", "tuple", "dict", "set", "sorted", "reversed", "zip", "enumerate",
    "iter", "next",
)  # fmt: skip
# They take no gradient and keep no tensor, though they may hand one back.
_REPORTING_PACKAGES = (
    "logging", "loguru", "warnings", "json", "csv", "math", "statistics", "numpy", "scipy", "sklearn", "pandas",
    "matplotlib", "tqdm", "rich", "wandb", "mlflow", "comet_ml", "neptune", "clearml", "tensorboardX",
)  # fmt: skip
_REPORTING_METHODS = (
    "debug", "info", "warning", "error", "print", "write", "writerow", "format", "log", "log_dict", "log_metric",
    "log_metrics", "add_scalar", "add_scalars", "add_histogram", "add_image", "add_images", "set_postfix",
    "set_description",
)  # fmt: skip
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "@": "matmul", "|": "or", "<<": "lshift"}
_FRESH = (ir.Constant, ir.Binary, ir.Unary, ir.Compare, ir.Comprehension, ir.FormattedString)


class Follower:
    """A subclass says which uses are harmless for its kind of change. All others count as not followed."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.syntax, self.callees = timeline, timeline.syntax, callees_of(timeline)
        self.risk = Risk.NONE
        self._pending: list[tuple[ir.Node, Callers]] = []
        self._seen: set[tuple[int, ...]] = set()
        self._filled: set[int] = set()

    def attribute(self, node: ir.Attribute) -> Use:
        """Of the value."""
        return Risk.UNFOLLOWED

    def operand(self, node: ir.Binary | ir.Compare | ir.AugmentedAssign) -> Use:
        return Risk.UNFOLLOWED

    def argument(self, argument: ir.Argument, call: ir.Call, callee: Callee) -> Use:
        """Of a call that leaves the project."""
        package, _, name = callee.name.partition(".")
        if callee.kind == "library" and package == "builtins" and not _has_a_key(call):
            return "end" if name in _ENDING_BUILTINS else "goes on" if name in _PASSING_BUILTINS else Risk.UNFOLLOWED
        if callee.kind != "method":
            return "goes on" if callee.kind == "library" and package in _REPORTING_PACKAGES else Risk.UNFOLLOWED
        # A scheduler's `step` takes the number that it watches.
        if callee.name in _REPORTING_METHODS or (callee.package, callee.name) == ("torch", "step"):
            return "end"
        return "keeps" if callee.name in _CONTAINER_STORES else Risk.UNFOLLOWED

    def follow(self, sites: Iterable[Site], callers: Callers = ()) -> Risk:
        """The values of these expressions."""
        for path, node in sites:
            if self.syntax.knows(path, node):
                self._go_on(node, callers)
            else:
                self.note(Risk.UNFOLLOWED)
        while self._pending and self.risk < Risk.HARM:
            self._step(*self._pending.pop())
        return self.risk

    def note(self, risk: Risk) -> None:
        self.risk = max(self.risk, risk)

    def _go_on(self, node: ir.Node, callers: Callers = ()) -> None:
        key = (id(node), *map(id, callers))
        if len(self._seen) > MOST_STEPS or len(callers) > DEEPEST_CALLS:
            self.note(Risk.UNFOLLOWED)
        elif key not in self._seen:
            self._seen.add(key)
            self._pending.append((node, callers))

    def _step(self, node: ir.Node, callers: Callers) -> None:
        parent = self.syntax.parent(node)
        if isinstance(parent, ir.Binary | ir.AugmentedAssign):
            self._enter_operators(parent)
        match parent:
            case ir.Evaluate() | ir.If() | ir.While() | ir.Assert() | ir.FormattedString() | ir.Slice():
                pass
            case ir.Conditional(test=test) if test is node:
                pass
            case ir.Subscript(index=key) if key is node:
                if self.syntax.binder(parent):
                    self._fill(parent.value, callers)
            case ir.Attribute():
                call = self.syntax.call_of(parent)
                # A method may be given a function to run on the items.
                is_plain = not self.syntax.binder(parent) and not (call and _has_a_key(call))
                self._take(self.attribute(parent) if is_plain else Risk.UNFOLLOWED, call or parent, callers)
            case ir.Binary() | ir.Compare():
                self._take(self.operand(parent), parent, callers)
            case ir.AugmentedAssign():
                if (use := self.operand(parent)) != "goes on":
                    self._take(use, parent, callers)
                elif node is not parent.target:
                    self._fill(parent.target, callers)
            case ir.Subscript() if self.syntax.binder(parent) and not _is_augmented(self.syntax.binder(parent)):
                pass
            case ir.Subscript() | ir.Unary() | ir.Boolean() | ir.Conditional() | ir.Starred() | ir.Collection():
                self._go_on(parent, callers)
            case ir.Dictionary() | ir.Comprehension():
                self._go_on(parent, callers)
            case ir.NamedExpr():
                self._bind(parent, callers)
                self._go_on(parent, callers)
            case ir.Assign(targets=targets):
                for target in targets:
                    self._bind(target, callers)
            case ir.AnnotatedAssign() | ir.For() | ir.Clause():
                if not isinstance(parent, ir.Clause) or node is parent.iterable:
                    self._bind(parent.target, callers)
            case ir.Argument() if isinstance(outer := self.syntax.parent(parent), ir.Call):
                self._pass(parent, outer, callers)
            case ir.Return():
                self._return(parent, callers)
            case _:
                self.note(Risk.UNFOLLOWED)

    def _take(self, use: Use, result: ir.Node, callers: Callers) -> None:
        if isinstance(use, Risk):
            self.note(use)
        if use in ("goes on", "keeps", Risk.DOUBT):
            self._go_on(result, callers)
        if use == "keeps" and isinstance(result, ir.Call) and isinstance(result.callee, ir.Attribute):
            self._fill(result.callee.value, callers)
        elif use == "keeps":
            self.note(Risk.UNFOLLOWED)  # a method that was put in a variable

    def _pass(self, argument: ir.Argument, call: ir.Call, callers: Callers) -> None:
        for callee in self.callees.of(call):
            if callee.definition:
                for parameter in self.syntax.parameters_for(argument, call, callee.definition):
                    self._bind(parameter, (*callers, call))
                if callee.name == "__init__" and not self.syntax.parameters_for(argument, call, callee.definition):
                    self.note(Risk.UNFOLLOWED)
            else:
                self._take(self.argument(argument, call, callee), call, callers)

    def _return(self, statement: ir.Return, callers: Callers) -> None:
        if callers:
            if call := callers[-1]:
                self._go_on(call, callers[:-1])
            return
        function = self.syntax.function_of(statement)
        calls = self.syntax.calls_of(function) if function else None
        if function is None or calls is None or self._is_called_by_a_framework(function):
            self.note(Risk.UNFOLLOWED)
        elif self.timeline.library:
            self.note(Risk.DOUBT)
        for call in calls or ():
            self._go_on(call)

    def _is_called_by_a_framework(self, function: ir.FunctionDef) -> bool:
        """The interpreter then entered it from a place that does not name it."""
        entered = (made.context.nearest("call") for made in self.timeline.calls)
        own = (one for one in entered if one and one.name.rpartition(".")[2] == function.name)
        sites = (one.site.node for one in own if not isinstance(one.site.node, ir.FunctionDef))
        return any(not isinstance(node, ir.Call) or last_name(node.callee) != function.name for node in sites)

    def _bind(self, target: ir.Node, callers: Callers) -> None:
        match target:
            case ir.Collection():
                for item in target.items:
                    self._bind(item, callers)
            case ir.Starred():
                self._bind(target.value, callers)
            case ir.Subscript():
                self._fill(target.value, callers)
            case ir.Name() | ir.Attribute() | ir.Parameter() | ir.NamedExpr():
                self._read(target, callers, only_later=True)

    def _read(self, holder: Holder, callers: Callers, *, only_later: bool) -> None:
        syntax = self.syntax
        is_local = not isinstance(holder, ir.Attribute) and syntax.scope_of(holder, holder.name) is not None
        if has_unseen_readers(self.timeline, holder, is_local=is_local):
            self.note(Risk.UNFOLLOWED)
        elif self.timeline.library and isinstance(holder, ir.Attribute):
            self.note(Risk.DOUBT)
        for read in reads_by_reflection(self.timeline, holder):
            self._go_on(read)
        for read in syntax.mentions_of(holder, holder.name):
            binder = syntax.binder(read)
            if (binder and not _is_augmented(binder)) or self._is_a_namesake(read):
                continue
            if not only_later or not isinstance(read, ir.Name) or syntax.reaches(holder, read):
                same_call = is_local and syntax.function_of(read) is syntax.function_of(holder)
                self._go_on(read, callers if same_call else ())

    def _is_a_namesake(self, read: ir.Node) -> bool:
        """As `x.sum()` is of `self.sum`."""
        call = self.syntax.call_of(read)
        return call is not None and all(one.kind in ("tensor method", "library") for one in self.callees.of(call))

    def _enter_operators(self, node: ir.Binary | ir.AugmentedAssign) -> None:
        """The other operand may be of a class of the project that defines the operator."""
        word = _OPERATORS.get(node.operator)
        for name in (f"__{word}__", f"__r{word}__", f"__i{word}__") if word else ():
            for method in self.syntax.named(name):
                for parameter in method.parameters[1:] if isinstance(method, ir.FunctionDef) else ():
                    self._bind(parameter, (None,))

    def _fill(self, target: ir.Expr, callers: Callers) -> None:
        """The object now holds the value, under every name that it has."""
        if id(target) in self._filled or isinstance(target, _FRESH):
            return
        self._filled.add(id(target))
        match target:
            case ir.Name() | ir.Attribute():
                self._read(target, callers, only_later=False)
                sources = self.syntax.assigned_to(target)
                self.note(Risk.UNFOLLOWED if sources is None else Risk.NONE)
                for source in sources or ():
                    self._fill(source, ())
            case ir.Subscript(value=part) | ir.Starred(value=part):
                self._fill(part, callers)
            case ir.Collection(items=parts) | ir.Dictionary(values=parts):
                for part in parts:
                    self._fill(part, callers)
            case ir.Conditional(body=one, orelse=other) | ir.Boolean(left=one, right=other):
                self._fill(one, callers)
                self._fill(other, callers)
            case ir.Call():
                kinds = {callee.kind for callee in self.callees.of(target)}
                if kinds <= {"method", "tensor method"} and isinstance(target.callee, ir.Attribute):
                    self._fill(target.callee.value, callers)
                elif not kinds <= {"library", "layer"}:
                    self.note(Risk.UNFOLLOWED)
            case _:
                self.note(Risk.UNFOLLOWED)


def _is_augmented(binder: ir.Node | None) -> bool:
    return isinstance(binder, ir.AugmentedAssign)


def _has_a_key(call: ir.Call) -> bool:
    return any(one.keyword == "key" or isinstance(one.value, ir.Lambda) for one in call.arguments)
