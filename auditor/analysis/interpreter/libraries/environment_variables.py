"""What the job finds in its environment variables."""

from auditor.analysis.domain.choices import boolean, choose, may_be_missing, or_else
from auditor.analysis.domain.conditions import LAUNCHED
from auditor.analysis.domain.values import (
    MISSING,
    NONE,
    Arguments,
    Const,
    Count,
    Input,
    Rank,
    Unknown,
    Value,
    string_of,
)
from auditor.analysis.interpreter.libraries import environment, native
from auditor.analysis.interpreter.python import containers, predicates
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.environment import VariableRead, VariableRemoved
from auditor.analysis.timeline.events.ranks import MultiProcess
from auditor.frameworks.ranks import RANK_VARIABLES, SIZE_VARIABLES, TORCHRUN_VARIABLES


@native("os.environ.__getitem__")
def _get_item(m: Machine, arguments: Arguments) -> Value:
    return read(m, arguments.get(0), MISSING)


@native("os.environ.__contains__")
def _contains(m: Machine, arguments: Arguments) -> Value:
    return boolean(~predicates.compare(m, read(m, arguments.get(0), NONE), "==", NONE))


@native("os.environ.__setitem__")
def _set_item(m: Machine, arguments: Arguments) -> Value:
    environment.write(m, *arguments.positional)
    return NONE


@native("os.environ.__delitem__", "os.environ.pop", "os.unsetenv")
def _delete_item(m: Machine, arguments: Arguments) -> Value:
    m.emit(VariableRemoved(m.now(), string_of(arguments.get(0))))
    return Unknown()


def read(m: Machine, key: Value, default: Value) -> Value:
    """With `default` missing, the variable is taken to be set."""
    return m.each(key, lambda one: read_variable(m, name, default) if (name := string_of(one)) else Unknown())


def read_variable(m: Machine, name: str, default: Value) -> Value:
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
