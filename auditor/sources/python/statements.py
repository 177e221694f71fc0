"""Lowers libcst's statements."""

from collections.abc import Iterator, Sequence

import libcst as cst
from libcst.helpers import get_full_name_for_node_or_raise as dotted_name

from auditor.sources.python import ir
from auditor.sources.python.expressions import BINARY_OPERATORS, Expressions
from auditor.sources.python.spans import Spans


class Statements:
    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._expressions = Expressions(spans)

    def block(self, nodes: Sequence[cst.CSTNode]) -> list[ir.Stmt]:
        lowered: list[ir.Stmt] = []
        for node in nodes:
            if isinstance(node, cst.SimpleStatementLine):
                lowered += self.block(node.body)
            elif isinstance(node, cst.BaseSmallStatement):
                lowered += self._simple(node)
            else:
                lowered.append(self._compound(node))
        return lowered

    def _clause(self, node: cst.Else | cst.Finally | None) -> list[ir.Stmt]:
        return self.block(node.body.body) if node else []

    def _simple(self, node: cst.BaseSmallStatement) -> Iterator[ir.Stmt]:
        span, lower, optional = self._spans.of(node), self._expressions.lower, self._expressions.optional
        match node:
            case cst.Assign():
                yield ir.Assign(span, [lower(target.target) for target in node.targets], lower(node.value))
            case cst.Expr():
                value = lower(node.value)
                if not (isinstance(value, ir.Constant | ir.Opaque) and isinstance(node.value, cst.BaseString)):
                    yield ir.Evaluate(span, value)
            case cst.Return():
                yield ir.Return(span, optional(node.value))
            case cst.AnnAssign():
                yield ir.AnnotatedAssign(
                    span, lower(node.target), lower(node.annotation.annotation), optional(node.value)
                )
            case cst.AugAssign():
                operator = BINARY_OPERATORS[type(node.operator).__name__.removesuffix("Assign")]
                yield ir.AugmentedAssign(span, lower(node.target), operator, lower(node.value))
            case cst.Import() | cst.LazyImport():
                yield from (ir.Import(span, *_imported(alias)) for alias in node.names)
            case cst.ImportFrom() | cst.LazyImportFrom():
                names: list[tuple[str, str | None]]
                names = [("*", None)] if isinstance(node.names, cst.ImportStar) else list(map(_imported, node.names))
                yield ir.ImportFrom(span, dotted_name(node.module) if node.module else "", len(node.relative), names)
            case cst.Raise():
                yield ir.Raise(span, optional(node.exc))
            case cst.Assert():
                yield ir.Assert(span, lower(node.test))
            case cst.Del():
                yield ir.Delete(span, _flattened(lower(node.target)))
            case cst.Break():
                yield ir.Break(span)
            case cst.Continue():
                yield ir.Continue(span)
            case cst.Global():
                self._expressions.scope.globals += [item.name.value for item in node.names]
            case cst.Nonlocal():
                self._expressions.scope.nonlocals += [item.name.value for item in node.names]

    def _compound(self, node: cst.CSTNode) -> ir.Stmt:
        span, lower = self._spans.header(node), self._expressions.lower
        match node:
            case cst.If():
                test, body = lower(node.test), self.block(node.body.body)
                orelse = [self._compound(node.orelse)] if isinstance(node.orelse, cst.If) else self._clause(node.orelse)
                return ir.If(span, test, body, orelse)
            case cst.FunctionDef():
                return self._function(node)
            case cst.ClassDef():
                return self._class(node)
            case cst.For():
                target, iterable = lower(node.target), lower(node.iter)
                return ir.For(span, target, iterable, self.block(node.body.body), self._clause(node.orelse))
            case cst.While():
                return ir.While(span, lower(node.test), self.block(node.body.body), self._clause(node.orelse))
            case cst.With():
                body = self.block(node.body.body)
                for item in reversed(node.items):
                    body = [ir.With(span, lower(item.item), lower(item.asname.name) if item.asname else None, body)]
                return body[0]
            case cst.Try() | cst.TryStar():
                body = self.block(node.body.body)
                handlers = [self._handler(handler) for handler in node.handlers]
                return ir.Try(span, body, handlers, self._clause(node.orelse), self._clause(node.finalbody))
            case cst.Match():
                return ir.Match(span, lower(node.subject), [self._case(case) for case in node.cases])
        raise NotImplementedError(type(node).__name__)

    def _function(self, node: cst.FunctionDef) -> ir.FunctionDef:
        decorators = [self._expressions.lower(decorator.decorator) for decorator in node.decorators]
        parameters = self._expressions.parameters(node.params)
        with self._expressions.new_scope() as scope:
            body = self.block(node.body.body)
        span, name = self._spans.of(node.name), node.name.value
        return ir.FunctionDef(
            span, name, parameters, body, decorators, scope.is_generator, scope.globals, scope.nonlocals
        )

    def _class(self, node: cst.ClassDef) -> ir.ClassDef:
        decorators = [self._expressions.lower(decorator.decorator) for decorator in node.decorators]
        bases: list[ir.Expr] = []
        for base in node.bases:
            value = self._expressions.lower(base.value)
            bases.append(ir.Starred(self._spans.of(base), value) if base.star else value)
        with self._expressions.new_scope():
            body = self.block(node.body.body)
        return ir.ClassDef(self._spans.of(node.name), node.name.value, bases, body, decorators)

    def _handler(self, node: cst.ExceptHandler | cst.ExceptStarHandler) -> ir.Handler:
        name = dotted_name(node.name.name) if node.name else None
        exception = self._expressions.optional(node.type)
        return ir.Handler(self._spans.header(node), exception, name, self.block(node.body.body))

    def _case(self, node: cst.MatchCase) -> ir.Case:
        alternatives = list(_alternatives(node.pattern))
        values = [item.value for item in alternatives if isinstance(item, cst.MatchValue | cst.MatchSingleton)]
        return ir.Case(
            self._spans.header(node),
            values=list(map(self._expressions.lower, values)) if len(values) == len(alternatives) else None,
            irrefutable=any(isinstance(item, cst.MatchAs) for item in alternatives),
            captures=list(dict.fromkeys(name for name in _captures(node.pattern) if name != "_")),
            guard=self._expressions.optional(node.guard),
            body=self.block(node.body.body),
        )


def _imported(alias: cst.ImportAlias) -> tuple[str, str | None]:
    return dotted_name(alias.name), dotted_name(alias.asname.name) if alias.asname else None


def _flattened(target: ir.Expr) -> list[ir.Expr]:
    if isinstance(target, ir.Collection):
        return [leaf for item in target.items for leaf in _flattened(item)]
    return [target]


def _alternatives(pattern: cst.MatchPattern) -> Iterator[cst.MatchPattern]:
    """The sides of `a | b`, without `as name`. A MatchAs among them is a bare name or `_`."""
    if isinstance(pattern, cst.MatchOr):
        for element in pattern.patterns:
            yield from _alternatives(element.pattern)
    elif isinstance(pattern, cst.MatchAs) and pattern.pattern:
        yield from _alternatives(pattern.pattern)
    else:
        yield pattern


def _captures(node: cst.CSTNode) -> Iterator[str]:
    for child in node.children:
        yield from _captures(child)
    if isinstance(node, cst.MatchAs | cst.MatchStar) and node.name:
        yield node.name.value
    elif isinstance(node, cst.MatchMapping) and node.rest:
        yield node.rest.value
