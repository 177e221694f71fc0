"""Conditions: boolean formulas over the tests that a job makes, as reduced ordered binary decision diagrams.

Equal formulas are the same object, so joining two branches gives back the condition that held before them. The newest
atom is always on top, which makes entering a branch a constant-time step; BDD libraries fix the order in advance.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count

_serials = count(1)
_deadline = float("inf")


class OutOfBudget(Exception):
    pass


def allow_work(amount: float) -> None:
    """After this many more nodes, making one raises `OutOfBudget`."""
    global _deadline
    _deadline = work_done() + amount


def work_done() -> int:
    """A clock that advances with every atom and node made, and whenever it is read."""
    return next(_serials)


class Atom:
    """One test. An atom with clauses is about a free input; without, about something that the scan cannot know."""

    __slots__ = ("blurred", "clauses", "default", "nodes", "offered", "order", "unlikely")

    def __init__(self, clauses: tuple[str, str] | None, default: bool | None, unlikely: bool = False) -> None:
        self.order = next(_serials)
        # What to say when it is false, and when it is true. An empty clause goes without saying.
        self.clauses = clauses
        self.default = default
        # It stands for an exception that the code guards against and does not expect.
        self.unlikely = unlikely
        # It stands for a setting that the project itself offers, which says more than a flag of the scan's choosing.
        self.offered = False
        # It stands in for a condition that grew too large, and has lost that condition's ties to all others.
        self.blurred = False
        self.nodes: dict[tuple[Condition, Condition], Condition] = {}


class Condition:
    """True in a boolean context if it can hold."""

    __slots__ = ("atom", "conjunctions", "high", "low", "negation", "order", "restrictions", "stand_in", "weight")

    def __init__(self, atom: Atom, low: Condition | None = None, high: Condition | None = None) -> None:
        self.atom = atom
        self.order = atom.order
        self.low = self if low is None else low
        self.high = self if high is None else high
        self.negation: Condition | None = None
        self.conjunctions: dict[Condition, Condition] = {}
        self.restrictions: dict[tuple[Condition, Condition], Condition] | None = None
        self.stand_in: Condition | None = None
        # Its size if no node were shared.
        self.weight: int = 0 if low is None or high is None else min(1 + low.weight + high.weight, 1 << 20)

    def __bool__(self) -> bool:
        return self is not NEVER

    def __and__(self, other: Condition) -> Condition:
        return _both(self, other)

    def __or__(self, other: Condition) -> Condition:
        return _negated(_both(_negated(self), _negated(other)))

    def __invert__(self) -> Condition:
        return _negated(self)

    def implies(self, other: Condition) -> bool:
        return _both(self, _negated(other)) is NEVER

    def given(self, known: Condition) -> Condition:
        """A condition that is the same wherever `known` holds, and usually much smaller."""
        return _restricted(self, known) if known else self

    def possibly(self) -> Condition:
        """The inputs and scenarios for which some outcome of the opaque tests makes it hold."""
        return self._for_some(lambda atom: atom.clauses is None)

    def surely_on(self, path: Condition) -> Condition:
        """The part of `path` on which it holds however the opaque tests come out."""
        return path & ~(path & ~self).possibly()

    def unblurred_on(self, path: Condition) -> Condition:
        """The part of `path` on which it holds however the stand-ins for large conditions come out."""
        return path & ~(path & ~self)._for_some(lambda atom: atom.blurred)

    def _for_some(self, is_free: Callable[[Atom], bool]) -> Condition:
        known: dict[Condition, Condition] = {ALWAYS: ALWAYS, NEVER: NEVER}

        def project(node: Condition) -> Condition:
            if node not in known:
                low, high = project(node.low), project(node.high)
                known[node] = low | high if is_free(node.atom) else _node(node.atom, low, high)
            return known[node]

        return project(self)

    def exceeds(self, size: int) -> bool:
        if self.weight <= size:
            return False
        seen, pending = {ALWAYS, NEVER}, [self]
        while pending and len(seen) - 2 <= size:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += (node.low, node.high)
        return len(seen) - 2 > size

    def within(self, size: int) -> Condition:
        """Itself, or if it is larger, one opaque test that keeps only what it says about the scenario."""
        if self.stand_in is None:
            if not self.exceeds(size):
                return self
            self.stand_in = _stand_in(self)
            _negated(self).stand_in = _negated(self.stand_in)
        return self.stand_in

    @property
    def is_opaque(self) -> bool:
        """Whether its newest test is of something that the scan cannot know."""
        return self.low is not self and self.atom.clauses is None

    @property
    def is_about_the_scenario(self) -> bool:
        """Whether it tests nothing but the launcher and the rank."""
        return self.order <= RANK_ZERO.order

    @property
    def is_plausible(self) -> bool:
        """Whether it can hold without anything unlikely."""
        seen, pending = set(), [self]
        while pending and ALWAYS not in seen:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += (node.low,) if node.atom.unlikely else (node.low, node.high)
        return ALWAYS in seen

    def clauses(self) -> list[str]:
        """Names the way to meet this condition that strays least from the inputs' defaults."""
        costs: dict[Condition, float] = {ALWAYS: 0, NEVER: float("inf")}

        def cost(node: Condition) -> float:
            if node not in costs:
                costs[node] = min(branch_cost(node, False), branch_cost(node, True))
            return costs[node]

        def branch_cost(node: Condition, value: bool) -> float:
            own = 100 if value and node.atom.unlikely else bool(_clause(node.atom, value))
            return cost(node.high if value else node.low) + own * (0.9 if node.atom.offered else 1)

        said = []
        node = self
        while node.low is not node:
            value = branch_cost(node, True) < branch_cost(node, False)
            said.append(_clause(node.atom, value))
            node = node.high if value else node.low
        return list(dict.fromkeys(clause for clause in reversed(said) if clause))


