"""Reads the source around the project's running frames. The job's own interpreter is sure to know its syntax."""

from __future__ import annotations

import sys
from functools import cache
from types import FrameType
from typing import Any

from .frames import ProjectFiles, frames_above

_CO_GENERATOR = 0x20


def is_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _CO_GENERATOR)


def project_frames(files: ProjectFiles) -> list[FrameType]:
    return [frame for frame in frames_above(sys._getframe()) if files.path_of(frame.f_code.co_filename)]


@cache
def parse(filename: str) -> Any:
    """An empty module if there is no source."""
    import ast
    import linecache

    try:
        return ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return ast.parse("")


@cache
def nodes_around(filename: str, line: int, *kinds: str) -> list[Any]:
    """Outermost first."""
    return [node for node in nodes_in(parse(filename), *kinds) if node.lineno <= line <= node.end_lineno]


def scope_at(filename: str, line: int) -> Any:
    return [parse(filename), *nodes_around(filename, line, "FunctionDef", "AsyncFunctionDef")][-1]


def scope_of(frame: FrameType) -> Any:
    return scope_at(frame.f_code.co_filename, frame.f_lineno)


def loops_around(frame: FrameType) -> list[Any]:
    start = getattr(scope_of(frame), "lineno", 0)
    loops = nodes_around(frame.f_code.co_filename, frame.f_lineno, "For", "While")
    return [loop for loop in loops if loop.lineno > start]


def is_at_header(loop: Any, frame: FrameType) -> bool:
    return hasattr(loop, "iter") and bool(frame.f_lineno <= loop.iter.end_lineno)


def called_names(node: Any, after: int = 0) -> list[str]:
    return [called_name(call) for call in nodes_in(node, "Call") if call.lineno > after]


def called_name(call: Any) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def kind_of(node: Any) -> str:
    return type(node).__name__


@cache
def nodes_in(tree: Any, *kinds: str) -> list[Any]:
    """In the order of their lines."""
    import ast

    nodes: list[Any] = [node for node in ast.walk(tree) if kind_of(node) in kinds]
    return sorted(nodes, key=lambda node: node.lineno)
