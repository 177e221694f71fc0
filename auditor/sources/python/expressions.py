"""Lowers libcst's expressions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import libcst as cst

from auditor.sources.python import ir, literals
from auditor.sources.python.spans import Spans

BINARY_OPERATORS = {
    "Add": "+", "Subtract": "-", "Multiply": "*", "Divide": "/", "FloorDivide": "//", "Modulo": "%", "Power": "**",
    "LeftShift": "<<", "RightShift": ">>", "BitOr": "|", "BitAnd": "&", "BitXor": "^", "MatrixMultiply": "@",
}  # fmt: skip
_COMPARISONS = {
    "Equal": "==", "NotEqual": "!=", "LessThan": "<", "LessThanEqual": "<=", "GreaterThan": ">",
    "GreaterThanEqual": ">=", "In": "in", "NotIn": "not in", "Is": "is", "IsNot": "is not",
}  # fmt: skip
_UNARY_OPERATORS: dict[str, Literal["not", "-", "+", "~"]] = {"Not": "not", "Minus": "-", "Plus": "+", "BitInvert": "~"}
_KEYWORD_CONSTANTS = {"True": True, "False": False, "None": None}

ParameterKind = Literal["positional", "keyword", "*", "**"]


@dataclass
class Scope:
    """What the body of a function says about the function itself."""

    is_generator: bool = False
    globals: list[str] = field(default_factory=list)
    nonlocals: list[str] = field(default_factory=list)


class Expressions:
    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self.scope = Scope()

    @contextmanager
    def new_scope(self) -> Iterator[Scope]:
        outer, self.scope = self.scope, Scope()
        yield self.scope
        self.scope = outer

    def optional(self, node: cst.BaseExpression | None) -> ir.Expr | None:
        return None if node is None else self.lower(node)

    def lower(self, node: cst.BaseExpression) -> ir.Expr:
        span = self._spans.of(node)
        # Most nodes are of these kinds, and a class pattern is slow on libcst's abstract classes.
        if type(node) is cst.Name:
            name = node.value
            return ir.Constant(span, _KEYWORD_CONSTANTS[name]) if name in _KEYWORD_CONSTANTS else ir.Name(span, name)
        if type(node) is cst.Attribute:
            return ir.Attribute(span, self.lower(node.value), node.attr.value)
        if type(node) is cst.Call:
            return ir.Call(span, self.lower(node.func), [self._argument(argument) for argument in node.args])
        if type(node) is cst.SimpleString:
            return literals.string(span, node.value)
        if type(node) is cst.Integer:
            return literals.integer(span, node.value)
        return self._rarer(node, span)

    def _rarer(self, node: cst.BaseExpression, span: ir.Span) -> ir.Expr:
        match node:
            case cst.Float():
                return literals.real(span, node.value)
            case cst.Subscript():
                return ir.Subscript(span, self.lower(node.value), self._index(node.slice))
            case cst.BinaryOperation():
                operator = BINARY_OPERATORS[type(node.operator).__name__]
                return ir.Binary(span, operator, self.lower(node.left), self.lower(node.right))
            case cst.Comparison():
                operators = [_COMPARISONS[type(target.operator).__name__] for target in node.comparisons]
                operands = [self.lower(target.comparator) for target in node.comparisons]
                return ir.Compare(span, self.lower(node.left), operators, operands)
            case cst.BooleanOperation():
                left, right = self.lower(node.left), self.lower(node.right)
                return ir.Boolean(span, "and" if isinstance(node.operator, cst.And) else "or", left, right)
            case cst.UnaryOperation():
                return self._unary(node, span)
            case cst.Tuple():
                return ir.Collection(self._spans.with_own_parentheses(node), "tuple", self._elements(node.elements))
            case cst.List():
                return ir.Collection(span, "list", self._elements(node.elements))
            case cst.Set():
                return ir.Collection(span, "set", self._elements(node.elements))
            case cst.Dict():
                keys = [self.lower(item.key) if isinstance(item, cst.DictElement) else None for item in node.elements]
                return ir.Dictionary(span, keys, [self.lower(item.value) for item in node.elements])
            case cst.FormattedString() | cst.ConcatenatedString():
                return self._joined_string(node, span)
            case cst.IfExp():
                return ir.Conditional(span, self.lower(node.test), self.lower(node.body), self.lower(node.orelse))
            case cst.BaseComp():
                return self._comprehension(node, span)
            case cst.StarredElement():
                return ir.Starred(span, self.lower(node.value))
            case cst.NamedExpr(target=cst.Name(value=name)):
                return ir.NamedExpr(span, name, self.lower(node.value))
            case cst.Await():
                return self.lower(node.expression)
            case cst.Yield(value=value):
                self.scope.is_generator = True
                if isinstance(value, cst.From):
                    return ir.Yield(span, self.lower(value.item), delegates=True)
                return ir.Yield(span, self.optional(value), delegates=False)
            case cst.Lambda():
                return self._lambda(node, span)
        return ir.Opaque(span)

    def parameters(self, node: cst.Parameters) -> list[ir.Parameter]:
        groups: list[tuple[ParameterKind, Sequence[object]]] = [
            ("positional", [*node.posonly_params, *node.params]),
            ("*", [node.star_arg]),
            ("keyword", node.kwonly_params),
            ("**", [node.star_kwarg]),
        ]
        return [self._parameter(item, kind) for kind, items in groups for item in items if isinstance(item, cst.Param)]

    def _parameter(self, node: cst.Param, kind: ParameterKind) -> ir.Parameter:
        annotation = self.lower(node.annotation.annotation) if node.annotation else None
        return ir.Parameter(self._spans.of(node), node.name.value, kind, self.optional(node.default), annotation)

    def _argument(self, node: cst.Arg) -> ir.Argument:
        keyword = node.keyword.value if node.keyword else None
        return ir.Argument(self._spans.of(node), self.lower(node.value), keyword, node.star)

    def _lambda(self, node: cst.Lambda, span: ir.Span) -> ir.Lambda:
        parameters = self.parameters(node.params)
        with self.new_scope() as scope:
            result = self.lower(node.body)
        body: list[ir.Stmt] = [ir.Return(result.span, result)]
        return ir.Lambda(span, ir.FunctionDef(span, "<lambda>", parameters, body, [], scope.is_generator, [], []))

    def _unary(self, node: cst.UnaryOperation, span: ir.Span) -> ir.Expr:
        operator, operand = _UNARY_OPERATORS[type(node.operator).__name__], self.lower(node.expression)
        if operator == "-" and isinstance(node.expression, cst.BaseNumber):
            if isinstance(operand, ir.Constant) and isinstance(operand.value, int | float):
                return ir.Constant(span, -operand.value)
            return ir.Opaque(span)
        return ir.Unary(span, operator, operand)

    def _elements(self, elements: Sequence[cst.BaseElement]) -> list[ir.Expr]:
        return [self.lower(item if type(item) is cst.StarredElement else item.value) for item in elements]

    def _index(self, elements: Sequence[cst.SubscriptElement]) -> ir.Expr:
        items = [self._index_item(element) for element in elements]
        if len(items) == 1 and not isinstance(elements[0].comma, cst.Comma) and not isinstance(items[0], ir.Starred):
            return items[0]
        first, last = self._spans.of(elements[0]), self._spans.of(elements[-1])
        return ir.Collection((*first[:2], *last[2:]), "tuple", items)

    def _index_item(self, element: cst.SubscriptElement) -> ir.Expr:
        node, span = element.slice, self._spans.of(element)
        if isinstance(node, cst.Slice):
            bounds = map(self.optional, (node.lower, node.upper, node.step))
            return ir.Slice(span, *bounds)
        index = cst.ensure_type(node, cst.Index)
        value = self.lower(index.value)
        return ir.Starred(span, value) if index.star else value

    def _comprehension(self, node: cst.BaseComp, span: ir.Span) -> ir.Expr:
        clauses = []
        loop: cst.CompFor | None = node.for_in
        while loop:
            target, iterable = self.lower(loop.target), self.lower(loop.iter)
            conditions = [self.lower(condition.test) for condition in loop.ifs]
            end = (conditions[-1] if conditions else iterable).span
            clauses.append(ir.Clause((*target.span[:2], *end[2:]), target, iterable, conditions))
            loop = loop.inner_for_in
        match node:
            case cst.ListComp():
                return ir.Comprehension(span, "list", None, self.lower(node.elt), clauses)
            case cst.SetComp():
                return ir.Comprehension(span, "set", None, self.lower(node.elt), clauses)
            case cst.GeneratorExp():
                span = self._spans.with_own_parentheses(node)
                return ir.Comprehension(span, "generator", None, self.lower(node.elt), clauses)
            case cst.DictComp():
                return ir.Comprehension(span, "dict", self.lower(node.key), self.lower(node.value), clauses)
        # `{**part for part in parts}`, which has no key.
        return ir.Comprehension(
            span, "dict", None, self.lower(cst.ensure_type(node, cst.StarredDictComp).value), clauses
        )

    def _joined_string(self, node: cst.BaseExpression, span: ir.Span) -> ir.Expr:
        pieces: list[cst.BaseExpression] = []
        while isinstance(node, cst.ConcatenatedString):
            pieces.append(node.left)
            node = node.right
        pieces.append(node)
        parts: list[ir.Expr] = []
        for part in (part for piece in pieces for part in self._string_parts(piece)):
            match parts[-1:], part:
                case [ir.Constant(value=str(before)) as previous], ir.Constant(value=str(after)):
                    parts[-1] = ir.Constant((*previous.span[:2], *part.span[2:]), before + after)
                case _:
                    parts.append(part)
        if any(isinstance(piece, cst.FormattedString) for piece in pieces):
            return ir.FormattedString(span, parts)
        if len(parts) == 1 and isinstance(parts[0], ir.Constant):
            return ir.Constant(span, parts[0].value)
        return ir.Opaque(span)

    def _string_parts(self, node: cst.BaseExpression) -> Iterator[ir.Expr]:
        if not isinstance(node, cst.FormattedString):
            yield self.lower(node)
            return
        for part in node.parts:
            if isinstance(part, cst.FormattedStringExpression):
                yield self.lower(part.expression)
            elif isinstance(part, cst.FormattedStringText):
                yield literals.formatted_text(self._spans.of(node), part.value, raw="r" in node.prefix)
