"""Puts stray contexts into words."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from auditor.rule import (
    Context,
    Doubt,
    Evidence,
    GpuRecording,
    Location,
    Opening,
    Recording,
    Related,
    StackFrame,
    doubt,
    format_bytes,
)

from .._wording import numbered, place_of

# Torch and the standard library only carry out their caller's call.
_PLUMBING = re.compile(r"(^|-packages/)torch/|^<|/lib(64)?/python3\.\d+/(?!(site|dist)-packages/)")


def evidence_of(stray: Context, gpu: GpuRecording, use: Opening | None = None) -> Evidence:
    """`use` is the call to speak of, if that is not the one that opened the context."""
    use = use or stray.opening
    placement = gpu.placement_of(stray)
    where = f"on GPU {stray.device}" + ("" if stray.node is None else f" of node {stray.node}")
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


def location_of(opening: Opening | None, recording: Recording) -> Location:
    if opening is None or not opening.user_frames:
        return Location("")
    frame = opening.user_frames[-1]
    return recording.locate(frame.path, frame.line)


def chain_to(opening: Opening) -> Iterator[Related]:
    frames = opening.user_frames
    in_thread = any(frame.user for frame in opening.stack)
    if in_thread:
        for starter in [frame for frame in opening.started_at if frame.user][-1:]:
            yield Related(starter.path, starter.line, starter.line, f"starts thread `{opening.thread}`")
    for caller, callee in pairwise(frames):
        step = f"imports {callee.path}" if callee.function == "<module>" else f"calls `{callee.function}`"
        yield Related(caller.path, caller.line, caller.line, step)
    library = library_frame(opening)
    where = f" in {place_of(library)}" if library else ""
    for last in frames[-1:]:
        action = "opens" if in_thread else f"starts thread `{opening.thread}`, which opens"
        yield Related(last.path, last.line, last.line, f"{action} the context{where}")


def cost_of(strays: Sequence[Context], gpu: GpuRecording) -> str:
    devices = numbered("GPU", (stray.device for stray in strays))
    sizes = [stray.driver_bytes for stray in strays if stray.driver_bytes is not None]
    if gpu.simulated:
        amount = gpu.simulated_loss(len(strays), sum(stray.peak_allocated_bytes or 0 for stray in strays))
        cost = f"On real GPUs, about {amount} would be lost on {devices} until the job ends."
    elif not sizes:
        cost = f"Memory on {devices} is lost until the job ends; the driver gave no size."
    else:
        amount = ("" if len(sizes) == len(strays) else "At least ") + format_bytes(sum(sizes))
        cost = f"{amount} lost on {devices} until the job ends."
    if any(stray.device in gpu.exclusive for stray in strays):
        cost += " In exclusive mode it also locks every other process out."
    return cost


def doubts_about(strays: Sequence[Context], gpu: GpuRecording) -> set[Doubt]:
    inferred = any(placement and placement.inferred for placement in map(gpu.placement_of, strays))
    bare = gpu.simulated and not any(use.placed_bytes for stray in strays for use in stray.uses)
    return doubt("conditional", inferred or bare)
