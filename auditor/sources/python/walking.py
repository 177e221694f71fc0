"""Searches lowered code without running it."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import astuple

from auditor.sources.python import ir

# A test of the exact type is several times faster than `isinstance` on a struct.
_NODES = frozenset(ir.Node.__subclasses__())


def walk(nodes: Iterable[object]) -> Iterator[ir.Node]:
    """These nodes and all that are inside them."""
    pending: list[Any] = list(nodes)
    while pending:
        item = pending.pop()
        if type(item) in _NODES:
            yield item
            pending += astuple(item)[1:]
        elif type(item) is list:
            pending += item


def last_name(node: ir.Node) -> str:
    """`c` for `a.b.c` and for `a.b.c[i]`."""
    while isinstance(node, ir.Subscript):
        node = node.value
    return node.name if isinstance(node, ir.Name | ir.Attribute) else ""


def called_names(nodes: Iterable[object]) -> set[str]:
    """The last name of each callee, in these nodes and all that are inside them."""
    return {last_name(node.callee) for node in walk(nodes) if isinstance(node, ir.Call)}


def is_main_guard(statement: ir.Node) -> bool:
    return isinstance(statement, ir.If) and any(
        isinstance(node, ir.Constant) and node.value == "__main__" for node in walk([statement.test])
    )


def tests_a_limit(test: ir.Expr) -> bool:
    """`count < most`, which stops being true as the count goes up."""
    parts = list(walk([test]))
    recurs = any(isinstance(node, ir.Binary) and node.operator == "%" for node in parts)
    return not recurs and any(isinstance(node, ir.Compare) and node.operators[-1] in ("<", "<=") for node in parts)


SHRINKING_METHODS = frozenset({"clear", "pop", "popleft", "popitem", "remove", "discard"})
