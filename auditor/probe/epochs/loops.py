"""Reads in the project's source whether the loop that is asking for a batch can be ended early."""

from __future__ import annotations

import re
import sys
import threading
from functools import cache
from types import FrameType
from typing import Any

from ..tracing.frames import ProjectFiles, frames_above

_CO_GENERATOR = 0x20
_WORTH_REACHING = re.compile("save|checkpoint|eval|valid|test|no_grad|inference_mode", re.IGNORECASE)


def is_for_loop(files: ProjectFiles) -> bool:
    """A `for` statement expects its loader to end. A call of `next`, or a library's own loop, may not."""
    frames = [frame for frame in _project_frames(files) if not frame.f_code.co_flags & _CO_GENERATOR]
    if not frames or threading.current_thread() is not threading.main_thread():
        return False
    loops = [loop for loop in _loops_around(frames[0]) if _is_at_header(loop, frames[0])]
    # `itertools.cycle` would replay the few batches for ever.
    return bool(loops) and "cycle" not in _called_names(loops[-1].iter)


def leads_somewhere(files: ProjectFiles) -> bool:
    """Whether another loop surrounds that one, or what follows it looks like a validation or a save."""
    for frame in _project_frames(files):
        loops = _loops_around(frame)
        if any(not _is_at_header(loop, frame) for loop in loops):
            return True
        line = loops[-1].end_lineno if loops else frame.f_lineno
        if any(_WORTH_REACHING.search(name) for name in _called_names(_scope_of(frame), after=line)):
            return True
    return False


def _project_frames(files: ProjectFiles) -> list[FrameType]:
    return [frame for frame in frames_above(sys._getframe()) if files.path_of(frame.f_code.co_filename)]


@cache
def _parse(filename: str) -> Any:
    import ast

    with open(filename, "rb") as file:
        return ast.parse(file.read())


def _nodes_around(frame: FrameType, *kinds: str) -> list[Any]:
    """Outermost first."""
    import ast

    nodes: list[Any] = [node for node in ast.walk(_parse(frame.f_code.co_filename)) if type(node).__name__ in kinds]
    return [node for node in nodes if node.lineno <= frame.f_lineno <= node.end_lineno]


def _scope_of(frame: FrameType) -> Any:
    return [_parse(frame.f_code.co_filename), *_nodes_around(frame, "FunctionDef", "AsyncFunctionDef")][-1]


def _loops_around(frame: FrameType) -> list[Any]:
    start = getattr(_scope_of(frame), "lineno", 0)
    return [loop for loop in _nodes_around(frame, "For", "While") if loop.lineno > start]


def _is_at_header(loop: Any, frame: FrameType) -> bool:
    return hasattr(loop, "iter") and bool(frame.f_lineno <= loop.iter.end_lineno)


def _called_names(node: Any, after: int = 0) -> list[str]:
    import ast

    callees = [call.func for call in ast.walk(node) if isinstance(call, ast.Call) and call.lineno > after]
    return [getattr(callee, "attr", None) or getattr(callee, "id", "") for callee in callees]
