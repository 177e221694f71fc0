"""What the job finds in its environment variables."""

from auditor.analysis.domain.choices import choose, may_be_missing, or_else
from auditor.analysis.domain.conditions import LAUNCHED
from auditor.analysis.domain.values import MISSING, NONE, Const, Count, External, Input, Rank, Unknown, Value, string_of
from auditor.analysis.interpreter.python import predicates
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.ranks import MultiProcess
from auditor.frameworks.ranks import RANK_VARIABLES, SIZE_VARIABLES, TORCHRUN_VARIABLES

ENVIRON = External("os.environ")


def read(m: Machine, key: Value, default: Value) -> Value:
    """With `default` missing, the variable is taken to be set."""
    return m.each(key, lambda one: read_variable(m, name, default) if (name := string_of(one)) else Unknown())


def read_variable(m: Machine, name: str, default: Value) -> Value:
    value = m.read(m.state(ProcessState).environment, name)
    return or_else(value, _inherited(m, name, default)) if may_be_missing(value) else value


def _inherited(m: Machine, name: str, default: Value) -> Value:
    if name not in RANK_VARIABLES and name not in SIZE_VARIABLES:
        variable = m.symbol((ENVIRON, name, default if isinstance(default, Const) else None), name)
        variable.input = Input(f"${name}", default if isinstance(default, Const) else None)
        return variable
    value = Rank(RANK_VARIABLES[name]) if name in RANK_VARIABLES else Count("ranks")
    is_set = LAUNCHED
    if name not in TORCHRUN_VARIABLES:
        cluster = m.symbol((ENVIRON, name.partition("_")[0]))
        cluster.input = cluster.input or Input(f"${name}", NONE)
        is_set &= predicates.truth(m, cluster)
    elif m.frame.scope.module.shown:
        reason = f"reads `{name}`, which a launcher sets"
        event = MultiProcess(m.now(LAUNCHED), reason, "weak", "torchrun", circumstantial=True)
        event.sets_local_rank, event.reads_global_rank = name == "LOCAL_RANK", name == "RANK"
        event.requires_local_rank = event.sets_local_rank and default is MISSING
        m.emit(event)
    return value if default is MISSING else choose([(is_set, value), (~is_set, default)])
