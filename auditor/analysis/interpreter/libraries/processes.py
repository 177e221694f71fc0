"""Ranks, process groups, threads and child processes."""

from typing import Literal, cast

from msgspec import Struct

from auditor.analysis.domain.choices import boolean, choose
from auditor.analysis.domain.conditions import ALWAYS, LAUNCHED, NEVER, Condition, any_of, certain
from auditor.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Arguments,
    Const,
    Container,
    Count,
    External,
    Instance,
    Rank,
    Unknown,
    Value,
    options,
    string_of,
)
from auditor.analysis.interpreter.libraries import cuda, native
from auditor.analysis.interpreter.libraries.configs import configured
from auditor.analysis.interpreter.python import calls, containers
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import compare, passes, truth
from auditor.analysis.interpreter.tracking import unknowns
from auditor.analysis.interpreter.tracking.state import JobState, ProcessState, ThreadState
from auditor.analysis.timeline.events.data import WORKER, StartMethod
from auditor.analysis.timeline.events.ranks import TASK, CollectiveCalled, GroupStarted, MultiProcess, Strength
from auditor.model.job import Launcher


@native("fx.launched")
def _launched(m: Machine, arguments: Arguments) -> Value:
    """Whether this process is one of several ranks."""
    spawned = any(context.kind == "process" and context.name != WORKER for context in m.context.outwards())
    return TRUE if spawned else boolean(LAUNCHED)


@native("fx.rank")
def _rank(m: Machine, arguments: Arguments) -> Value:
    return Rank("local" if string_of(arguments.get(0)) == "local" else "global")


@native("fx.is_first_rank")
def _is_first_rank(m: Machine, arguments: Arguments) -> Value:
    return unknowns.first_rank("local" if string_of(arguments.get(0)) == "local" else "global")


@native("fx.is_the_rank")
def _is_the_rank(m: Machine, arguments: Arguments) -> Value:
    for _, given in options(arguments.get(0)):
        if isinstance(given, Unknown):
            given.is_the_rank = True
    return NONE


@native("fx.world_size", "torch.distributed.get_world_size")
def _world_size(m: Machine, arguments: Arguments) -> Value:
    return Count("ranks")


@native("fx.multi_process")
def _multi_process(m: Machine, arguments: Arguments) -> Value:
    """(reason, launcher, strength, devices=None, on_cpu=False, circumstantial=False)"""
    devices = arguments.get(None, "devices")
    count = containers.length(m, devices) if isinstance(devices, Container) else devices
    if configured.is_from_a_file(count):
        count = NONE  # only one of the job's configs asks for that many
    event = MultiProcess(
        m.now(),
        string_of(arguments.get(0)) or "",
        cast(Strength, string_of(arguments.get(2))),
        cast(Launcher, string_of(arguments.get(1))),
        count.value if isinstance(count, Const) and type(count.value) is int and count.value > 0 else None,
        arguments.get(None, "on_cpu") == TRUE,
        arguments.get(None, "circumstantial") == TRUE,
    )
    m.emit(event)
    return NONE


@native("fx.start_group")
def _start_group(m: Machine, arguments: Arguments) -> Value:
    """(backend). A framework that starts the group for the script passes no backend."""
    if arguments.positional:
        nccl = any_of(when & _is_nccl(m, backend) for when, backend in options(arguments.positional[0]))
        names = [one.value for _, one in options(arguments.positional[0]) if isinstance(one, Const)]
        also_on_cpu = any(name is None or "cpu:" in str(name) for name in names)
        m.emit(GroupStarted(m.now(), nccl, _local_rank_name(m), also_on_cpu))
        m.state(ProcessState).nccl |= m.path & nccl
    m.state(ProcessState).in_group |= m.path
    return NONE


def _local_rank_name(m: Machine) -> str | None:
    frame = m.frame
    while frame.caller and not frame.scope.module.shown:
        frame = frame.caller
    slots = frame.scope.slots
    return next((str(name) for name in slots.values if m.read(slots, name) == Rank("local")), None)


def _is_nccl(m: Machine, backend: Value) -> Condition:
    if isinstance(backend, Const):
        return certain(backend.value is None or "nccl" in str(backend.value).lower())
    if isinstance(backend, Unknown) and backend.input and backend.input.default:
        return cuda.left_at_default(m, backend) & any_of(w & _is_nccl(m, d) for w, d in options(backend.input.default))
    return certain(isinstance(backend, External) and backend.name.endswith("NCCL"))


@native("torch.distributed.is_initialized")
def _is_initialized(m: Machine, arguments: Arguments) -> Value:
    process = m.state(ProcessState)
    return boolean(process.in_group | (process.maybe_in_group & ~process.left_group & LAUNCHED))


@native("torch.distributed.destroy_process_group")
def _destroy_process_group(m: Machine, arguments: Arguments) -> Value:
    if not arguments.values():
        m.state(ProcessState).in_group &= ~m.path
        m.state(ProcessState).left_group |= m.path
    return NONE


