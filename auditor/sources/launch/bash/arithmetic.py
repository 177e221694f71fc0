"""The whole numbers that `$((...))` and `test` work with."""

import ast
import operator
from collections.abc import Callable

_LARGEST = 2**63
_OPERATIONS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: int(left / right),
    ast.Mod: lambda left, right: left - right * int(left / right),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


def evaluate(expression: str, look_up: Callable[[str], str]) -> int | None:
    """None if a part is not known. For these operators, the shell's syntax is Python's."""

    def number(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(value)):
                result = value
            case ast.Name(name):
                result = int(look_up(name))
            case ast.UnaryOp(ast.USub(), operand):
                result = -number(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATIONS:
                result = _OPERATIONS[type(sign)](number(left), number(right))
            case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATIONS:
                result = int(_OPERATIONS[type(comparison)](number(left), number(right)))
            case _:
                raise ValueError(expression)
        if abs(result) >= _LARGEST:
            raise ValueError(expression)
        return result

    if len(expression) > 200 or "'" in expression or "#" in expression:
        return None
    try:
        return number(ast.parse(expression.replace('"', "").strip(), mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None
