"""Where a name is read and where it is bound, in a job's files and in those that import them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

from msgspec.structs import astuple

from auditor.sources.python import ir
from auditor.sources.python.walking import last_name

Scope = ir.FunctionDef | ir.Comprehension | None

_BINDERS = (ir.Parameter, ir.NamedExpr, ir.FunctionDef, ir.ClassDef)
_PLAIN_DECORATORS = ("staticmethod", "classmethod", "no_grad", "inference_mode", "autocast")


class Syntax:
    """A file is indexed when it is first needed. `importers` gives None where it cannot name them all."""

    def __init__(
        self, files: Iterable[str], load: Callable[[str], list[ir.Stmt]], importers: Callable[[str], list[str] | None]
    ) -> None:
        self._files, self._load, self.importers = list(files), load, importers
        self._parents: dict[int, ir.Node] = {}
        self._paths: dict[int, str] = {}
        self._named: dict[str, dict[str, list[ir.Node]]] = {}
        # For each file and name: the scopes that bind it, and its mentions by the scope that they mean.
        self._homes: dict[tuple[str, str], set[int]] = {}
        self._variables: dict[tuple[str, str], dict[int, list[ir.Node]]] = {}

    def top_level(self, path: str) -> list[ir.Stmt]:
        return self._load(path)

    def knows(self, path: str, node: ir.Node) -> bool:
        """False for a node that the interpreter made up, as for a call that a config describes."""
        self.named_in(path, "")
        return id(node) in self._paths or id(node) in self._parents

    def parent(self, node: ir.Node) -> ir.Node | None:
        return self._parents.get(id(node))

    def outwards(self, node: ir.Node | None) -> Iterator[ir.Node]:
        while node:
            yield node
            node = self.parent(node)

    def call_of(self, callee: ir.Node) -> ir.Call | None:
        call = self.parent(callee)
        return call if isinstance(call, ir.Call) and call.callee is callee else None

    def path_of(self, node: ir.Node) -> str:
        *_, statement = self.outwards(node)
        return self._paths[id(statement)]

    def function_of(self, node: ir.Node) -> ir.FunctionDef | None:
        return next((one for one in self.outwards(self.parent(node)) if isinstance(one, ir.FunctionDef)), None)

    def named_in(self, path: str, name: str) -> list[ir.Node]:
        """The variables, attributes, definitions, imports and strings of one file that are spelt so."""
        if path not in self._named:
            self._index(path)
        return self._named[path].get(name, [])

    def named(self, name: str, near: str | None = None) -> list[ir.Node]:
        """The same in all of the job's files, and in those that import `near`."""
        files = dict.fromkeys([*self._files, *([near, *(self.importers(near) or ())] if near else ())])
        return [node for path in files for node in self.named_in(path, name)]

    def is_imported(self, path: str) -> bool:
        stem = PurePath(path).parent.name if path.endswith("__init__.py") else PurePath(path).stem
        others = self.importers(path)
        mentions = (node for other in others or () for node in self.named_in(other, stem))
        return others is None or any(isinstance(node, ir.Import | ir.ImportFrom) for node in mentions)

    def binder(self, node: ir.Node) -> ir.Node | None:
        """The statement or clause that gives this name or attribute a new value, if that is what it is there for."""
        if isinstance(node, (*_BINDERS, ir.Import, ir.ImportFrom)):
            return node
        match parent := self.parent(node):
            case ir.Collection() | ir.Starred():
                return self.binder(parent)
            case ir.Assign(targets=targets) | ir.Delete(targets=targets):
                return parent if any(node is one for one in targets) else None
            case ir.AnnotatedAssign() | ir.AugmentedAssign() | ir.For() | ir.Clause() | ir.With():
                return parent if node is parent.target else None
        return None

    def scope_of(self, node: ir.Node, name: str) -> Scope:
        """Whose variable `name` is at this place. None is the module."""
        key = self.path_of(node), name
        if key not in self._homes:
            alike = filter(_may_be_a_variable, self.named_in(*key))
            self._homes[key] = {id(self._home(one)) for one in alike if self.binder(one)}
        homes, scope = self._homes[key], self._home(node)
        while scope:
            if isinstance(scope, ir.FunctionDef) and name in scope.globals:
                return None
            if id(scope) in homes and not (isinstance(scope, ir.FunctionDef) and name in scope.nonlocals):
                return scope
            scope = self._home(scope)
        return None

    def mentions_of(self, node: ir.Node, name: str) -> list[ir.Node]:
        """Each place where this attribute, or the variable that has this name here, is read or bound."""
        path = self.path_of(node)
        if isinstance(node, ir.Attribute):
            return [one for one in self.named(name, path) if isinstance(one, ir.Attribute)]
        if (path, name) not in self._variables:
            by_scope = self._variables[path, name] = defaultdict(list)
            for one in filter(_may_be_a_variable, self.named_in(path, name)):
                by_scope[id(self.scope_of(one, name))].append(one)
        return list(self._variables[path, name][id(self.scope_of(node, name))])

    def reaches(self, binding: ir.Node, read: ir.Name) -> bool:
        """False only if every way from the binding to the read passes another plain assignment of the variable."""
        if self._home(binding) is not self._home(read):
            return True
        around = {id(one) for one in self.outwards(binding)}
        for inner in self.outwards(read):
            outer = self.parent(inner)
            for earlier in self._statements_before(inner, outer):
                if id(earlier) in around:
                    return True
                if isinstance(earlier, ir.Assign) and any(_binds(target, read.name) for target in earlier.targets):
                    return False
            if isinstance(outer, ir.FunctionDef):
                return isinstance(binding, ir.Parameter)
            if isinstance(outer, ir.For) and _binds(outer.target, read.name) and any(inner is s for s in outer.body):
                return self.binder(binding) is outer
            # A loop may come round again, and the parts of other statements run in an order of their own.
            if id(outer) in around and (not isinstance(outer, ir.Assign) or isinstance(binding, ir.NamedExpr)):
                return True
        return False

    def calls_of(self, function: ir.FunctionDef) -> list[ir.Call] | None:
        """By its name. None if it may also be called in a way that cannot be seen."""
        owner, path = self.parent(function), self.path_of(function)
        name = owner.name if isinstance(owner, ir.ClassDef) and function.name == "__init__" else function.name
        decorators = (one.callee if isinstance(one, ir.Call) else one for one in function.decorators)
        if self.importers(path) is None or any(last_name(one) not in _PLAIN_DECORATORS for one in decorators):
            return None
        calls = []
        for node in self.named(name, path):
            if call := self.call_of(node):
                calls.append(call)
            elif self._hands_on(node, name):
                return None
        return calls or None

    def _hands_on(self, mention: ir.Node, name: str) -> bool:
        if isinstance(mention, ir.ImportFrom):
            return any(alias for original, alias in mention.names if original == name)
        if isinstance(mention, ir.Constant):
            return self.is_looked_up(mention)
        return isinstance(mention, ir.Name | ir.Attribute) and not self.binder(mention)

    def is_looked_up(self, text: ir.Constant) -> bool:
        """Whether the string names an attribute to a call."""
        argument = self.parent(text)
        call = self.parent(argument) if isinstance(argument, ir.Argument) else None
        return isinstance(call, ir.Call) and last_name(call.callee) in ("getattr", "attrgetter", "methodcaller")

    def assigned_to(self, holder: ir.Name | ir.Attribute) -> list[ir.Expr] | None:
        """Each expression whose value it is given, by an assignment or by a caller. None if there may be more."""
        found: list[ir.Expr] = []
        for mention in self.mentions_of(holder, holder.name):
            match binder := self.binder(mention):
                case None | ir.AugmentedAssign() | ir.Delete():
                    pass
                case ir.Assign(targets=targets, value=value):
                    for target in targets:
                        found += _paired(target, value, mention) if len(targets) == 1 else [target, value]
                case ir.AnnotatedAssign(value=value) | ir.NamedExpr(value=value):
                    found += [value] if value else []
                case ir.Parameter() if (given := self._given_for(binder)) is not None:
                    found += given
                case _:
                    return None
        return found or None

    def _given_for(self, parameter: ir.Parameter) -> list[ir.Expr] | None:
        function = self.function_of(parameter)
        if function is None or (calls := self.calls_of(function)) is None:
            return None
        given = [parameter.default] if parameter.default else []
        for call in calls:
            for argument in call.arguments:
                if any(one is parameter for one in self.parameters_for(argument, call, function)):
                    given.append(argument.value)
        return given or None

    def parameters_for(self, argument: ir.Argument, call: ir.Call, function: ir.FunctionDef) -> list[ir.Parameter]:
        """Those that the argument may be bound to."""
        parameters = function.parameters
        if argument.keyword:
            named = [one for one in parameters if one.name == argument.keyword]
            return named or [one for one in parameters if one.kind == "**"]
        index = next(index for index, one in enumerate(call.arguments) if one is argument)
        if any(one.star for one in call.arguments[: index + 1]):
            return parameters
        owner = self.parent(function)
        if isinstance(owner, ir.ClassDef) and "staticmethod" not in map(last_name, function.decorators):
            through_the_class = isinstance(call.callee, ir.Attribute) and last_name(call.callee.value) == owner.name
            index += not through_the_class or "classmethod" in map(last_name, function.decorators)
        positional = [one for one in parameters if one.kind == "positional"]
        return positional[index : index + 1] or [one for one in parameters if one.kind == "*"]

    def _home(self, node: ir.Node) -> Scope:
        """The function or comprehension that it is written in. A comprehension's first iterable is outside it."""
        around = list(self.outwards(node))
        for one in around[1:]:
            if isinstance(one, ir.FunctionDef):
                return one
            is_inside = isinstance(one, ir.Comprehension) and all(
                inner is not one.clauses[0].iterable for inner in around
            )
            if isinstance(one, ir.Comprehension) and is_inside and not isinstance(node, ir.NamedExpr):
                return one
        return None

    def _statements_before(self, node: ir.Node, parent: ir.Node | None) -> list[ir.Node]:
        """In its own block, nearest first."""
        fields = astuple(parent) if parent else (self._load(self._paths[id(node)]),)
        for block in (one for one in fields if type(one) is list and isinstance(node, ir.Stmt)):
            for index, statement in enumerate(block):
                if statement is node:
                    return block[:index][::-1]
        return []

    def _index(self, path: str) -> None:
        named = self._named[path] = defaultdict(list)
        pending: list[ir.Node] = list(self._load(path))
        self._paths.update(dict.fromkeys(map(id, pending), path))
        for node in pending:
            for name in _spellings(node):
                named[name].append(node)
            for field in astuple(node)[1:]:
                for child in field if type(field) is list else (field,):
                    if isinstance(child, ir.Node):
                        self._parents[id(child)] = node
                        pending.append(child)


