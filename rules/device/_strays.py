"""Puts stray contexts into words."""

import re

from auditor.rule import Context, Evidence, GpuRecording, Opening, StackFrame, format_bytes

from .._wording import place_of

# Torch and the standard library only carry out their caller's call.
_PLUMBING = re.compile(r"(^|-packages/)torch/|^<|/lib(64)?/python3\.\d+/(?!(site|dist)-packages/)")


def evidence_of(stray: Context, gpu: GpuRecording, use: Opening | None = None) -> Evidence:
    """`use` is the call to speak of, if that is not the one that opened the context."""
    use = use or stray.opening
    placement = gpu.placement_of(stray)
    where = f"on GPU {stray.device}"
    if placement and placement.own_device is not None:
        whose = "its" if stray.role == "rank" else "that rank's"
        where += f", though {whose} own is GPU {placement.own_device}"
    if gpu.simulated and use:
        text = _simulated(stray, use, where)
        return Evidence(text, rank=stray.rank, device=stray.device, bytes=use.placed_bytes or None)
    size = "a context" if stray.driver_bytes is None else format_bytes(stray.driver_bytes)
    text = f"{holder_of(stray)} holds {size} {where}" + (f". {origin_of(use)}" if use else ".")
    return Evidence(text, rank=stray.rank, device=stray.device, bytes=stray.driver_bytes)


def _simulated(stray: Context, use: Opening, where: str) -> str:
    """Tensors were counted. A bare context follows only from the table of what each call does."""
    context = f"a context, which takes about {GpuRecording.simulated_loss(1)} on a real GPU"
    if use.placed_bytes:
        placed = f"put {format_bytes(use.placed_bytes)} of tensors {where}"
        return f"{holder_of(stray)} {placed}. {origin_of(use, 'Placed')} They need {context}."
    held = "a context" if stray.peak_allocated_bytes else "a bare context"
    touched = f"{holder_of(stray)} holds {held} {where}. {origin_of(use)}"
    return f"{touched} That call placed no tensor; by torch's source, it opens {context}."


def holder_of(context: Context) -> str:
    if context.rank is None:
        return f"PID {context.pid}"
    who = "Rank" if context.role == "rank" else "A worker of rank"
    return f"{who} {context.rank} (PID {context.pid})"


def origin_of(opening: Opening, verb: str = "Opened") -> str:
    text = verb + (f" by `{opening.call}`" if opening.call else "")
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
    callers = [frame for frame in opening.stack if frame.user or not _PLUMBING.search(frame.path)]
    return callers[-1] if callers and not callers[-1].user else None
