"""Tests of the rank, of the counts of ranks and GPUs, and of numbers on which the ranks may disagree."""

from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO, RANK_ZERO, Condition, certain, work_done
from auditor.analysis.domain.rank_variation import From, comes_from
from auditor.analysis.domain.values import Choice, Const, Count, DefaultIndex, Rank, Unknown, Value, is_tensor
from auditor.analysis.interpreter.python.hooks import Test
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.python.predicates import TRUTHY, numbers_near, outcome, related, truth
from auditor.analysis.interpreter.tracking import rank_dependence, rank_picks, rank_tests
from auditor.frameworks.ranks import RANK_GUARDS, is_a_guess, rank_scope
from auditor.sources.python import ir


def passes(m: Machine, value: Value, test: Test) -> Condition | None:
    """None if it is none of these. A choice comes here whole, and then option by option."""
    match value:
        case Choice():
            _note_test_for_presence(m, value, test)
        case Unknown():
            return _passes_as_a_rank(m, value, test)
        case Rank():
            return _rank_passes(m, value, test)
        case Count():
            return _passes_from(m, value, 2, test)
        case DefaultIndex():
            return certain(outcome(test, 0))
    return None


def _passes_from(m: Machine, number: Value, least: int, test: Test) -> Condition:
    outcomes = {outcome(test, sample) for sample in (least, 1 << 20, *numbers_near(test)) if sample >= least}
    return certain(outcomes.pop()) if len(outcomes) == 1 else related(m, m.symbol(number), test)


def _rank_passes(m: Machine, rank: Rank, test: Test) -> Condition:
    """Rank 0 is told apart from the others, which all behave alike unless the test picks among them."""
    zero = LOCAL_RANK_ZERO if rank.scope == "local" else RANK_ZERO
    if isinstance(test[1], str) and test[1].isdigit():
        test = (test[0], int(test[1]))
    others = _passes_from(m, rank, 1, test)
    return (zero & certain(outcome(test, 0))) | (~zero & others)


def _passes_as_a_rank(m: Machine, value: Unknown, test: Test) -> Condition | None:
    scope = "global" if value.is_the_rank else rank_scope(value.name)
    if scope and outcome(test, 0) != outcome(test, 1) == outcome(test, 2):
        holds = _rank_passes(m, Rank(scope), test)
    elif value.name in RANK_GUARDS and test in (TRUTHY, ("==", True)) and not (value.input and value.input.default):
        holds = LOCAL_RANK_ZERO if RANK_GUARDS[value.name] == "local" else RANK_ZERO
    else:
        return None
    if is_a_guess(value.name) and not comes_from(value, From.RANK):
        if _is_a_size(m, value, test):
            return None
        rank_tests.mark(m, "guess")
    return holds


def _is_a_size(m: Machine, value: Unknown, test: Test) -> bool:
    """As the rank of a matrix is: it has a positive default, or the code insists that it be positive."""
    default, node = value.input and value.input.default, m.site.node
    insists = isinstance(node, ir.Assert) or (isinstance(node, ir.If) and ir.Raise in map(type, node.body))
    return (insists and test[0] in ("<", ">")) or (isinstance(default, Const) and outcome((">", 0), default.value))


def _note_test_for_presence(m: Machine, value: Choice, test: Test) -> None:
    """Of a loss or else 0, `!= 0` asks which of the two it is. A computed loss is all but never exactly 0."""
    if (test == TRUTHY or test[1] == 0) and any(one == Const(0) for _, one in value.options):
        losses = [one for _, one in value.options if isinstance(one, Unknown) and is_tensor(one) and one.tracked]
        m.state(rank_dependence.Origins).losses_or_zero.update(losses)


def note_opened(m: Machine, value: Unknown, test: Test, fresh: Condition) -> None:
    m.state(rank_dependence.Origins).tested[fresh.atom] = rank_dependence.Tested(value, test, work_done())
    rank_picks.note_test(m, value, fresh)


def compared(m: Machine, left: Value, operator: str, right: Value, holds: Condition) -> Condition:
    """Where only some ranks update a number, what matters is that they may disagree, not how."""
    if isinstance(left, Choice) and isinstance(right, Const):
        _note_test_for_presence(m, left, (operator, right.value))
    disputed = rank_dependence.one_sided_write(m, left) or rank_dependence.one_sided_write(m, right)
    if disputed and holds and ~holds and not any(rank_dependence.picks_ranks(m, side) for side in (holds, ~holds)):
        return truth(m, comparison(m, left, operator, right))
    return holds


def comparison(m: Machine, left: Value, operator: str, right: Value) -> Value:
    """The result of one that cannot be worked out."""
    if isinstance(left, Choice) or isinstance(right, Choice):
        return rank_dependence.note(m, Unknown("comparison"), (left, right))
    name = "comparison" if operator == "==" or isinstance(left, Rank) or isinstance(right, Rank) else "ordering"
    return rank_dependence.note(m, m.symbol((left, operator, right), name), (left, right))
