"""Reads a stack for what a report on collectives needs: the project's lines, and the library call that hides one."""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType
from typing import Any

from ..tracing.frames import PROBE_FOLDER, ProjectFiles, frames_above

C10D = os.path.join("torch", "distributed", "distributed_c10d.py")
# What lies between a caller and the probe's dispatch mode, or around a function without being it.
_PLUMBING = tuple(
    os.path.join(*path.split("/"))
    for path in (
        "torch/_ops.py", "torch/_compile.py", "torch/_dynamo/eval_frame.py", "torch/distributed/c10d_logger.py",
        "torch/overrides.py", "torch/utils/_contextlib.py", "torch/utils/_device.py", "typing_extensions.py",
    )
)  # fmt: skip
_DECORATORS = frozenset(
    ("wrapper", "wrapped", "wrapped_fn", "wrapped_func", "inner", "log_wrapper", "_call_impl", "_wrapped_call_impl")
)


def visible_frames(frame: FrameType | None) -> list[FrameType]:
    """Innermost first."""
    return [
        each
        for each in frames_above(frame)
        if not (name := each.f_code.co_filename).startswith(PROBE_FOLDER) and not name.endswith(_PLUMBING)
    ]


def main_thread_frames() -> list[FrameType]:
    return visible_frames(sys._current_frames().get(threading.main_thread().ident or 0))


def site_of(frames: list[FrameType], files: ProjectFiles) -> dict[str, Any]:
    stack: list[dict[str, Any]] = []
    library = None
    for frame in frames:
        code = frame.f_code
        if path := files.path_of(code.co_filename):
            stack.append(_described(frame, path, user=True))
        elif not stack and code.co_name not in _DECORATORS and not code.co_filename.endswith(C10D):
            library = frame
    if not stack:
        # With none of the project's frames, the outermost one only says how the process was started.
        library = next((frame for frame in frames if not frame.f_code.co_filename.endswith(C10D)), None)
    return {"stack": stack[::-1], "library": library and _described(library, library.f_code.co_filename, user=False)}


def _described(frame: FrameType, path: str, *, user: bool) -> dict[str, Any]:
    code = frame.f_code
    function = code.co_name if user else getattr(code, "co_qualname", code.co_name)
    return {"path": path, "line": frame.f_lineno or code.co_firstlineno, "function": function, "user": user}


def blocks_around(filename: str, line: int) -> dict[str, tuple[int, int] | None]:
    """The loop and the branch that a line is in. The job's own interpreter is the one sure to know its syntax."""
    import ast
    import linecache

    loop = branch = outer_branch = None
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):
        return {"loop": None, "branch": (line, line)}
    # Breadth first, so each block that holds the line comes after those around it.
    for node in ast.walk(tree):
        if not isinstance(node, ast.stmt) or not node.lineno <= line <= (node.end_lineno or 0):
            continue
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            loop = branch = None
        elif isinstance(node, (ast.For, ast.While)):
            loop, outer_branch = (node.lineno, node.end_lineno or line), branch
        elif isinstance(node, ast.If):
            arms = [(arm[0].lineno, arm[-1].end_lineno or 0) for arm in (node.body, node.orelse) if arm]
            branch = next((arm for arm in arms if arm[0] <= line <= arm[1]), branch)
    return {"loop": loop, "branch": outer_branch if loop else branch}
