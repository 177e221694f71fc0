"""Reads whether the loop that is asking for a batch takes every batch, and where a stream is dealt out."""

from __future__ import annotations

import sys
import threading
from types import FrameType, FunctionType
from typing import Any

from ..tracing.frames import ProjectFiles, as_source_line, frames_above, instance_dict
from ..tracing.syntax import (
    called_names,
    is_at_header,
    is_generator,
    loops_around,
    nodes_in,
    parse,
    project_frames,
    scope_of,
)
from .datasets import is_stream

# They end a loop early or never, from C, where no frame shows them.
_OWN_ENDS = frozenset(("islice", "cycle", "takewhile", "zip_longest"))
_JUMPS = ("Break", "Continue")


def runs_to_the_end(files: ProjectFiles) -> bool:
    """False also where that is not known."""
    if threading.current_thread() is not threading.main_thread():
        return False
    for frame in frames_above(sys._getframe()):
        if files.path_of(frame.f_code.co_filename):
            break
        if (loop := _lightning_loop_of(frame)) is not None:
            return _lightning_takes_all(loop)
    for frame in project_frames(files):
        if not _takes_all(frame):
            return False
        if not is_generator(frame):
            return True
    return False


def _takes_all(frame: FrameType) -> bool:
    loops, scope = loops_around(frame), scope_of(frame)
    if not loops or not is_at_header(loops[-1], frame) or (is_generator(frame) and len(loops) > 1):
        return False
    loop = loops[-1]
    if any(map(_is_endless, loops)):
        return False
    inner = {
        id(node) for each in nodes_in(loop, "For", "While") if each is not loop for node in nodes_in(each, *_JUMPS)
    }
    if any(id(node) not in inner for node in nodes_in(loop, *_JUMPS, "Return")):
        return False
    if _OWN_ENDS.intersection(called_names(scope)) or {"zip", "chain"}.intersection(called_names(loop.iter)):
        return False
    beside = nodes_in(loops[-2] if len(loops) > 1 else scope, "For", "While")
    return not any(each.lineno > loop.end_lineno and _makes_up_for(each, loop) for each in beside)


def _is_endless(loop: Any) -> bool:
    """Ranks whose epochs never run out still meet at every step."""
    return "count" in called_names(loop.iter) if hasattr(loop, "iter") else type(loop.test).__name__ == "Constant"


def _makes_up_for(later: Any, loop: Any) -> bool:
    """Whether a rank may take further steps there, on dummy batches, until the others are done."""
    if hasattr(later, "iter") and "range" not in called_names(later.iter):
        return False
    own, theirs = ({name for line in each.body for name in called_names(line)} for each in (loop, later))
    return "backward" in theirs if "backward" in own else bool(own & theirs)


def _lightning_loop_of(frame: FrameType) -> Any:
    if not str(frame.f_globals.get("__name__")).endswith((".loops.fit_loop", ".loops.evaluation_loop")):
        return None
    return frame.f_locals.get("self") if "lightning" in frame.f_code.co_filename else None


def _lightning_takes_all(loop: Any) -> bool:
    # Lightning 1.x keeps its loaders elsewhere, so nothing is claimed of its loops.
    trainer, loaders = loop.trainer, getattr(loop, "_combined_loader", None)
    is_training = hasattr(loop, "epoch_loop")
    limit = trainer.limit_train_batches if is_training else trainer.limit_val_batches
    if loaders is None or type(limit) is not float or limit != 1 or (is_training and trainer.max_steps != -1):
        return False
    # It stops at the length that a stream claims, and cycles the shorter of several loaders.
    datasets = [getattr(each, "dataset", None) for each in loaders.flattened]
    is_sized_stream = any(is_stream(each) and hasattr(each, "__len__") for each in datasets)
    return not is_sized_stream and (len(datasets) == 1 or not is_training)


def dealing_line(files: ProjectFiles, dataset: object) -> dict[str, Any] | None:
    """Where the project's own `__iter__` takes every n-th of something, else where it begins to read."""
    method = getattr(type(dataset), "__iter__", None)
    if not isinstance(method, FunctionType) or not (path := files.path_of(method.__code__.co_filename)):
        inner = instance_dict(dataset).get("dataset")
        return dealing_line(files, inner) if is_stream(inner) else None
    first = method.__code__.co_firstlineno
    functions = nodes_in(parse(method.__code__.co_filename), "FunctionDef")
    function = next(each for each in functions if each.lineno >= first)
    strides = [node for node in nodes_in(function, "Slice", "BinOp") if _deals(node)]
    return as_source_line((path, [*strides, *nodes_in(function, "For", "While"), function][0].lineno))


def _deals(node: Any) -> bool:
    is_remainder = type(getattr(node, "op", None)).__name__ == "Mod"
    divisor = node.right if is_remainder else getattr(node, "step", None)
    return divisor is not None and type(divisor).__name__ not in ("Constant", "UnaryOp")
