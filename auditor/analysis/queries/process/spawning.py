"""Processes that a script starts while it is being imported, which is what a spawned child does first."""

from typing import Literal

from msgspec import Struct

from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.data import MainTested, ProcessesStarted
from auditor.analysis.timeline.events.device import CudaUsed
from auditor.analysis.timeline.events.ranks import GroupStarted, MultiProcess
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Doubt, Edit, Harm, Location
from auditor.sources.files.reading import relative_name
from auditor.sources.python import ir
from auditor.sources.search.platforms import spawning_platform

Failing = Literal["always", "on its platform", "where fork is not the default", "after CUDA"]


class UnguardedStart(Struct, frozen=True):
    event: ProcessesStarted
    # The script's own top-level code that leads to it.
    at: Location
    fails: Failing
    harm: Harm
    doubts: set[Doubt]
    # What shows that the project runs where fork is not the default.
    platform: str | None
    # The other places that start processes.
    others: tuple[ProcessesStarted, ...]


def unguarded_start(timeline: Timeline) -> UnguardedStart | None:
    """The surest one. A single guard mends them all."""
    starts = [each for each in timeline.of(ProcessesStarted) if _is_repeated_by_children(timeline, each)]
    if not starts:
        return None
    sure = [each for each in starts if each.method == "spawn" or _follows_cuda(timeline, each)]
    usual = [each for each in starts if each.method == "default"]
    event = (sure or usual or starts)[0]
    fails: Failing = "always" if sure else "after CUDA"
    platform = None
    if usual and not sure:
        platform = spawning_platform(event.root, event.script, only_python=_needs_linux(timeline))
        if platform is None and _needs_linux(timeline):
            return None
        fails = "on its platform" if platform else "where fork is not the default"
    harm: Harm = "slight" if fails == "where fork is not the default" else "real"
    doubts = doubt("unknown-value", fails == "after CUDA") or doubt("conditional", fails != "always")
    others = tuple({each.at: each for each in starts if each.at != event.at}.values())
    return UnguardedStart(event, _top_level_site(event), fails, harm, doubts | reach(timeline, event), platform, others)


def guard_edit(timeline: Timeline, start: UnguardedStart, guard: str) -> list[Edit] | None:
    """Only for a script that ends in the one call that does all its work, and that no other file imports."""
    script = _script_of(start.event)
    last = timeline.syntax.top_level(script)[-1]
    if not isinstance(last, ir.Evaluate) or last.span[1] != 1 or not Location(script, *last.span).contains(start.at):
        return None
    if any(_top_level_site(other) != start.at for other in start.others) or timeline.syntax.is_imported(script):
        return None
    return [Edit(script, last.span[0], 1, last.span[0], 1, f"{guard}\n    ")]


def _is_repeated_by_children(timeline: Timeline, start: ProcessesStarted) -> bool:
    if start.method in ("fork", "unknown") or start.context.nearest("main", "process") or not start.guard.is_plausible:
        return False
    # Children import neither a notebook nor a package's `__main__`.
    if start.script.suffix != ".py" or start.script.name == "__main__.py":
        return False
    if any(test.precedes(start) and not test.context.nearest("process") for test in timeline.of(MainTested)):
        return False
    return not timeline.library or _is_top_level_of_a_loose_file(timeline, start)


def _is_top_level_of_a_loose_file(timeline: Timeline, event: ProcessesStarted) -> bool:
    """A script that only assigns is not known as one, but a file outside any package is hardly a library."""
    outermost = next((each for each in event.context.outwards() if each.parent and not each.parent.parent), None)
    return outermost is not None and outermost.kind == "import" and _script_of(event) not in timeline.packaged


def _script_of(event: ProcessesStarted) -> str:
    return relative_name(event.script, event.root)


def _top_level_site(event: ProcessesStarted) -> Location:
    entered = [each for each in event.context.outwards() if each.kind in ("call", "import")]
    entered = [each for each in entered if not isinstance(each.site.node, ir.Opaque)]
    return entered[-1].site.location if entered else event.at


def _follows_cuda(timeline: Timeline, start: ProcessesStarted) -> bool:
    uses = (use for use in timeline.of(CudaUsed) if use.allocates)
    return start.method == "after-cuda" and any(use.precedes(start) and use.guard & start.guard for use in uses)


def _needs_linux(timeline: Timeline) -> bool:
    """NCCL and DeepSpeed run nowhere else."""
    return any(group.nccl for group in timeline.of(GroupStarted)) or any(
        each.launcher == "deepspeed" for each in timeline.of(MultiProcess)
    )