@native("fx.collective")
def _collective(m: Machine, arguments: Arguments) -> Value:
    """(operation, what=the operation in backquotes)"""
    operation = string_of(arguments.get(0)) or ""
    m.emit(CollectiveCalled(m.now(), string_of(arguments.get(1)) or f"`{operation}`", operation))
    return Unknown()


@native("fx.uses_nccl")
def _uses_nccl(m: Machine, arguments: Arguments) -> Value:
    return boolean(m.state(ProcessState).nccl)


@native("fx.in_thread")
def _in_thread(m: Machine, arguments: Arguments) -> Value:
    """(function, *arguments). The current device and the grad mode belong to a thread, so both start afresh."""
    return elsewhere(m, "thread", arguments)


@native("fx.in_process")
def _in_process(m: Machine, arguments: Arguments) -> Value:
    """(function, *arguments)"""
    return elsewhere(m, "process", arguments)


@native("fx.in_task")
def _in_task(m: Machine, arguments: Arguments) -> Value:
    """(function)"""
    return elsewhere(m, "process", arguments, TASK)


def elsewhere(m: Machine, kind: Literal["thread", "process"], arguments: Arguments, name: str = "") -> Value:
    with m.aside(ThreadState) if kind == "thread" else m.aside(ThreadState, ProcessState):
        m.state(ThreadState).selected, m.state(ThreadState).grad, m.loops = NEVER, ALWAYS, []
        with m.inside(kind, name):
            return calls.call(m, arguments.get(0), arguments.skip(1))


def is_in_worker(m: Machine) -> bool:
    return any(context.kind == "process" and context.name == WORKER for context in m.context.outwards())


class _Starting(Struct):
    # What `set_start_method` was last given, on any path.
    method: Value = NONE


@native("fx.set_start_method")
def _set_start_method(m: Machine, arguments: Arguments) -> Value:
    m.state(_Starting).method = arguments.get(0)
    return NONE


def start_method(m: Machine, asked: Value) -> StartMethod:
    """How children start, given a method's name, a multiprocessing context or None."""
    for source in (asked, m.state(_Starting).method):
        named = [m.read(one.slots, "_method") if isinstance(one, Instance) else one for _, one in options(source)]
        named = [one.input.default or one if isinstance(one, Unknown) and one.input else one for one in named]
        # A fork server imports the script too, and is as free of the parent's CUDA state.
        if Const("spawn") in named or Const("forkserver") in named:
            return "spawn"
        for method in ("fork", "default", "after-cuda"):
            if Const(method) in named:
                return method
        if any(one != NONE for one in named):
            return "unknown"
    return "inherited" if m.context.nearest("process") else "default"


@native("fx.is_several")
def _is_several(m: Machine, arguments: Arguments) -> Value:
    """Whether a `devices` or `nprocs` value is known to ask for more than one. None where that is not known."""

    def one(count: Value) -> Value:
        if isinstance(count, Container):
            count = containers.length(m, count)
        if isinstance(count, Unknown) and count.input and isinstance(count.input.default, Const):
            several = ~compare(m, count, "==", Const(1)) & truth(m, count) & ~compare(m, count, "==", Const("auto"))
            return choose([(several, TRUE), (~several, FALSE if count.input.default == Const(1) else NONE)])
        if isinstance(count, Const) and isinstance(count.value, str) and count.value != "auto":
            listed = [index for index in count.value.split(",") if index.strip()]
            return Const(len(listed) > 1 if "," in count.value else count.value not in ("0", "1"))
        if isinstance(count, Count) or (isinstance(count, Const) and type(count.value) is int):
            return boolean(passes(m, count, (">", 1)) | passes(m, count, ("==", -1)))
        return NONE

    return m.each(arguments.get(0), one)


@native("fx.varies")
def _varies(m: Machine, arguments: Arguments) -> Value:
    """Whether the value may differ from one process to the next."""
    return boolean(any_of(when for when, value in options(arguments.get(0)) if not isinstance(value, Const)))


@native("fx.asks_for_one_device")
def _asks_for_one_device(m: Machine, arguments: Arguments) -> Value:
    m.state(JobState).asks_for_one_device = True
    return NONE


@native("fx.launches_inside")
def _launches_inside(m: Machine, arguments: Arguments) -> Value:
    """On any path: Fabric refuses `launch()` in a process that its command line started."""
    m.state(JobState).launches_inside = True
    return _starts_its_own_ranks(m, arguments)


@native("fx.unless_launched_inside")
def _unless_launched_inside(m: Machine, arguments: Arguments) -> Value:
    return NONE if m.state(JobState).launches_inside else _starts_its_own_ranks(m, arguments)


@native("fx.starts_its_own_ranks")
def _starts_its_own_ranks(m: Machine, arguments: Arguments) -> Value:
    m.state(JobState).own_launcher = cast(Launcher, string_of(arguments.get(0)))
    return NONE
