"""Tells a path that the job needs from an optional one, by what the calling code does when it is absent."""

from __future__ import annotations

import os
import re
import sys
from itertools import takewhile
from types import FrameType
from typing import Any

from ..tracing.frames import PROBE_FOLDER, ProjectFiles, frames_above
from ..tracing.syntax import called_name, kind_of, nodes_around, nodes_in
from ..virtual.handlers import handler_of

_STANDARD_LIBRARY = (os.path.dirname(os.__file__), "<frozen ")
# They catch an absence only to answer a question, as `Path.exists` and `os.walk` do.
_ANSWERERS = {"os", "genericpath", "pathlib", "glob", "fsspec"}
_CHECK = re.compile(r"exists|is_?file|is_?dir")
_EXITS = {"exit", "_exit", "quit", "abort"}
_DOWNLOAD = re.compile(r"download|urlretrieve|urlopen|wget|curl ", re.IGNORECASE)
# A `try` that catches anything around more lines than this is there to report a failure, and offers no other way.
_LONGEST_ATTEMPT = 8
_DEEPEST_READER = 10


def callers() -> list[FrameType]:
    """Innermost first, without the probe's own."""
    return [frame for frame in frames_above(sys._getframe()) if not frame.f_code.co_filename.startswith(PROBE_FOLDER)]


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def split_at_asker(frames: list[FrameType]) -> tuple[list[FrameType], list[FrameType]]:
    """The standard library's frames through which a call came, and the frames above them."""
    through = list(takewhile(_is_standard, frames))
    return through, frames[len(through) :]


def _is_standard(frame: FrameType) -> bool:
    """fsspec only passes the same questions on."""
    name = frame.f_code.co_filename
    return (name.startswith(_STANDARD_LIBRARY) and "-packages" not in name) or package_of(frame) == "fsspec"


def has_fallback(files: ProjectFiles) -> bool:
    """Whether the job would catch a `FileNotFoundError` from here, and go on."""
    frames = [frame for frame in callers() if package_of(frame) not in _ANSWERERS]
    own = [frame for frame in frames if files.path_of(frame.f_code.co_filename)]
    near = frames[: frames.index(own[0]) + 1 if own else _DEEPEST_READER]
    frames = near + own[1:]
    if not (handler := handler_of(FileNotFoundError, frames, files)):
        return False
    is_an_attempt = len(handler.abandons) <= _LONGEST_ATTEMPT and handler.code in (frame.f_code for frame in near)
    if not is_an_attempt and handler == handler_of(Exception, frames, files):
        return False
    clauses = nodes_around(handler.code.co_filename, handler.line, "ExceptHandler")
    return not any(_reaction(clause.body) for clause in clauses if clause.lineno == handler.line)


def reaction_to_absence(frames: list[FrameType]) -> str | None:
    """For the frames that ask whether a path exists: "stop", "download", or None if the job goes on without it."""
    helper = ""
    for frame in frames:
        statements = nodes_around(frame.f_code.co_filename, frame.f_lineno, "If", "Assert", "Return")
        if not statements:
            break
        statement = statements[-1]
        # A helper that returns the answer leaves the choice to its caller.
        if kind_of(statement) == "Return":
            if _when_absent(statement.value, helper) is not False:
                break
            helper = frame.f_code.co_name
            continue
        if frame.f_lineno > statement.test.end_lineno:
            break
        if kind_of(statement) == "Assert":
            return "stop" if _when_absent(statement.test, helper) is False else None
        return _branch_reaction(statement, _after(statement, frame), helper)
    return None


def _after(statement: Any, frame: FrameType) -> list[Any]:
    """The statement that follows it in its function's own body."""
    for function in nodes_around(frame.f_code.co_filename, statement.lineno, "FunctionDef"):
        if statement in function.body:
            return list(function.body[function.body.index(statement) + 1 :][:1])
    return []


def _branch_reaction(branch: Any, following: list[Any], helper: str) -> str | None:
    holds = _when_absent(branch.test, helper)
    if holds is None:
        return None
    if holds:
        return _reaction(branch.body)
    if [kind_of(each) for each in branch.orelse] == ["If"]:
        return _branch_reaction(branch.orelse[0], following, helper)
    return _reaction(branch.orelse or (following if kind_of(branch.body[-1]) == "Return" else []))


def _when_absent(test: Any, helper: str) -> bool | None:
    """A condition's value if no path exists. The parts that are about something else are left out."""
    match kind_of(test):
        case "Call" if _CHECK.search(called_name(test)) or called_name(test) == helper != "":
            return False
        case "Call" if called_name(test) in ("all", "any") and test.args:
            return _when_absent(getattr(test.args[0], "elt", None), helper)
        case "UnaryOp" if kind_of(test.op) == "Not":
            return None if (value := _when_absent(test.operand, helper)) is None else not value
        case "Compare" if type(getattr(test.comparators[0], "value", None)) is bool:
            is_equal = kind_of(test.ops[0]) in ("Eq", "Is")
            value = _when_absent(test.left, helper)
            return None if value is None else (value == test.comparators[0].value) == is_equal
        case "BoolOp":
            known = [value for each in test.values if (value := _when_absent(each, helper)) is not None]
            return (all if kind_of(test.op) == "And" else any)(known) if known else None
    return None


def _reaction(statements: list[Any]) -> str | None:
    import ast

    if any(map(_stops, statements)):
        return "stop"
    # A message may mention a download. A shell command is one.
    calls = [call for statement in statements for call in nodes_in(statement, "Call")]
    texts = [ast.unparse(call if called_name(call) in ("system", "run", "call") else call.func) for call in calls]
    return "download" if any(_DOWNLOAD.search(text) or text == "requests.get" for text in texts) else None


def _stops(statement: Any) -> bool:
    import ast

    if kind_of(statement) == "Expr" and kind_of(call := statement.value) == "Call":
        return called_name(call) in _EXITS or ast.unparse(call.func).endswith("parser.error")
    return kind_of(statement) == "Raise" or (kind_of(statement) == "Assert" and kind_of(statement.test) == "Constant")