def _spellings(node: ir.Node) -> Iterable[str]:
    if isinstance(node, (ir.Name, ir.Attribute, *_BINDERS)):
        return (node.name,)
    if isinstance(node, ir.Constant):
        return (node.value,) if isinstance(node.value, str) else ()
    if isinstance(node, ir.Import):
        return {*node.module.split("."), node.alias or ""}
    if isinstance(node, ir.ImportFrom):
        return {*node.module.split("."), *(name for pair in node.names for name in pair if name)}
    return ()


def _may_be_a_variable(node: ir.Node) -> bool:
    return isinstance(node, ir.Name | ir.Parameter | ir.NamedExpr)


def _binds(target: ir.Expr, name: str) -> bool:
    if isinstance(target, ir.Collection):
        return any(_binds(item, name) for item in target.items)
    return isinstance(target, ir.Name) and target.name == name


def _paired(target: ir.Expr, value: ir.Expr, wanted: ir.Node) -> list[ir.Expr]:
    """The part of `a, b = x, y` that goes to `wanted`, else the whole right side."""
    if isinstance(target, ir.Collection) and isinstance(value, ir.Collection) and len(target.items) == len(value.items):
        return [given for item, given in zip(target.items, value.items, strict=True) if item is wanted] or [value]
    return [value]