def _clause(atom: Atom, value: bool) -> str:
    return atom.clauses[value] if atom.clauses and value != atom.default else ""


_TERMINAL = Atom(None, None)
ALWAYS = Condition(_TERMINAL)
NEVER = Condition(_TERMINAL)
ALWAYS.negation, NEVER.negation = NEVER, ALWAYS


def new_condition(clauses: tuple[str, str] | None = None, default: bool | None = None) -> Condition:
    return _node(Atom(clauses, default), NEVER, ALWAYS)


def unlikely_condition() -> Condition:
    return _node(Atom(None, None, unlikely=True), NEVER, ALWAYS)


def certain(value: object) -> Condition:
    return ALWAYS if value else NEVER


def any_of(conditions: Iterable[Condition]) -> Condition:
    result = NEVER
    for condition in conditions:
        result |= condition
    return result


def _node(atom: Atom, low: Condition, high: Condition) -> Condition:
    if low is high:
        return low
    node = atom.nodes.get((low, high))
    if node is None:
        if next(_serials) > _deadline:
            raise OutOfBudget
        node = atom.nodes[low, high] = Condition(atom, low, high)
    return node


def _negated(node: Condition) -> Condition:
    if node.negation is None:
        node.negation = _node(node.atom, _negated(node.low), _negated(node.high))
        node.negation.negation = node
    return node.negation


def _both(left: Condition, right: Condition) -> Condition:
    if left is right or right is ALWAYS:
        return left
    if left is ALWAYS:
        return right
    if left is NEVER or right is NEVER or left.negation is right:
        return NEVER
    if left.order < right.order:
        left, right = right, left
    result = left.conjunctions.get(right)
    if result is None:
        if left.order == right.order:
            result = _node(left.atom, _both(left.low, right.low), _both(left.high, right.high))
        else:
            result = _node(left.atom, _both(left.low, right), _both(left.high, right))
        left.conjunctions[right] = result
    return result


def _restricted(node: Condition, known: Condition) -> Condition:
    """Coudert and Madre's `restrict`."""
    if known is ALWAYS or node.low is node:
        return node
    if node is known or node.negation is known:
        return certain(node is known)
    # Results are kept on the newer operand, so that the scenario's conditions hold on to no job's.
    newer = node if node.order > known.order else known
    if newer.restrictions is None:
        newer.restrictions = {}
    result = newer.restrictions.get((node, known))
    if result is None:
        if known.order > node.order:
            result = _restricted(node, known.low | known.high)
        elif known.order < node.order:
            result = _node(node.atom, _restricted(node.low, known), _restricted(node.high, known))
        elif known.low is NEVER:
            result = _restricted(node.high, known.high)
        elif known.high is NEVER:
            result = _restricted(node.low, known.low)
        else:
            result = _node(node.atom, _restricted(node.low, known.low), _restricted(node.high, known.high))
        newer.restrictions[node, known] = result
    return result


def _stand_in(condition: Condition) -> Condition:
    possibly, surely = NEVER, ALWAYS
    seen, pending = set(), [condition]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if node.is_about_the_scenario:
                possibly, surely = possibly | node, surely & node
            else:
                pending += (node.low, node.high)
    test = new_condition()
    test.atom.blurred = True
    return surely | (possibly & test)


# The scenarios: a launcher has set RANK, LOCAL_RANK and WORLD_SIZE; the process is first on its node; first of all.
LAUNCHED = new_condition(("", ""))
LOCAL_RANK_ZERO = new_condition(("", ""))
RANK_ZERO = LOCAL_RANK_ZERO & new_condition(("", ""))
