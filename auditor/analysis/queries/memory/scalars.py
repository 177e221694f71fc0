"""Which tensors hold a single number."""

from auditor.analysis.domain.graphs import unknowns_in
from auditor.analysis.domain.values import Unknown, Value
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.tensors import REDUCTIONS, SAME_VALUES


def holds_only_scalars(timeline: Timeline, value: Value) -> bool:
    """Losses, reductions over all dimensions, and copies of those."""
    methods = {call.result: call for call in timeline.calls if isinstance(call.result, Unknown)}

    def all_are_scalars(held: Value) -> bool:
        nodes = [node for _, node in unknowns_in(held)]
        return bool(nodes) and all(map(is_scalar, nodes))

    def is_scalar(node: Unknown) -> bool:
        if timeline.graphs.is_a_loss(node):
            return True
        if node.selects:
            return all(map(all_are_scalars, node.sources))
        call = methods.get(node)
        if not (call and isinstance(method := call.callee, Unknown) and method.owner):
            return False
        if method.name in REDUCTIONS:
            return not call.arguments.values()
        return method.name in SAME_VALUES and method.owner is not node and all_are_scalars(method.owner)

    return all_are_scalars(value)
