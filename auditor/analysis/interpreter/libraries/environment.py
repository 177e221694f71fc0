"""The calls that read and set environment variables, and that start programs which inherit them."""

import re

from auditor.analysis.domain.choices import choose, may_be_missing, or_else, when_equal
from auditor.analysis.domain.devices import follows_the_rank
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Const,
    Container,
    Device,
    Rank,
    Unknown,
    Value,
    options,
    string_of,
    words_in,
)
from auditor.analysis.interpreter.libraries import cuda, environment_variables, native
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.device import MaskSet, ProgramStarted
from auditor.frameworks.cuda_calls import MASK

_USES_NO_GPU = re.compile(r"\s*(git|nvidia-smi|mkdir|cp|mv|rm|ln|ls|tar|unzip|wget|curl|pip|hostname|scontrol|echo)\b")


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
    return environment_variables.read(m, arguments.get(0, "key"), or_else(arguments.get(1, "default"), NONE))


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
