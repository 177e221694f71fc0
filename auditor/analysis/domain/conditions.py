"""Conditions: boolean formulas over the tests that a job makes, as reduced ordered binary decision diagrams.

Equal formulas are the same object, so joining two branches gives back the condition that held before them. The newest
atom is always on top, which makes entering a branch a constant-time step; BDD libraries fix the order in advance.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count

_serials = count(1)
_deadline = float("inf")
_HEAVIEST = 1 << 20
# A larger number would be one more object for each node.
_LARGEST_SHARED_INT = 256

# A clock that advances with every atom and node made, and whenever it is read.
work_done = _serials.__next__


class OutOfBudget(Exception):
    pass


def allow_work(amount: float) -> None:
    """After this many more nodes, making one raises `OutOfBudget`."""
    global _deadline
    _deadline = work_done() + amount


class Atom:
    """One test. An atom with clauses is about a free input; without, about something that the scan cannot know."""

    __slots__ = ("clauses", "default", "nodes", "offered", "order", "restrictions", "stands_for", "unlikely")

    def __init__(self, clauses: tuple[str, str] | None, default: bool | None, unlikely: bool = False) -> None:
        self.order = work_done()
        # What to say when it is false, and when it is true. An empty clause goes without saying.
        self.clauses = clauses
        self.default = default
        # It stands for an exception that the code guards against and does not expect.
        self.unlikely = unlikely
        # It stands for a setting that the project itself offers, which says more than a flag of the scan's choosing.
        self.offered = False
        # A condition that grew too large. This atom takes its place, and has lost its ties to all others.
        self.stands_for: Condition | None = None
        self.nodes: dict[tuple[Condition, Condition], Condition] = {}
        self.restrictions: dict[tuple[Condition, Condition], Condition] = {}


class Condition:
    """True in a boolean context if it can hold."""

    __slots__ = ("at_least", "atom", "conjunctions", "high", "low", "negation", "order", "size", "stand_in", "weight")

    def __init__(self, atom: Atom, low: Condition | None = None, high: Condition | None = None) -> None:
        self.atom = atom
        self.order = atom.order
        self.low = self if low is None else low
        self.high = self if high is None else high
        self.negation: Condition | None = None
        self.conjunctions: dict[Condition, Condition] | None = None
        self.stand_in: Condition | None = None
        if low is None or high is None:
            weight = size = 0
        else:
            weight, size = 1 + low.weight + high.weight, 1 + low.size + high.size
        # Its size if no node were shared.
        self.weight: int = weight if weight < _HEAVIEST else _HEAVIEST
        # What counting its nodes has shown so far: there are at most `size`, and at least `at_least`.
        self.size: int = size if size <= _LARGEST_SHARED_INT else _HEAVIEST
        self.at_least = 0

    def __and__(self, other: Condition) -> Condition:
        if self is other or other is ALWAYS:
            return self
        if self is ALWAYS:
            return other
        if self is NEVER or other is NEVER or self.negation is other:
            return NEVER
        if self.order < other.order:
            self, other = other, self
        known = self.conjunctions
        if known is None:
            known = self.conjunctions = {}
        elif other in known:
            return known[other]
        if self.order == other.order:
            result = _node(self.atom, _both(self.low, other.low), _both(self.high, other.high))
        else:
            result = _node(self.atom, _both(self.low, other), _both(self.high, other))
        known[other] = result
        return result

    def __or__(self, other: Condition) -> Condition:
        return _negated(_both(_negated(self), _negated(other)))

    def __invert__(self) -> Condition:
        negation = self.negation
        if negation is None:
            negation = self.negation = _node(self.atom, _negated(self.low), _negated(self.high))
            negation.negation = self
        return negation

    def implies(self, other: Condition) -> bool:
        return _both(self, _negated(other)) is NEVER

    def given(self, known: Condition) -> Condition:
        """A condition that is the same wherever `known` holds, and usually much smaller."""
        return self if known is ALWAYS or known is NEVER else _restricted(self, known)

    def possibly(self) -> Condition:
        """The inputs and scenarios for which some outcome of the opaque tests makes it hold."""
        return self._for_some(lambda atom: atom.clauses is None)

    def surely_on(self, path: Condition) -> Condition:
        """The part of `path` on which it holds however the opaque tests come out."""
        return path & ~(path & ~self).possibly()

    def unblurred_on(self, path: Condition) -> Condition:
        """The part of `path` on which it holds however the stand-ins for large conditions come out."""
        return path & ~(path & ~self)._for_some(lambda atom: atom.stands_for is not None)

    def _for_some(self, is_free: Callable[[Atom], bool]) -> Condition:
        known: dict[Condition, Condition] = {ALWAYS: ALWAYS, NEVER: NEVER}

        def project(node: Condition) -> Condition:
            if node not in known:
                low, high = project(node.low), project(node.high)
                known[node] = low | high if is_free(node.atom) else _node(node.atom, low, high)
            return known[node]

        return project(self)

    def exceeds(self, size: int) -> bool:
        if self.size <= size or self.at_least > size:
            return self.size > size
        seen, pending, counted = {ALWAYS, NEVER}, [self], 0
        for node in pending:
            if node not in seen:
                if (counted := counted + 1) > size:
                    self.at_least = counted
                    return True
                seen.add(node)
                pending += (node.low, node.high)
        self.size = self.at_least = counted
        return False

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
        """Its departures in words. They are for the reader, and no decision may rest on them."""
        return list(dict.fromkeys(_clause(*departure) for departure in self.departures()))

    def departures(self) -> list[tuple[Atom, bool]]:
        """The tests that must come out otherwise than by default, on the way to meet it that has the fewest."""
        costs: dict[Condition, float] = {ALWAYS: 0, NEVER: float("inf")}

        def cost(node: Condition) -> float:
            if node not in costs:
                costs[node] = min(branch_cost(node, False), branch_cost(node, True))
            return costs[node]

        def branch_cost(node: Condition, value: bool) -> float:
            own = 100 if value and node.atom.unlikely else bool(_clause(node.atom, value))
            return cost(node.high if value else node.low) + own * (0.9 if node.atom.offered else 1)

        taken = []
        node = self
        while node.low is not node:
            value = branch_cost(node, True) < branch_cost(node, False)
            taken.append((node.atom, value))
            node = node.high if value else node.low
        return [step for step in reversed(taken) if _clause(*step)]


class _Never(Condition):
    """Only this one has a method for its truth, which makes a test of any other cost no call."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return False


