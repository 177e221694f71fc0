"""Environment variables: what the job finds in them, sets, and passes on to the programs that it starts."""

import re

from auditor.analysis.domain.choices import boolean, choose, may_be_missing, or_else, when_equal
from auditor.analysis.domain.conditions import LAUNCHED
from auditor.analysis.domain.devices import follows_the_rank
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Const,
    Container,
    Count,
    Device,
    Input,
    Rank,
    Unknown,
    Value,
    options,
    string_of,
    words_in,
)
from auditor.analysis.interpreter.libraries import cuda, native
from auditor.analysis.interpreter.python import containers, predicates
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.device import MaskSet, ProgramStarted
from auditor.analysis.timeline.events.environment import VariableRead, VariableRemoved
from auditor.analysis.timeline.events.ranks import MultiProcess
from auditor.frameworks.cuda_calls import MASK
from auditor.frameworks.ranks import RANK_VARIABLES, SIZE_VARIABLES, TORCHRUN_VARIABLES

_USES_NO_GPU = re.compile(r"\s*(git|nvidia-smi|mkdir|cp|mv|rm|ln|ls|tar|unzip|wget|curl|pip|hostname|scontrol|echo)\b")


@native("os.environ.__getitem__")
def _get_item(m: Machine, arguments: Arguments) -> Value:
    return read(m, arguments.get(0), MISSING)


@native("os.environ.__contains__")
def _contains(m: Machine, arguments: Arguments) -> Value:
    return boolean(~predicates.compare(m, read(m, arguments.get(0), NONE), "==", NONE))


@native("os.environ.__setitem__")
def _set_item(m: Machine, arguments: Arguments) -> Value:
    write(m, *arguments.positional)
    return NONE


@native("os.environ.__delitem__", "os.environ.pop", "os.unsetenv")
def _delete_item(m: Machine, arguments: Arguments) -> Value:
    m.emit(VariableRemoved(m.now(), string_of(arguments.get(0))))
    return Unknown()


def read(m: Machine, key: Value, default: Value) -> Value:
    """With `default` missing, the variable is taken to be set."""
    return m.each(key, lambda one: _read(m, name, default) if (name := string_of(one)) else Unknown())


def _read(m: Machine, name: str, default: Value) -> Value:
    value = m.read(m.state(ProcessState).environment, name)
    return or_else(value, _inherited(m, name, default)) if may_be_missing(value) else value


def _inherited(m: Machine, name: str, default: Value) -> Value:
    if m.frame.scope.module.shown:
        m.emit(VariableRead(m.now(), name))
    if name not in RANK_VARIABLES and name not in SIZE_VARIABLES:
        variable = m.symbol((containers.ENVIRON, name, default if isinstance(default, Const) else None), name)
        variable.input = Input(f"${name}", default if isinstance(default, Const) else None)
        return variable
    value = Rank(RANK_VARIABLES[name]) if name in RANK_VARIABLES else Count("ranks")
    is_set = LAUNCHED
    if name not in TORCHRUN_VARIABLES:
        cluster = m.symbol((containers.ENVIRON, name.partition("_")[0]))
        cluster.input = cluster.input or Input(f"${name}", NONE)
        is_set &= predicates.truth(m, cluster)
    elif m.frame.scope.module.shown:
        reason = f"reads `{name}`, which a launcher sets"
        event = MultiProcess(m.now(LAUNCHED), reason, "weak", "torchrun", circumstantial=True)
        event.sets_local_rank, event.reads_global_rank = name == "LOCAL_RANK", name == "RANK"
        event.requires_local_rank = event.sets_local_rank and default is MISSING
        m.emit(event)
    return value if default is MISSING else choose([(is_set, value), (~is_set, default)])


def write(m: Machine, key: Value, value: Value) -> None:
    name = string_of(key)
    if name:
        m.write(m.state(ProcessState).environment, name, value)
    if name == MASK:
        _set_mask(m, value)


def _set_mask(m: Machine, mask: Value) -> None:
    m.emit(MaskSet(m.now(), mask))
    if follows_the_rank(mask):
        by_rank = choose((when, Device("cuda", one) if isinstance(one, Rank) else NONE) for when, one in options(mask))
        cuda.select(m, f"`{MASK}`", isolates=True, device=by_rank)


@native("os.getenv", "os.environ.get")
def _get(m: Machine, arguments: Arguments) -> Value:
    return read(m, arguments.get(0, "key"), or_else(arguments.get(1, "default"), NONE))


@native("os.environ.setdefault")
def _setdefault(m: Machine, arguments: Arguments) -> Value:
    value = _get(m, arguments)
    unset = when_equal(m.read(m.state(ProcessState).environment, string_of(arguments.get(0))), MISSING)
    if string_of(arguments.get(0)) == MASK:
        with m.assuming(unset):
            write(m, arguments.get(0), arguments.get(1))
    else:
        write(m, arguments.get(0), value)
    return value


@native("os.putenv")
def _putenv(m: Machine, arguments: Arguments) -> Value:
    """The driver sees it, and `os.environ` does not."""
    if string_of(arguments.get(0)) == MASK:
        _set_mask(m, arguments.get(1))
    return NONE


@native("os.environ.update")
def _update(m: Machine, arguments: Arguments) -> Value:
    given = arguments.get(0)
    entries = {key: m.read(given.entries, key) for key in given.entries.values} if isinstance(given, Container) else {}
    for name, value in (*entries.items(), *arguments.keywords.items()):
        if isinstance(name, str) and not may_be_missing(value):
            write(m, Const(name), value)
    return NONE


@native(
    *(f"subprocess.{name}" for name in ("run", "Popen", "call", "check_call", "check_output")),
    *(f"os.{name}" for name in ("system", "execv", "execve", "execvp", "execvpe", "execl", "execlp")),
)
def _start_program(m: Machine, arguments: Arguments) -> Value:
    command = arguments.get(0, "args")
    first = command.items[0][1] if isinstance(command, Container) and command.items else command
    if not _USES_NO_GPU.match(words_in(first)):
        m.emit(ProgramStarted(m.now()))
    return Unknown()
