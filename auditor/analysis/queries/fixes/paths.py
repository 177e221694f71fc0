"""Whether what a fix adds holds on every path that gets to it: on the CPU, in one process, and for other callers."""

from auditor.analysis.domain.conditions import ALWAYS, LAUNCHED, any_of
from auditor.analysis.domain.methods import method_named
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import External, RankRead, Value, built_at, is_a
from auditor.analysis.queries.fixes.callees import callees_of
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.data import LoaderPassed
from auditor.analysis.timeline.events.device import CudaUsed, DeviceSelected
from auditor.analysis.timeline.events.ranks import GroupStarted, MultiProcess
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

_LOOKS_FOR_GPUS = tuple(
    f"torch.{module}.{name}" for module in ("cuda", "accelerator") for name in ("is_available", "device_count")
)


def looks_for_gpus(timeline: Timeline) -> bool:
    """The interpreter takes it that there are some, so it has not seen what such a job does without them."""
    return any(isinstance(call.callee, External) and call.callee.name in _LOOKS_FOR_GPUS for call in timeline.calls)


def always_comes_to_a_gpu(timeline: Timeline, site: Site) -> bool:
    """Whether each process that runs this statement also uses a GPU or selects one, whatever its flags are."""
    syntax, calls = timeline.syntax, timeline.calls_at(site.node)
    around = list(syntax.outwards(site.node)) if syntax.knows(*site) else []
    parts = around[: next((index for index, node in enumerate(around) if isinstance(node, ir.Stmt)), 0)]
    may_be_skipped = any(isinstance(node, ir.Boolean | ir.Conditional | ir.Comprehension) for node in parts)
    runs = any_of(call.guard for call in calls) if calls and not may_be_skipped else ALWAYS
    uses = [*(use for use in timeline.of(CudaUsed) if use.allocates), *timeline.of(DeviceSelected)]
    for use in uses:
        runs &= ~use.guard
    return not runs & timeline.survives


def may_share_a_gpu(timeline: Timeline) -> bool:
    """NCCL refuses two ranks on one GPU. Other backends let a job deal its ranks out over those that it finds."""
    return looks_for_gpus(timeline) and not all(group.guard.implies(group.nccl) for group in timeline.of(GroupStarted))


def surely_has_local_rank(timeline: Timeline, event: Event) -> bool:
    """The script fails without the variable, or each command that starts it as several ranks sets it."""
    evidence = timeline.of(MultiProcess)
    required = any_of(one.guard for one in evidence if one.requires_local_rank)
    if required and (event.guard & LAUNCHED).implies(required):
        return True
    by_place = {one.at: one for one in evidence}
    launches = [by_place.get(launch.location) for launch in timeline.launches if launch.starts_ranks]
    return bool(launches) and all(one and one.sets_local_rank for one in launches)


def has_other_callers(timeline: Timeline, site: Site) -> bool:
    """Whether the function around this place is also called from code that the job did not run."""
    syntax = timeline.syntax
    if not syntax.knows(*site):
        return True
    function = syntax.function_of(site.node)
    if function is None:
        return syntax.is_imported(site.path)
    owner = syntax.parent(function)
    name = owner.name if isinstance(owner, ir.ClassDef) and function.name == "__init__" else function.name
    calls = filter(None, map(syntax.call_of, syntax.named(name, site.path)))
    return syntax.importers(site.path) is None or not all(map(timeline.calls_at, calls))


def is_handed_to_unseen_code(timeline: Timeline, value: Value) -> bool:
    return any(one is value for one in callees_of(timeline).handed_over)


def has_ranks_without_a_launcher(timeline: Timeline, event: Event) -> bool:
    """Those have no `LOCAL_RANK`."""
    return timeline.on_several_ranks(event, ~LAUNCHED) is not None


def is_spelt_elsewhere(timeline: Timeline, key: str, at: Location) -> bool:
    """Whether the job's code has this key as a string or an attribute, apart from that place."""
    syntax = timeline.syntax
    mentions = (node for node in syntax.named(key) if isinstance(node, ir.Constant | ir.Attribute))
    return any(not at.contains(Location(syntax.path_of(node), *node.span)) for node in mentions)


def has_the_sampler(timeline: Timeline, event: LoaderPassed, loader: ir.Expr) -> bool | None:
    """Whether the expression is surely a loader with a sampler to tell the epoch. None if it is on some paths only."""
    passes = [other for other in timeline.of(LoaderPassed) if other.at == event.at]
    samplers = [one.shuffled_by for one in passes if one.shuffled_by and not one.batched]
    if not samplers or not all(
        method_named(one.cls, "set_epoch") or is_a(one, "DistributedSampler") for one in samplers
    ):
        return False
    made = _origins(timeline, loader) if timeline.syntax.knows(event.at.path, loader) else [loader]
    wraps = (isinstance(one, ir.Call) and last_name(one.callee) in ("tqdm", "enumerate", "iter") for one in made)
    if all(wraps):
        return False
    given = [
        one.value for call in made if isinstance(call, ir.Call) for one in call.arguments if one.keyword == "sampler"
    ]
    places = {built_at(sampler) for sampler in samplers}
    origins = (one for value in given for one in _origins(timeline, value))
    is_known = all(Location(timeline.syntax.path_of(one), *one.span) in places for one in origins)
    return (len(given) == len(made) and is_known) or None


def may_be_another_device(timeline: Timeline, trail: tuple[RankRead, ...]) -> bool:
    """Whether the last expression is something other than the rank on another path, or for another caller."""
    last = trail[-1]
    if not last.is_only_a_rank or not timeline.syntax.knows(last.path, last.node):
        return True
    origins = _origins(timeline, last.node)
    names_the_cpu = any(isinstance(part, ir.Constant) and part.value == "cpu" for part in walk(origins))
    others = (one for one in origins if not any(one is read.node for read in trail))
    is_handed_over = trail[0].function is not last.function
    return names_the_cpu or (is_handed_over and any(last_name(_callee(one)) != "get_rank" for one in others))


def _callee(node: ir.Expr) -> ir.Expr:
    return node.callee if isinstance(node, ir.Call) else node


def _origins(timeline: Timeline, node: ir.Expr) -> list[ir.Expr]:
    """What it stands for, through assignments and arguments."""
    found, pending, seen = [], [node], {id(node)}
    for one in pending:
        sources = timeline.syntax.assigned_to(one) if isinstance(one, ir.Name | ir.Attribute) else None
        found += [] if sources else [one]
        pending += [source for source in sources or () if id(source) not in seen]
        seen.update(map(id, sources or ()))
    return found
