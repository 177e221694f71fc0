"""Conditions: boolean formulas over the tests that a job makes, as reduced ordered binary decision diagrams.

Equal formulas are the same object, so joining two branches gives back the condition that held before them. The newest
atom is always on top, which makes entering a branch a constant-time step; BDD libraries fix the order in advance.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count

_serials = count(1)


def work_done() -> int:
    """A clock that advances with every atom and node made."""
    return next(_serials)


class Atom:
    """One test. An atom with clauses is about a free input; without, about something that the scan cannot know."""

    __slots__ = ("clauses", "default", "nodes", "order")

    def __init__(self, clauses: tuple[str, str] | None, default: bool | None) -> None:
        self.order = next(_serials)
        # What to say when it is false, and when it is true. An empty clause goes without saying.
        self.clauses = clauses
        self.default = default
        self.nodes: dict[tuple[Condition, Condition], Condition] = {}


class Condition:
    """True in a boolean context if it can hold."""

    __slots__ = ("atom", "conjunctions", "high", "low", "negation", "order")

    def __init__(self, atom: Atom, low: Condition | None = None, high: Condition | None = None) -> None:
        self.atom = atom
        self.order = atom.order
        self.low = self if low is None else low
        self.high = self if high is None else high
        self.negation: Condition | None = None
        self.conjunctions: dict[Condition, Condition] = {}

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

    @property
    def is_opaque(self) -> bool:
        """Whether its newest test is of something that the scan cannot know."""
        return self.low is not self and self.atom.clauses is None

    def clauses(self) -> list[str]:
        """Names the way to meet this condition that strays least from the inputs' defaults."""
        costs: dict[Condition, float] = {ALWAYS: 0, NEVER: float("inf")}

        def cost(node: Condition) -> float:
            if node not in costs:
                costs[node] = min(branch_cost(node, False), branch_cost(node, True))
            return costs[node]

        def branch_cost(node: Condition, value: bool) -> float:
            return cost(node.high if value else node.low) + bool(_clause(node.atom, value))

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
        next(_serials)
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


# The scenarios: a launcher has set RANK, LOCAL_RANK and WORLD_SIZE; the process is first on its node; first of all.
LAUNCHED = new_condition(("", ""))
LOCAL_RANK_ZERO = new_condition(("", ""))
RANK_ZERO = LOCAL_RANK_ZERO & new_condition(("", ""))
