"""Works out what data must hold, by reading ahead from the call that asks for it.

The rest of each running function is run on paper, with the live values of its variables and a `Shape` in the data's
place. That notes each key that is asked of it, and what is done with the value.
"""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Callable
from functools import partial
from itertools import islice, takewhile
from types import FrameType
from typing import Any

from ....tracing.frames import PROBE_FOLDER, ProjectFiles, frames_above, locals_of
from ....tracing.syntax import called_name, nodes_around, nodes_in, scope_of
from ..shapes import Demand
from . import calls, readers
from .language import call_method, run_block, use_as_data_set
from .objects import holds_data, is_followed, joined, member_of, package_of
from .values import UNKNOWN, Call, Reading, Scope, Splits, Table

_READERS = ("datasets", "fsspec", "jsonlines", "numpy", "pandas", "polars", "pyarrow")
_STANDARD = sys.stdlib_module_names - {"__main__"}


def read_ahead_of_file(files: ProjectFiles, demand: Demand, path: str) -> None:
    reading = Reading(files, demand, calls.perform)

    def result(call: Call) -> Any:
        if call.name not in readers.EXISTENCE_TESTS:
            return readers.read(reading, call)
        reading.path = os.path.abspath(path)
        return True

    _read_ahead(reading, result)


def read_ahead_of_data_set(files: ProjectFiles, demand: Demand, *, has_splits: bool) -> None:
    table = Table(demand.record)
    _read_ahead(Reading(files, demand, calls.perform), lambda call: Splits(table) if has_splits else table)


def asking_frames() -> list[FrameType]:
    """Innermost first, without those of Python itself and of the libraries that only read."""
    return [
        frame
        for frame in frames_above(sys._getframe())
        if not frame.f_code.co_filename.startswith((PROBE_FOLDER, "<"))
        and package_of(frame.f_globals) not in (*_READERS, *_STANDARD)
    ]


def is_asked_for_by_a_library() -> bool:
    """These look for files of their own, such as a package's metadata or what describes a cache."""
    askers = asking_frames()
    between = takewhile(lambda frame: frame not in askers, frames_above(sys._getframe()))
    return not askers or any(package_of(frame.f_globals) in ("importlib", "datasets") for frame in between)


def _read_ahead(reading: Reading, result: Callable[[Call], Any]) -> None:
    frames = asking_frames()
    if frames and not reading.files.path_of(frames[0].f_code.co_filename):
        reading.package = package_of(frames[0].f_globals)
    objects: list[Any] = []
    for frame in frames:
        # A comprehension is read as a part of the statement around it.
        is_part = frame.f_code.co_name in ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
        if not is_part and is_followed(reading, frame.f_code.co_filename, frame.f_globals):
            variables = locals_of(frame)
            objects += variables.values()
            result = partial(lambda value, call: value, _finish(reading, frame, variables, result))
    for model in objects:
        if member_of(type(model), "training_step") is not UNKNOWN:
            call_method(reading, model, "training_step", reading.batch)


def _finish(reading: Reading, frame: FrameType, variables: dict[str, Any], result: Callable[[Call], Any]) -> Any:
    """Reads on to the end of a running function, and gives what it would return."""
    function, module = scope_of(frame), reading.module_scope(frame.f_globals)
    if frame.f_code.co_name == "<lambda>":
        for node in nodes_around(frame.f_code.co_filename, frame.f_lineno, "Lambda"):
            function = ast.Interactive([ast.copy_location(ast.Return(node.body), node)])
    scope = module if type(function) is ast.Module else Scope(reading, variables, module)
    if not (awaited := _awaited_call(frame, function)):
        return UNKNOWN
    scope.waiting = (awaited, result)
    run_block(scope, _from(awaited, function.body))
    scope.waiting = None
    owner = variables.get("self", UNKNOWN)
    if holds_data(reading, owner):
        use_as_data_set(reading, owner)
    return owner if frame.f_code.co_name == "__init__" else joined(reading, scope.returned)


def _awaited_call(frame: FrameType, function: Any) -> Any:
    around = [call for call in nodes_in(function, "Call") if call.lineno <= frame.f_lineno <= call.end_lineno]
    callees = [inner.f_code.co_name for inner in frames_above(sys._getframe()) if inner.f_back is frame]
    exact = []
    if sys.version_info >= (3, 11):
        _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        exact = [call for call in around if (call.end_lineno, call.end_col_offset) == (line, column)]
    named = [call for call in around if called_name(call) in (*callees, "open", "load_dataset", "read_csv")]
    # What a comprehension waits for is inside it.
    return next(iter([*exact, *named, *around]), None)


def _from(call: ast.Call, statements: list[Any]) -> list[Any]:
    """The statement that makes the call, and those that follow it."""
    rest = [statement for statement in statements if statement.end_lineno >= call.lineno]
    blocks = [getattr(rest[0], name, None) for name in ("body", "orelse", "finalbody")]
    blocks += [part.body for name in ("handlers", "cases") for part in getattr(rest[0], name, ())]
    for block in filter(None, blocks):
        if (block[0].lineno, block[0].col_offset) <= (call.lineno, call.col_offset) and call.lineno <= block[
            -1
        ].end_lineno:
            return [*_from(call, block), *rest[1:]]
    return rest
