"""Whether anything needs the autograd history that a fix would drop."""

from collections.abc import Callable, Iterator

from auditor.analysis.domain.sites import Site
from auditor.analysis.queries.fixes.callees import Callee, callees_of
from auditor.analysis.queries.fixes.following import Follower, Risk, Use
from auditor.analysis.queries.memory.evaluation import RecordedEvaluation
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.memory import HookAdded, ModelRun
from auditor.analysis.timeline.events.models import Backward
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks import tensors as table
from auditor.frameworks.conventions import LOSS_FUNCTION_NAME, TRAINED_MODEL_NAME
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

_TAKES_A_GRADIENT = frozenset({"backward", "manual_backward", "autograd"})
_READS_THE_GRAPH = frozenset({"grad", "grad_fn", "requires_grad", "is_leaf", "register_hook", "retain_grad"})
# They combine the ranks' tensors, or scale a loss.
_FRAMEWORK_METHODS = ("gather", "gather_for_metrics", "all_gather", "reduce", "pad_across_processes", "scale")
_WEIGHTS = ("weight", "bias", "parameters", "named_parameters")


class _GraphUses(Follower):
    def attribute(self, node: ir.Attribute) -> Use:
        if node.name in _TAKES_A_GRADIENT:
            return Risk.HARM
        if node.name in _READS_THE_GRAPH:
            return Risk.UNFOLLOWED
        return "end" if node.name in table.NOT_TENSORS or node.name in table.WITHOUT_GRAPH else "goes on"

    def operand(self, node: ir.Binary | ir.Compare | ir.AugmentedAssign) -> Use:
        return "end" if isinstance(node, ir.Compare) else "goes on"

    def argument(self, argument: ir.Argument, call: ir.Call, callee: Callee) -> Use:
        module, _, name = callee.name.rpartition(".")
        if name in _TAKES_A_GRADIENT or callee.name == "torch.autograd.grad":
            return Risk.HARM
        in_place = name.endswith("_") or any(one.keyword == "out" for one in call.arguments)
        if callee.kind == "library" and module in table.FUNCTION_MODULES and not in_place:
            return "end" if name in table.NOT_TENSORS | table.WITHOUT_GRAPH | {"save"} else "goes on"
        if callee.kind == "library" and module == "torch.distributed" and name in ("all_reduce", "reduce", "broadcast"):
            return "end"
        if callee.kind == "layer" or callee.name in table.DIFFERENTIABLE_FUNCTIONS:
            return "goes on"
        if callee.kind in ("method", "tensor method"):
            if in_place:
                return "keeps"
            if callee.kind == "tensor method" or name in _FRAMEWORK_METHODS or name in table.WITHOUT_GRAPH:
                return "goes on"
        if callee.kind == "given" and (TRAINED_MODEL_NAME.match(name) or LOSS_FUNCTION_NAME.search(name)):
            return Risk.DOUBT
        return super().argument(argument, call, callee)


def risk_of_detaching(timeline: Timeline, store: Event) -> Risk:
    """The value that this assignment, or this call of a container's method, keeps."""
    path, node = store.moment.site
    match node:
        case (
            ir.Assign(value=value) | ir.AugmentedAssign(value=value) | ir.Call(arguments=[*_, ir.Argument(value=value)])
        ):
            return _GraphUses(timeline).follow([Site(path, value)])
    return Risk.UNFOLLOWED


def keeps_graphs(timeline: Timeline) -> bool:
    """Whether a backward pass of the job may leave its graph for another."""
    calls = (event.moment.site.node for event in timeline.of(Backward))
    arguments = [call.arguments for call in calls if isinstance(call, ir.Call)]
    asked = (one.keyword in ("retain_graph", "create_graph") or one.star for given in arguments for one in given)
    return any(asked) or any(len(given) > 1 for given in arguments)


def blocks_for_no_grad(timeline: Timeline, found: RecordedEvaluation) -> Iterator[tuple[Site, Risk]]:
    """The evaluation's function, then its loop, each with the risk of turning autograd off in all of it."""
    syntax = timeline.syntax
    path, node = found.scope.site if found.scope.kind == "loop" else found.run.moment.site
    if not syntax.knows(path, node):
        return
    if function := found.function:
        around = (one for one in syntax.outwards(node) if isinstance(one, ir.FunctionDef))
        for block in (one for one in around if one.name == function.name.rpartition(".")[2]):
            yield Site(path, block), _risk_of_no_grad(timeline, block, lambda one: one.name == function.name)
    if found.scope.kind == "loop":
        yield Site(path, node), _risk_of_no_grad(timeline, node, lambda one: one.site.node is node)


def _risk_of_no_grad(timeline: Timeline, block: ir.Node, is_the_block: Callable[[Context], bool]) -> Risk:
    uses = _GraphUses(timeline)
    all_contexts = {outer for context in {call.context for call in timeline.calls} for outer in context.outwards()}
    contexts = set(filter(is_the_block, all_contexts))
    made = [call for call in timeline.calls if not contexts.isdisjoint(call.context.outwards())]
    entered = {
        id(function): function
        for call in made
        if timeline.syntax.knows(*call.site) and (function := timeline.syntax.function_of(call.site.node))
    }
    written = {id(node): node for node in walk([block])}
    around = timeline.syntax.function_of(block)
    blocks = [block, *(one for one in entered.values() if one is not around)]
    uses.note(_risk_inside(timeline, list(blocks)))
    # A hook gets the layers' outputs without a call that could be followed.
    if any("forward" in hook.method for hook in timeline.of(HookAdded)):
        uses.note(Risk.UNFOLLOWED)

    models = [run.moment.site for run in timeline.of(ModelRun) if not contexts.isdisjoint(run.context.outwards())]
    sources = [*models, *(call.site for call in made if timeline.graphs.attached(call.result))]
    starts = (node for node in walk(blocks) if _may_start_a_graph(timeline, node))
    sources += [Site(timeline.syntax.path_of(node), timeline.syntax.call_of(node) or node) for node in starts]
    # What a function that is called from the block returns is the result of that call, which is a source itself.
    uses.follow((site for site in sources if id(site.node) not in written), callers=(None,))
    return uses.follow(site for site in sources if id(site.node) in written)


def _may_start_a_graph(timeline: Timeline, node: ir.Node) -> bool:
    """Weights that are read directly, and a model that is called on a path which the job does not take."""
    if isinstance(node, ir.Call):
        unreached = not timeline.calls_at(node)
        return unreached and any(callee.kind in ("given", "project") for callee in callees_of(timeline).of(node))
    return isinstance(node, ir.Attribute) and node.name in _WEIGHTS


def _risk_inside(timeline: Timeline, blocks: list[ir.Node]) -> Risk:
    """Whether this code, or any that it calls, takes a gradient of its own."""
    risk, seen = Risk.NONE, set(map(id, blocks))
    for block in blocks:
        for node in walk([block]):
            if last_name(node) in _TAKES_A_GRADIENT | _READS_THE_GRAPH | {"requires_grad_"}:
                return Risk.HARM
            for callee in callees_of(timeline).of(node) if isinstance(node, ir.Call) else ():
                if callee.name.startswith(("torch.autograd.", "torch.func.")) and "Variable" not in callee.name:
                    return Risk.HARM
                if callee.definition and id(callee.definition) not in seen:
                    seen.add(id(callee.definition))
                    blocks.append(callee.definition)
                risk = max(risk, {"unseen": Risk.UNFOLLOWED, "given": Risk.DOUBT}.get(callee.kind, Risk.NONE))
    return risk
