"""What a loader's sampler is made of."""

from collections.abc import Iterator

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.values import Instance, Value, is_a, options
from auditor.analysis.timeline.executed import method_named, nodes_of
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name

DEEPEST_WRAPPING = 3

# A sampler, after the samplers that wrap it.
Nest = tuple[Instance, ...]


def nests(sampler: Value, around: Nest = (), when: Condition = ALWAYS) -> Iterator[tuple[Condition, Nest]]:
    """Each way down to a sampler that wraps no other. The way is empty for None, and for what the scan cannot see."""
    for its, option in options(sampler):
        if not isinstance(option, Instance):
            yield when & its, ()
        elif (inner := wrapped_by(option)) and len(around) < DEEPEST_WRAPPING:
            yield from nests(inner, (*around, option), when & its)
        else:
            yield when & its, (*around, option)


def wrapped_by(sampler: Instance) -> Value | None:
    for name, value in sampler.slots.values.items():
        if any(isinstance(option, Instance) and is_a(option, "Sampler") for _, option in options(value)):
            return value
        if name in ("sampler", "batch_sampler"):
            return value
    return None


def is_seeded_by_epoch(sampler: Instance) -> bool:
    """Whether its order stays the same until something outside it changes its epoch."""
    if method_named(sampler.cls, "__iter__") is None:
        return is_a(sampler, "DistributedSampler")
    if not (is_a(sampler, "DistributedSampler") or method_named(sampler.cls, "set_epoch")):
        return False
    nodes = nodes_of(sampler.cls, without=("__init__", "set_epoch", "load_state_dict"))
    calls = [node for node in nodes if isinstance(node, ir.Call)]
    written = [target for node in nodes if isinstance(node, ir.Assign) for target in node.targets]
    written += [node.target for node in nodes if isinstance(node, ir.AugmentedAssign)]
    if any(isinstance(target, ir.Attribute) and target.name.lstrip("_") in ("epoch", "seed") for target in written):
        return False
    if any(last_name(call.callee) == "set_epoch" for call in calls):
        return False
    reads_epoch = any(isinstance(node, ir.Attribute) and node.name.lstrip("_") == "epoch" for node in nodes)
    seeds = any(last_name(call.callee) in _SEEDING for call in calls)
    return (reads_epoch and seeds) or (is_a(sampler, "DistributedSampler") and any(map(_is_inherited_order, calls)))


_SEEDING = ("manual_seed", "seed", "Random", "RandomState", "default_rng")


def _is_inherited_order(call: ir.Call) -> bool:
    match call.callee:
        case ir.Attribute(name="__iter__", value=ir.Call(callee=ir.Name(name="super"))):
            return True
    return False
