"""The loops, functions and `with` blocks around a place, and edits that put one under a context manager."""

from bisect import bisect_right

from auditor.model.finding import Edit, Location
from auditor.sources.python import ir
from auditor.sources.python.walking import walk

_BLOCKS = (ir.FunctionDef, ir.With, ir.For, ir.While)


def blocks_around(node: ir.Node, module: ir.Module) -> list[ir.Node]:
    """The functions, `with` blocks and loops that hold the node, innermost first."""
    own = Location("", *node.span)
    # It is in the last statement that starts before it, or in a decorator of the next.
    following = bisect_right(module.body, node.span[:2], key=lambda statement: statement.span[:2])
    statements = module.body[max(0, following - 1) : following + 1]
    earlier = (block for block in walk(statements) if isinstance(block, _BLOCKS) and block.span <= node.span)
    around = [block for block in earlier if _extent(block).contains(own)]
    return sorted(around, key=lambda block: block.span[:2], reverse=True)


def decorate(path: str, lines: list[str], function: ir.FunctionDef, decorator: str) -> list[Edit] | None:
    """Below its other decorators, since `staticmethod` and `property` must stay outermost."""
    number = function.span[0]
    text = lines[number - 1]
    if not text.lstrip().startswith("def ") or function.is_generator:
        return None
    return [Edit(path, number, 1, number, 1, f"{indent_of(text)}@{decorator}\n")]


def put_under(path: str, lines: list[str], loop: ir.For | ir.While, manager: str) -> list[Edit] | None:
    first, last = loop.span[0], _last_line(lines, loop)
    inside = list(walk([loop]))
    outer, inner = indent_of(lines[first - 1]), indent_of(lines[loop.body[0].span[0] - 1]) if loop.body else ""
    # Indenting a string of several lines would change it, and a `yield` would carry the mode out to the caller.
    has_long_string = any(quotes in line for line in lines[first - 1 : last] for quotes in ('"""', "'''"))
    is_continued = any(line.endswith("\\") for line in lines[first - 1 : last])
    if has_long_string or is_continued or any(isinstance(node, ir.Yield) for node in inside):
        return None
    starts_line = lines[first - 1][len(outer) :].startswith(("for", "while"))
    if not starts_line or len(inner) <= len(outer) or not inner.startswith(outer):
        return None
    step, column = inner[len(outer) :], len(outer) + 1
    edits = [Edit(path, first, column, first, column, f"with {manager}:\n{inner}")]
    for number in range(first + 1, last + 1):
        if lines[number - 1].strip():
            start = column if lines[number - 1].startswith(outer) else 1
            edits.append(Edit(path, number, start, number, start, step))
    return edits


def _extent(block: ir.Node) -> Location:
    """A block's own span is only its header."""
    return Location("", *block.span[:2], *max(node.span[2:] for node in walk([block])))


def _last_line(lines: list[str], block: ir.Node) -> int:
    """It may end in lines that leave no node, such as `else: pass`."""
    outer, last = indent_of(lines[block.span[0] - 1]), _extent(block).end_line
    for number in range(last + 1, len(lines) + 1):
        text = lines[number - 1]
        if text.strip() and (len(indent_of(text)) > len(outer) or text.startswith(f"{outer}else:")):
            last = number
        elif text.strip() and not text.lstrip().startswith("#"):
            break
    return last


def indent_of(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]
