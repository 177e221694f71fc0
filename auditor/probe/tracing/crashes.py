"""Records the exception that ends a process. Launchers bury it under their own."""

from __future__ import annotations

import atexit
import re
import sys
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any

from ..data.datasets import dataset_among
from ..memory import cuda_contexts
from ..state import Crash, Probe
from ..virtual.rejections import FAILED_OPERATOR
from .frames import PROBE_FOLDER, ProjectFiles, as_source_line
from .patching import edit_arguments, wrap
from .syntax import nodes_around

LONGEST_TRACEBACK = 20_000
# These only pass the job's own calls on to torch.
_RELAYS = ("__torch_function__", "_call", "_run", "run")
_SIMULATION = (PROBE_FOLDER + "virtual", PROBE_FOLDER + "estimate")
_STAND_INS = (PROBE_FOLDER + "stand_ins", PROBE_FOLDER + "pretrained.py")
_WRONG_SIGNATURE = r"\(\) (got an unexpected|got multiple|missing \d|takes )"


def install(probe: Probe) -> None:
    previous = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        atexit.unregister(record_uncaught)
        record_error(probe, error)
        previous(kind, error, trace)

    def record_uncaught() -> None:
        """The job may have put a hook of its own in the place of ours, as `rich` does."""
        if error := getattr(sys, "last_value", None):
            record_error(probe, error)

    def watch_entry_point(arguments: dict[str, Any]) -> None:
        entry_point: Callable[..., Any] = arguments["fn"]

        def watched(*args: Any) -> Any:
            try:
                return entry_point(*args)
            except Exception as error:
                record_error(probe, error)
                raise

        arguments["fn"] = watched

    def give_up(leave: Callable[..., Any], /, *status: object) -> Any:
        """Hydra, among others, prints the error itself and exits."""
        if isinstance(error := sys.exc_info()[1], Exception) and status not in ((), (0,), (None,)):
            _examine(probe, error)
        return leave(*status)

    sys.excepthook = excepthook
    atexit.register(record_uncaught)
    wrap(sys, "exit", give_up)
    # A spawned rank hands its exception to the parent, and never reaches the hook.
    probe.imports.after("torch.multiprocessing.spawn", lambda spawn: edit_arguments(spawn, "_wrap", watch_entry_point))


def record_error(probe: Probe, error: BaseException) -> None:
    import traceback

    # First, since the supervisor may end the job once it has read of the error.
    _examine(probe, error)
    with probe.journal.attempt("record the job's error"):
        summary = traceback.TracebackException.from_exception(error)
        link: traceback.TracebackException | None = summary
        while link:
            link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(PROBE_FOLDER)]
            link = link.__cause__ or link.__context__
        frames = _frames_of(error)
        origin, made_up = _origin_of(error, probe.files), False
        if probe.orders.backend == "estimate":
            with probe.journal.attempt("tell whether the estimate caused the error"):
                from .made_up_values import may_have_caused

                made_up = may_have_caused(error, frames, raised=origin in ("project", "library"), steps=probe.step)
        probe.journal.write(
            "error",
            origin=origin,
            from_made_up_values=made_up,
            dataset=_dataset_of(error, probe.files),
            exception=type(error).__name__,
            message=str(error)[:LONGEST_TRACEBACK],
            traceback="".join(summary.format())[-LONGEST_TRACEBACK:],
            frames=[probe.files.described(frame, line) for frame, line in frames],
            import_path=list(map(str, sys.path)) if isinstance(error, ImportError) else [],
        )
        if _is_fault_of_simulation(error):
            probe.journal.write("cuda-fault", message=str(error)[:LONGEST_TRACEBACK])
        cuda_contexts.checkpoint()


def _examine(probe: Probe, error: BaseException) -> None:
    for each in (error,) if error.__cause__ is None else (error, error.__cause__):
        frames = _frames_of(each)
        lines = [(probe.files.path_of(frame.f_code.co_filename), line or 1) for frame, line in frames]
        stack = [as_source_line((path, line)) for path, line in lines if path]
        for what, examine in probe.on_crash.items() if frames and probe.orders.measures else ():
            with probe.journal.attempt(what):
                examine(Crash(each, [frame for frame, _ in frames], stack))


def _frames_of(error: BaseException) -> list[tuple[FrameType, int]]:
    import traceback

    frames = traceback.walk_tb(error.__traceback__)
    return [(frame, line) for frame, line in frames if not frame.f_code.co_filename.startswith(PROBE_FOLDER)]


def _dataset_of(error: BaseException, files: ProjectFiles) -> str | None:
    """An error from a loader's worker comes with the text of its traceback, and without the frames."""
    if found := dataset_among((frame for frame, _ in reversed(_frames_of(error))), files):
        return found
    if "in DataLoader worker process" not in str(error):
        return None
    for path, line in re.findall(r'File "(.+)", line (\d+), in __(?:getitems?|iter|next)__', str(error)):
        if files.path_of(path) and (classes := nodes_around(path, int(line), "ClassDef")):
            return str(classes[-1].name)
    return None


def _origin_of(error: BaseException, files: ProjectFiles) -> str:
    """As `Failed.origin` names them."""
    import dis

    if operator := vars(error).get(FAILED_OPERATOR):
        return "native" if operator["on_gpu"] else "cpu-operator"
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None:
        return "native"
    code = trace.tb_frame.f_code
    instruction = dis.opname[code.co_code[trace.tb_lasti]]
    if _is_fault_of_stand_in(error, instruction):
        return "stand-in"
    # `torch._check` is how a kernel that is written in Python states its demands.
    if instruction != "RAISE_VARARGS" or code.co_name == "_check_with":
        return "native"
    return "project" if files.path_of(code.co_filename) else "library"


def _is_fault_of_stand_in(error: BaseException, instruction: str) -> bool:
    """Its code used a name or a signature that this release of a library does not have."""
    import traceback

    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # Lazy packages and torch's modules report a missing name from a `__getattr__`.
    while frames and frames[-1].f_code.co_name == "__getattr__" and not _is_stand_in(frames[-1]):
        frames.pop()
    if not frames or not _is_stand_in(frames[-1]):
        return False
    if isinstance(error, TypeError):
        # A call with `*args` passes on the job's own.
        return instruction != "CALL_FUNCTION_EX" and bool(re.search(_WRONG_SIGNATURE, str(error)))
    return isinstance(error, (AttributeError, LookupError, NameError))


def _is_stand_in(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_STAND_INS)


def _is_fault_of_simulation(error: BaseException) -> bool:
    """A stand-in lacks something that the real thing has, or its own code broke. It raises none of these on purpose."""
    import traceback

    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    inside = frame.f_code.co_filename.startswith(_SIMULATION) and frame.f_code.co_name not in _RELAYS
    on_stand_in = ".virtual." in type(getattr(error, "obj", None)).__module__
    return on_stand_in or (inside and isinstance(error, (AttributeError, LookupError, NameError)))
