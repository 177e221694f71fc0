"""Puts stray contexts into words."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from auditor.rule import Context, Evidence, GpuRecording, Opening, StackFrame, format_bytes

# Torch and the standard library only carry out their caller's call.
_PLUMBING = re.compile(r"^torch/|^<|/lib(64)?/python3\.\d+/")


def evidence_of(stray: Context, gpu: GpuRecording) -> Evidence:
    size = "a context" if stray.driver_bytes is None else format_bytes(stray.driver_bytes)
    text = f"{holder_of(stray)} holds {size} on GPU {stray.device}"
    placement = gpu.placement_of(stray)
    if placement and placement.own_device is not None:
        whose = "its" if stray.role == "rank" else "that rank's"
        text += f", though {whose} own is GPU {placement.own_device}"
    text += f". {origin_of(stray.opening)}" if stray.opening else "."
    return Evidence(text, rank=stray.rank, device=stray.device, bytes=stray.driver_bytes)


def holder_of(context: Context) -> str:
    if context.rank is None:
        return f"PID {context.pid}"
    who = "Rank" if context.role == "rank" else "A worker of rank"
    return f"{who} {context.rank} (PID {context.pid})"


def origin_of(opening: Opening) -> str:
    text = "Opened" + (f" by `{opening.call}`" if opening.call else "")
    own_lines = [frame for frame in opening.stack if frame.user]
    if library := library_frame(opening):
        text += f" in {place_of(library)}" + (f", called from {place_of(own_lines[-1])}" if own_lines else "")
    elif own_lines:
        text += f" at {place_of(own_lines[-1])}"
    if not opening.main_thread:
        starters = [frame for frame in opening.started_at if frame.user]
        text += f", on thread `{opening.thread}`" + (f", started at {place_of(starters[-1])}" if starters else "")
    return text + "."


def library_frame(opening: Opening) -> StackFrame | None:
    """The library line that made the call, unless the project called torch itself."""
    callers = [frame for frame in opening.stack if frame.user or not _PLUMBING.search(_short_path(frame))]
    return callers[-1] if callers and not callers[-1].user else None


def place_of(frame: StackFrame) -> str:
    return f"{_short_path(frame)}:{frame.line}"


def _short_path(frame: StackFrame) -> str:
    """A library's file as it is imported, without the path of its environment."""
    parts = PurePosixPath(frame.path).parts
    starts = [index for index, part in enumerate(parts) if part in ("site-packages", "dist-packages")]
    return "/".join(parts[starts[-1] + 1 :]) if starts and not frame.user else frame.path


def numbered(noun: str, numbers: Iterable[int | None]) -> str:
    """`rank 1`, `ranks 1, 2 and 3`."""
    *most, last = map(str, sorted({number for number in numbers if number is not None}))
    return f"{noun}s {', '.join(most)} and {last}" if most else f"{noun} {last}"
