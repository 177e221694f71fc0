"""Our own representation of a Python file: what the interpreter needs, and cheap to cache as JSON."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

# Line, column, end line, end column. All start at 1; the end column is one past the end, in code points.
Span = tuple[int, int, int, int]


# Trees have no cycles, and a large project has millions of nodes for the collector to visit.
class Node(Struct, array_like=True, tag=True, gc=False):
    span: Span


class Constant(Node):
    value: bool | int | float | str | None


class Opaque(Node):
    """A literal that the analysis has no use for: bytes, `...`, a complex or huge number, a template string."""


class Name(Node):
    name: str


class Attribute(Node):
    value: Expr
    name: str


class Subscript(Node):
    value: Expr
    index: Expr


class Slice(Node):
    lower: Expr | None
    upper: Expr | None
    step: Expr | None


class Argument(Node):
    value: Expr
    keyword: str | None
    star: Literal["", "*", "**"]


class Call(Node):
    callee: Expr
    arguments: list[Argument]


class Binary(Node):
    operator: str  # as written: "+", "//", "@"
    left: Expr
    right: Expr


class Unary(Node):
    operator: Literal["not", "-", "+", "~"]
    operand: Expr


class Boolean(Node):
    operator: Literal["and", "or"]
    left: Expr
    right: Expr


class Compare(Node):
    left: Expr
    operators: list[str]  # as written, with single spaces: "==", "is not", "not in"
    operands: list[Expr]


class Conditional(Node):
    test: Expr
    body: Expr
    orelse: Expr


class Starred(Node):
    value: Expr


class Collection(Node):
    kind: Literal["list", "tuple", "set"]
    items: list[Expr]


class Dictionary(Node):
    keys: list[Expr | None]  # None stands for `**value`
    values: list[Expr]


class FormattedString(Node):
    parts: list[Expr]  # literal text is a Constant; conversions and format specs are dropped


class Clause(Node):
    """One `for` of a comprehension, with its `if`s."""

    target: Expr
    iterable: Expr
    conditions: list[Expr]


class Comprehension(Node):
    kind: Literal["list", "set", "generator", "dict"]
    key: Expr | None
    element: Expr
    clauses: list[Clause]


class NamedExpr(Node):
    name: str
    value: Expr


class Yield(Node):
    value: Expr | None
    delegates: bool


class Lambda(Node):
    function: FunctionDef  # named "<lambda>", with one Return as its body


class Evaluate(Node):
    value: Expr


class Assign(Node):
    targets: list[Expr]
    value: Expr


class AnnotatedAssign(Node):
    target: Expr
    annotation: Expr
    value: Expr | None


class AugmentedAssign(Node):
    target: Expr
    operator: str  # without the "="
    value: Expr


class Delete(Node):
    targets: list[Expr]


class Return(Node):
    value: Expr | None


class Raise(Node):
    value: Expr | None


class Assert(Node):
    test: Expr


class Break(Node):
    pass


class Continue(Node):
    pass


class If(Node):
    test: Expr
    body: list[Stmt]
    orelse: list[Stmt]


class For(Node):
    target: Expr
    iterable: Expr
    body: list[Stmt]
    orelse: list[Stmt]


class While(Node):
    test: Expr
    body: list[Stmt]
    orelse: list[Stmt]


class With(Node):
    """One context manager: `with a, b:` is lowered to two nested statements."""

    manager: Expr
    target: Expr | None
    body: list[Stmt]


class Handler(Node):
    exception: Expr | None
    name: str | None
    body: list[Stmt]


class Try(Node):
    body: list[Stmt]
    handlers: list[Handler]
    orelse: list[Stmt]
    final: list[Stmt]


class Case(Node):
    """`values` holds the alternatives of a pattern made only of literals and dotted names, else it is None."""

    values: list[Expr] | None
    irrefutable: bool
    captures: list[str]
    guard: Expr | None
    body: list[Stmt]


class Match(Node):
    subject: Expr
    cases: list[Case]


class Import(Node):
    """One module: `import a, b` is lowered to two statements."""

    module: str
    alias: str | None


class ImportFrom(Node):
    module: str  # empty in `from . import x`
    level: int
    names: list[tuple[str, str | None]]  # name and alias; the name is "*" in a star import


class Parameter(Node):
    name: str
    kind: Literal["positional", "keyword", "*", "**"]  # "keyword" is keyword-only
    default: Expr | None
    annotation: Expr | None


class FunctionDef(Node):
    """The span of a definition is that of its name."""

    name: str
    parameters: list[Parameter]
    body: list[Stmt]
    decorators: list[Expr]
    is_generator: bool
    globals: list[str]
    nonlocals: list[str]


class ClassDef(Node):
    name: str
    bases: list[Expr]
    body: list[Stmt]
    decorators: list[Expr]


class Suppression(Struct, array_like=True):
    """A `# audit: ignore[rule, ...] reason` comment, and the lines on which a finding may start to be silenced."""

    line: int
    rules: list[str]
    reason: str
    first_line: int
    last_line: int


class Module(Struct, array_like=True):
    """`async` and `await`, docstrings, `pass`, `global` and type aliases leave no node."""

    body: list[Stmt]
    suppressions: list[Suppression]


Expr = (
    Constant | Opaque | Name | Attribute | Subscript | Slice | Call | Binary | Unary | Boolean | Compare | Conditional
    | Starred | Collection | Dictionary | FormattedString | Comprehension | NamedExpr | Yield | Lambda
)  # fmt: skip
Stmt = (
    Evaluate | Assign | AnnotatedAssign | AugmentedAssign | Delete | Return | Raise | Assert | Break | Continue | If
    | For | While | With | Try | Match | Import | ImportFrom | FunctionDef | ClassDef
)  # fmt: skip