# As plain functions, the operators recurse without growing the C stack.
_both, _negated = Condition.__and__, Condition.__invert__


def _clause(atom: Atom, value: bool) -> str:
    return atom.clauses[value] if atom.clauses and value != atom.default else ""


_TERMINAL = Atom(None, None)
ALWAYS = Condition(_TERMINAL)
NEVER: Condition = _Never(_TERMINAL)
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
        if work_done() > _deadline:
            raise OutOfBudget
        node = atom.nodes[low, high] = Condition(atom, low, high)
    return node


def _restricted(node: Condition, known: Condition) -> Condition:
    """Coudert and Madre's `restrict`."""
    if known is ALWAYS or node.low is node:
        return node
    if node is known or node.negation is known:
        return certain(node is known)
    # Results are kept on the newer atom, so that the scenario's hold on to no job's conditions.
    newer = node.atom if node.order > known.order else known.atom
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
    test.atom.stands_for = condition
    return surely | (possibly & test)


# The scenarios: a launcher has set RANK, LOCAL_RANK and WORLD_SIZE; the process is first on its node; first of all.
LAUNCHED = new_condition(("", ""))
LOCAL_RANK_ZERO = new_condition(("", ""))
_FIRST_NODE = new_condition(("", ""))
RANK_ZERO = LOCAL_RANK_ZERO & _FIRST_NODE


def _make_every_scenario() -> None:
    """Jobs share these nodes. If the first to need one made it, a job's clock would depend on those before it."""
    made = [NEVER, ALWAYS]
    for atom in (LAUNCHED.atom, LOCAL_RANK_ZERO.atom, _FIRST_NODE.atom):
        made = [_node(atom, low, high) for low in made for high in made]


_make_every_scenario()
