"""Whether anything depends on the device, or on the list of devices, that a fix would change."""

from auditor.analysis.queries.fixes.callees import Callee
from auditor.analysis.queries.fixes.following import Follower, Risk, Use
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.timeline import Timeline
from auditor.sources.python import ir

# Their result is not on the tensor's own device, or does not depend on it.
_LEAVE_THE_DEVICE = ("to", "cuda", "cpu", "item", "tolist", "shape", "size", "dtype", "numel", "keys")
_PARTS = ("get", "pop", "items", "values", "copy", "clone", "detach", "float", "half", "bfloat16", "contiguous")
_OF_KEYS = ("startswith", "endswith", "replace", "removeprefix", "split")
# They copy the values, or move the model, to where they are needed.
_PLACE_IT = ("load_state_dict", "fit", "validate", "test", "predict")
_LIBRARY_RESTORES = (".set_rng_state", ".set_peft_model_state_dict")


class _CheckpointUses(Follower):
    def attribute(self, node: ir.Attribute) -> Use:
        if node.name in _LEAVE_THE_DEVICE or node.name in _OF_KEYS:
            return "end"
        return "goes on" if node.name in _PARTS else Risk.UNFOLLOWED

    def operand(self, node: ir.Binary | ir.Compare | ir.AugmentedAssign) -> Use:
        if isinstance(node, ir.Compare):
            # A test takes one number, and torch compares a single number on the CPU with one on any device.
            is_a_test = isinstance(self.syntax.parent(node), ir.If | ir.While | ir.Conditional | ir.Boolean | ir.Assert)
            return "end" if is_a_test or node.operators[0] in ("in", "not in", "is", "is not") else Risk.UNFOLLOWED
        operands = (node.left, node.right) if isinstance(node, ir.Binary) else (node.value,)
        counts = node.operator in ("%", "//") or any(isinstance(one, ir.Constant) for one in operands)
        return "goes on" if counts else Risk.UNFOLLOWED

    def argument(self, argument: ir.Argument, call: ir.Call, callee: Callee) -> Use:
        if callee.kind == "method" and callee.name in _PLACE_IT:
            assigns = len(call.arguments) > 2 or any(one.keyword == "assign" for one in call.arguments)
            return Risk.HARM if callee.name == "load_state_dict" and assigns else "end"
        if callee.name in ("collections.OrderedDict", "copy.deepcopy"):
            return "goes on"
        return "end" if callee.name.endswith(_LIBRARY_RESTORES) else super().argument(argument, call, callee)


class _DeviceListUses(Follower):
    def argument(self, argument: ir.Argument, call: ir.Call, callee: Callee) -> Use:
        takes_a_count = callee.name.endswith(("Trainer", "Fabric")) and argument.keyword in ("devices", "gpus")
        return "end" if takes_a_count else Risk.UNFOLLOWED


def risk_of_loading_onto_the_cpu(timeline: Timeline, load: Event) -> Risk:
    return _CheckpointUses(timeline).follow([load.moment.site])


def risk_of_passing_a_count(timeline: Timeline, search: Event) -> Risk:
    """In place of the list of GPUs that this call gives."""
    return _DeviceListUses(timeline).follow([search.moment.site])
