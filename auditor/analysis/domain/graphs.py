"""Questions about the autograd graph. They are asked after the job has run, when every backward pass is known."""

from collections.abc import Callable, Iterable

from auditor.analysis.domain.choices import LARGEST_CONDITION
from auditor.analysis.domain.conditions import ALWAYS, NEVER, Condition
from auditor.analysis.domain.values import NONE, Container, Instance, Unknown, Value, is_tensor, options
from auditor.model.finding import Location

# A hidden attribute: only the name of the function that made it says that it has a graph.
GUESSED = "<guessed>"


class Graphs:
    def __init__(self, roots: Iterable[Value], differentiated: Iterable[Value]) -> None:
        """Backward passes start at `roots`, and `torch.autograd.grad` at `differentiated`."""
        starts = list(roots)
        self._roots = {node for root in starts for _, node in unknowns_in(root)}
        self._differentiated = graph_of(differentiated)
        self._backpropagated = graph_of(starts)
        # A loss has a graph even if the scan did not see where it came from, and so has its only operand.
        losses = ancestors(starts, lambda node: not node.needs_proof and len(_operands(node)) == 1)
        self._losses = {node for node in losses if not node.input and node.role != "batch"}
        self._attached: dict[Unknown, Condition] = {}
        self._proven: set[Unknown] = set()

    def take_as_recorded(self, weights: Iterable[Unknown]) -> None:
        """Something other than a backward pass has shown that autograd is on where these are used."""
        if new := set(weights) - self._proven:
            self._proven |= new
            self._attached.clear()

    def is_a_loss(self, node: Unknown) -> bool:
        """Whether a backward pass starts at it."""
        return node in self._roots

    def is_backpropagated(self, value: Value) -> bool:
        return any(node in self._backpropagated for _, node in unknowns_in(value))

    def is_needed(self, value: Value) -> bool:
        """Whether a gradient is taken through it, in either way."""
        return self.is_backpropagated(value) or any(node in self._differentiated for _, node in unknowns_in(value))

    def is_freed(self, value: Value) -> bool:
        """Whether a backward pass released the activations behind it."""
        return any(node in self._backpropagated and self._starts_a_graph(node) for node in graph_of([value]))

    def is_guessed(self, value: Value, apart_from: Value = NONE) -> bool:
        """Whether a guess from a name is all that ties it to a loss or to a model's weights."""
        known = _with_latest(apart_from)

        def is_traced(node: Unknown) -> bool:
            is_proven = GUESSED not in node.slots.values or (node in self._backpropagated and not node.origin)
            return bool(node.tracked) and is_proven and node not in known

        behind = filter(is_traced, ancestors([value], is_traced))
        return not any(self._starts_a_graph(node) and self.attached(node) for node in behind)

    def holds_tensor(self, value: Value) -> bool:
        return any(when.is_plausible and (is_tensor(node) or self.attached(node)) for when, node in unknowns_in(value))

    def attached(self, value: Value) -> Condition:
        """When it has autograd history."""
        result = NEVER
        for when, node in unknowns_in(value):
            if node not in self._attached:
                self._attached[node] = self._is_attached(node)
            result = _either(result, when & self._attached[node])
        return result

    def depends_on(self, value: Value, earlier: Value, *, computed: bool) -> Condition:
        """When its graph includes `earlier`. With `computed`, being `earlier` itself does not count."""
        targets = _with_latest(earlier)
        known: dict[tuple[Unknown, bool], Condition] = {}

        def search(start: Value, counts: bool) -> Condition:
            found = NEVER
            for when, node in unknowns_in(start):
                if (node, counts) not in known:
                    known[node, counts] = visit(node, counts)
                found = _either(found, when & known[node, counts])
            return found

        def visit(node: Unknown, counts: bool) -> Condition:
            if node in targets:
                return ALWAYS if counts else NEVER
            found = NEVER
            # A function that the scan cannot see may be the very one that detaches.
            if node.tracked and (not node.needs_proof or (node.owner and self._is_proven(node))):
                for source in node.sources:
                    found = _either(found, search(source, counts or not node.selects))
            return found & node.tracked

        return search(value, not computed)

    def adds_graph(self, value: Value, earlier: list[Value]) -> bool:
        """Whether it has history that did not come from the `earlier` values."""
        known = {node for one in earlier for node in _with_latest(one)}
        behind = ancestors([value], lambda node: bool(node.tracked) and node not in known)
        return any(node not in known and self._starts_a_graph(node) and self.attached(node) for node in behind)

    def is_surely_tensor(self, value: Value, at: Location, depth: int = 8) -> bool:
        """On every path, so that a tensor's method can be called on it in the statement `at`."""
        return depth > 0 and all(
            isinstance(node, Unknown) and self._is_surely_tensor(node, at, depth) for _, node in options(value)
        )

    def _is_surely_tensor(self, node: Unknown, at: Location, depth: int) -> bool:
        is_made_here = node.made_at is not None and (node.made_at.path, node.made_at.line) == (at.path, at.line)
        if (node.may_be_number or (node.replaces_a_number and not is_made_here)) and node not in self._losses:
            return False
        if node.selects:
            return all(self.is_surely_tensor(source, at, depth - 1) for source in node.sources)
        if self._starts_a_graph(node):
            return True
        if node.role == "output":
            return False
        parts = node.owner is not None and node.role == "tensor"
        return (
            parts
            or (is_tensor(node) and not node.sources)
            or (not node.needs_proof and any(self.is_surely_tensor(source, at, depth - 1) for source in node.sources))
        )

    def forward_behind(self, value: Value) -> Location | None:
        """The last call of a model that its graph comes from."""
        starts = [node for node in graph_of([value]) if node.origin and self.attached(node)]
        return max(starts, key=lambda node: node.slots.age).origin if starts else None

    def _starts_a_graph(self, node: Unknown) -> bool:
        return bool(node.origin) or node in self._losses

    def _is_proven(self, node: Unknown) -> bool:
        """Going over all of a dict's values meets the one that a backward pass went through."""
        if node in self._backpropagated or node in self._proven:
            return True
        whole = node.owner
        is_any_item = isinstance(whole, Unknown) and not node.origin and node not in whole.slots.values.values()
        return is_any_item and whole in self._backpropagated

    def _is_attached(self, node: Unknown) -> Condition:
        if node in self._losses and not node.selects:
            return node.tracked if node.sources else ALWAYS
        if not node.tracked or (node.needs_proof and not self._is_proven(node)):
            return NEVER
        found = ALWAYS if node.origin else NEVER
        for source in node.sources:
            found = _either(found, self.attached(source))
        return found & node.tracked


