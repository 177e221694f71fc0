"""The edits from which rules build fixes. Each gives None where the code's layout makes it uncertain."""

from functools import cached_property
from typing import NamedTuple

from auditor.analysis.domain.sites import Site
from auditor.analysis.edits import blocks as block_editing
from auditor.analysis.edits.call_text import ArgumentText, Point, arguments_of, text_of
from auditor.model.finding import Edit, Location, Patch
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

Edits = list[Edit] | None

_SIMPLE_STATEMENTS = (ir.Evaluate, ir.Assign, ir.AnnotatedAssign, ir.AugmentedAssign, ir.Return)
_ATOMS = (ir.Name, ir.Attribute, ir.Subscript, ir.Call)


def patch(title: str, *parts: Edits, safe: bool) -> Patch | None:
    """All of the parts, or nothing if one could not be made."""
    if any(part is None for part in parts):
        return None
    return Patch(title, safe, tuple(sorted({edit for part in parts for edit in part or ()})))


class InnerLoop(NamedTuple):
    statement: ir.Node
    items: ir.Expr
    items_text: str
    # The variable of the loop around it.
    counter: str


class Editor:
    """Edits around one expression or statement of the project."""

    def __init__(self, site: Site, lines: list[str], module: ir.Module) -> None:
        self.site = site
        self._path, self._node = site.path, site.node
        self._lines = lines
        self._module = module

    def quoted(self, text: str) -> str:
        """A string literal in the quotes that the file mostly uses."""
        source = "".join(self._lines).replace('"""', "").replace("'''", "")
        quote = "'" if source.count("'") > source.count('"') else '"'
        return f"{quote}{text}{quote}"

    def set_keyword(self, name: str, value: str) -> Edits:
        """Adds the keyword to the call, or replaces its value."""
        arguments = self._arguments
        if not arguments:
            return None
        if given := next((argument for argument in arguments if argument.node.keyword == name), None):
            return [self._edit(given.start, given.end, f"{name}={value}")]
        last = arguments[-1]
        # A `**` may bring the same keyword, and a bare generator cannot have company.
        if any(argument.node.star for argument in arguments) or isinstance(last.node.value, ir.Comprehension):
            return None
        if last.after_comma and self._starts_line(last.start) and self._ends_line(last.after_comma):
            return [self._new_line_after(last.after_comma[0], self._indent(last.start[0]), f"{name}={value},")]
        return [self._edit(last.end, last.end, f", {name}={value}")]

    def remove_keyword(self, name: str) -> Edits:
        arguments = self._arguments or []
        index = next((index for index, argument in enumerate(arguments) if argument.node.keyword == name), None)
        if index is None:
            return None
        gone = arguments[index]
        line, column = gone.after_comma or gone.end
        rest = self._lines[line - 1][column - 1 :]
        if self._starts_line(gone.start) and not rest.strip():
            return [self._edit((gone.start[0], 1), (line + 1, 1), "")]
        previous = arguments[index - 1] if index else None
        if previous and previous.end[0] == gone.start[0]:
            return [self._edit(previous.end, gone.end, "")]
        return [self._edit(gone.start, (line, column + len(rest) - len(rest.lstrip())), "")]

    def is_literal(self, name: str, position: int | None = None) -> bool:
        """Whether the call passes this argument as a constant or a dict display."""
        return isinstance(self._value_of(name, position), ir.Constant | ir.Dictionary)

    def variable_passed(self, name: str, position: int | None = None) -> str | None:
        """The argument, if it is a plain or dotted name."""
        value = self._value_of(name, position)
        return text_of(value.span, self._lines) if value and _is_dotted(value) else None

    def text_passed(self, name: str) -> str | None:
        """The argument as it is written, if that is on one line."""
        value = self._value_of(name, None)
        return text_of(value.span, self._lines) if value and value.span[0] == value.span[2] else None

    def _value_of(self, name: str, position: int | None) -> ir.Expr | None:
        for index, argument in enumerate(one.node for one in self._arguments or ()):
            if argument.keyword == name or (index == position and not argument.keyword and not argument.star):
                return argument.value
        return None

    def passes(self, name: str) -> bool:
        return any(argument.node.keyword == name for argument in self._arguments or ())

    @property
    def positional_count(self) -> int:
        return sum(argument.node.keyword is None for argument in self._arguments or ())

    def replace_with_argument(self) -> Edits:
        """`f(x)` becomes `x`."""
        match self._node:
            case ir.Call(arguments=[ir.Argument(star="", value=ir.Name() | ir.Attribute() | ir.Constant() as value)]):
                return [self._edit(self._node.span[:2], self._node.span[2:], text_of(value.span, self._lines))]
        return None

    def call_on_stored_value(self, method: str) -> Edits:
        """Calls a method on the right side of the assignment, or on the call's only argument."""
        value: ir.Expr
        match self._node:
            case ir.Assign(targets=[ir.Name() | ir.Attribute() | ir.Subscript()]) | ir.AugmentedAssign():
                value = self._node.value
            case ir.Call(arguments=[ir.Argument(star="", keyword=None) as argument]):
                value = argument.value
            case _:
                return None
        start, end = value.span[:2], value.span[2:]
        if isinstance(value, _ATOMS):
            return [self._edit(end, end, f".{method}()")]
        if not isinstance(value, ir.Binary | ir.Unary | ir.Conditional):
            return None
        return [self._edit(start, start, "("), self._edit(end, end, f").{method}()")]

    @property
    def subject(self) -> str | None:
        """The variable that the statement assigns the call to, else the plain name whose method it calls."""
        match self._statement:
            case ir.Assign(targets=[target], value=value) if value.span == self._node.span and _is_dotted(target):
                return text_of(target.span, self._lines)
            case ir.Evaluate(value=ir.Call(callee=ir.Attribute(value=owner)) as value) if _is_dotted(owner):
                return text_of(owner.span, self._lines) if value.span == self._node.span else None
        return None

    def statement_before(self, code: str, *, only_if: str | None = None) -> Edits:
        statement = self._statement
        if not statement or not self._starts_line(statement.span[:2]):
            return None
        return self._lines_before(statement, code, only_if)

    def _lines_before(self, statement: ir.Node, code: str, only_if: str | None) -> Edits:
        start = statement.span[:2]
        indent = self._indent(start[0])
        step = "\t" if indent.startswith("\t") else "    "
        return [self._edit(start, start, (f"if {only_if}:\n{indent}{step}" if only_if else "") + f"{code}\n{indent}")]

    def statement_after(self, code: str) -> Edits:
        statement = self._statement
        if not statement or not self._starts_line(statement.span[:2]) or not self._ends_line(statement.span[2:]):
            return None
        return [self._new_line_after(statement.span[2], self._indent(statement.span[0]), code)]

    @cached_property
    def inner_loop(self) -> InnerLoop | None:
        """The `for` that reads this, if that is directly inside a `for` over a range."""
        for outer in walk(self._module.body):
            match outer:
                case ir.For(target=ir.Name() as counter, iterable=ir.Call(callee=ir.Name(name="range"))):
                    for inner in outer.body:
                        if (items := self._items_read_by(inner)) and self._starts_line(inner.span[:2]):
                            return InnerLoop(inner, items, text_of(items.span, self._lines), counter.name)
        return None

    def before_inner_loop(self, code: str, *, only_if: str | None = None) -> Edits:
        return self._lines_before(self.inner_loop.statement, code, only_if) if self.inner_loop else None

    def _items_read_by(self, loop: ir.Node) -> ir.Expr | None:
        if not isinstance(loop, ir.For) or self._node.span not in (
            each.span for each in (loop, *walk([loop.iterable]))
        ):
            return None
        items = loop.iterable
        while isinstance(items, ir.Call) and items.arguments and last_name(items.callee) in ("enumerate", "tqdm"):
            items = items.arguments[0].value
        return items if _is_dotted(items) else None

    def put_under(self, manager: str) -> Edits:
        """The place is a function, which it decorates, or a loop, which becomes the body of `with manager:`."""
        if isinstance(self._node, ir.FunctionDef):
            return block_editing.decorate(self._path, self._lines, self._node, manager)
        if isinstance(self._node, ir.For | ir.While):
            return block_editing.put_under(self._path, self._lines, self._node, manager)
        return None

    @property
    def function(self) -> ir.FunctionDef | None:
        """The innermost one around this place."""
        blocks = block_editing.blocks_around(self._node, self._module)
        return next((block for block in blocks if isinstance(block, ir.FunctionDef)), None)

    @property
    def is_discarded(self) -> bool:
        """Whether the expression is a statement by itself."""
        return isinstance(self._statement, ir.Evaluate) and self._statement.value.span == self._node.span

    def module_name(self, module: str) -> tuple[str, Edits]:
        """What the file calls a top-level module, and the import to add if it has none above this place."""
        body = self._module.body
        # An import inside the function makes the name that function's own, and unbound until then.
        inner = (node for node in walk(self.function.body if self.function else []) if isinstance(node, ir.Import))
        if own := [node for node in inner if module == (node.alias or node.module.partition(".")[0])]:
            is_bound = self.function and any(node in self.function.body and node.span < self._node.span for node in own)
            return module, [] if is_bound else None
        imports = [node for node in body if isinstance(node, ir.Import | ir.ImportFrom) and node.span < self._node.span]
        for node in imports:
            if isinstance(node, ir.Import) and (node.module if node.alias else node.module.partition(".")[0]) == module:
                return node.alias or module, []
        first = next((node for node in imports if node.module != "__future__"), None)
        is_taken = any(isinstance(node, ir.Name | ir.Parameter) and node.name == module for node in walk(body))
        if not first or is_taken or not self._starts_line(first.span[:2]):
            return module, None
        return module, [self._edit(first.span[:2], first.span[:2], f"import {module}\n")]

    @cached_property
    def _arguments(self) -> list[ArgumentText] | None:
        return arguments_of(self._node, self._lines) if isinstance(self._node, ir.Call) else None

    @cached_property
    def _statement(self) -> ir.Node | None:
        """The simple statement around it. In a lambda there is none to stand beside."""
        own = Location("", *self._node.span)
        around = [
            node
            for node in walk(self._module.body)
            if isinstance(node, (*_SIMPLE_STATEMENTS, ir.Lambda)) and Location("", *node.span).contains(own)
        ]
        return around[0] if len(around) == 1 and not isinstance(around[0], ir.Lambda) else None

    def _edit(self, start: Point, end: Point, text: str) -> Edit:
        return Edit(self._path, *start, *end, text)

    def _new_line_after(self, line: int, indent: str, code: str) -> Edit:
        end = (line, len(self._lines[line - 1]) + 1)
        return self._edit(end, end, f"\n{indent}{code}")

    def _indent(self, line: int) -> str:
        return block_editing.indent_of(self._lines[line - 1])

    def _starts_line(self, point: Point) -> bool:
        line, column = point
        if line > len(self._lines):
            return False
        continued = line > 1 and self._lines[line - 2].endswith("\\")
        return not continued and not self._lines[line - 1][: column - 1].strip()

    def _ends_line(self, point: Point) -> bool:
        line, column = point
        rest = self._lines[line - 1][column - 1 :].strip()
        return not rest or rest.startswith("#")


def _is_dotted(node: ir.Expr) -> bool:
    return isinstance(node, ir.Name) or (isinstance(node, ir.Attribute) and _is_dotted(node.value))