def unknowns_in(value: Value, depth: int = 3) -> list[tuple[Condition, Unknown]]:
    found: list[tuple[Condition, Unknown]] = []
    for when, option in options(value):
        if isinstance(option, Unknown):
            found.append((when, option))
        elif depth:
            found += [(when & inner, node) for held in _held_by(option) for inner, node in unknowns_in(held, depth - 1)]
    return found


def _with_latest(value: Value) -> set[Unknown]:
    """Reading a joined tensor on the path that last wrote it gives what was written."""
    nodes = {node for _, node in unknowns_in(value)}
    return nodes.union(*(_with_latest(node.latest[1]) for node in nodes if node.latest))


def _held_by(value: Value) -> Iterable[Value]:
    if isinstance(value, Instance) and value.cls.is_dataclass:
        return value.slots.values.values()
    return value.contents() if isinstance(value, Container) else ()


def ancestors(values: Iterable[Value], follow: Callable[[Unknown], bool] = lambda _: True) -> dict[Unknown, None]:
    """These values and all that they were computed from, nearest first."""
    found = dict.fromkeys(node for value in values for _, node in unknowns_in(value))
    pending = list(found)
    for node in pending:
        for source in node.sources if follow(node) else ():
            for _, parent in unknowns_in(source):
                if parent not in found:
                    found[parent] = None
                    pending.append(parent)
    return found


def graph_of(values: Iterable[Value]) -> dict[Unknown, None]:
    """The ancestors that a backward pass from these values would meet."""
    return ancestors(values, lambda node: bool(node.tracked))


def _either(found: Condition, more: Condition) -> Condition:
    """One way for a graph to exist is enough for a finding, so further ones are dropped once there are many."""
    return found if found.exceeds(LARGEST_CONDITION) else found | more


def _operands(node: Unknown) -> list[Value]:
    return [source for source in node.sources if not (isinstance(source, Unknown) and source.input)]
