"""Processes that a script starts while it is being imported, which is what a spawned child does first."""

from typing import Literal

from msgspec import Struct

from auditor.analysis.timeline.events.data import ProcessesStarted
from auditor.analysis.timeline.events.device import CudaUsed
from auditor.analysis.timeline.events.ranks import GroupStarted, MultiProcess
from auditor.analysis.timeline.executed import Executed
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Edit, Location
from auditor.sources.python import ir
from auditor.sources.python.walking import is_main_guard, last_name, walk
from auditor.sources.search.platforms import spawning_platform

# Ways in which code tells the first process from its children.
_ASKS_WHO = frozenset({"parent_process", "current_process", "_inheriting"})


class UnguardedStart(Struct, frozen=True):
    event: ProcessesStarted
    # The script's own top-level code that leads to it.
    at: Location
    fails: Literal["always", "on its platform", "where fork is not the default", "after CUDA"]
    # What shows that the project runs where fork is not the default.
    platform: str | None
    # The other places that start processes.
    others: tuple[ProcessesStarted, ...]


def unguarded_start(timeline: Timeline) -> UnguardedStart | None:
    """The surest one. A single guard mends them all."""
    starts = [each for each in timeline.of(ProcessesStarted) if each.method not in ("fork", "unknown")]
    starts = [each for each in starts if not each.context.nearest("main", "process") and each.guard.is_plausible]
    if timeline.library:
        # A script that only assigns is not known as one, but a file outside any package is hardly a library.
        starts = [each for each in starts if _is_top_level_of_a_loose_file(timeline, each)]
    if not starts:
        return None
    code = starts[0].code
    # Children import neither a notebook nor a package's `__main__`.
    if code.script.path.suffix != ".py" or code.script.path.name == "__main__.py" or _has_another_guard(code):
        return None
    sure = [each for each in starts if each.method == "spawn" or _follows_cuda(timeline, each)]
    usual = [each for each in starts if each.method == "default"]
    event = (sure or usual or starts)[0]
    others = tuple({each.at: each for each in starts if each.at != event.at}.values())
    if sure or not usual:
        return UnguardedStart(event, _top_level_site(event), "always" if sure else "after CUDA", None, others)
    platform = spawning_platform(code.root, code.script.path, only_python=_needs_linux(timeline))
    if platform is None and _needs_linux(timeline):
        return None
    fails: Literal["on its platform", "where fork is not the default"]
    fails = "on its platform" if platform else "where fork is not the default"
    return UnguardedStart(event, _top_level_site(event), fails, platform, others)


def guard_edit(timeline: Timeline, start: UnguardedStart, guard: str) -> list[Edit] | None:
    """Only for a script that ends in the one call that does all its work, and that no other file imports."""
    body, script = start.event.code.top_level, start.event.code.script.shown
    last = body[-1]
    if not isinstance(last, ir.Evaluate) or last.span[1] != 1 or not Location(script, *last.span).contains(start.at):
        return None
    if any(_top_level_site(other) != start.at for other in start.others) or timeline.syntax.is_imported(script):
        return None
    return [Edit(script, last.span[0], 1, last.span[0], 1, f"{guard}\n    ")]


def _is_top_level_of_a_loose_file(timeline: Timeline, event: ProcessesStarted) -> bool:
    outermost = next((each for each in event.context.outwards() if each.parent and not each.parent.parent), None)
    return outermost is not None and outermost.kind == "import" and event.code.script.shown not in timeline.packaged


def _top_level_site(event: ProcessesStarted) -> Location:
    entered = [each for each in event.context.outwards() if each.kind in ("call", "import")]
    entered = [each for each in entered if not isinstance(each.site.node, ir.Opaque)]
    return entered[-1].site.location if entered else event.at


def _has_another_guard(code: Executed) -> bool:
    """An early exit unless `__name__` is `__main__`, such a test inside a function, or a question to the process."""
    leaves = [
        statement
        for statement in code.top_level
        if isinstance(statement, ir.If) and is_main_guard(statement) and not _tests_for_equality(statement.test)
    ]
    nested = any(is_main_guard(node) for node in walk(code.functions))
    stored = [node.value for node in code.top_level if isinstance(node, ir.Assign)]
    named = any(isinstance(node, ir.Constant) and node.value == "__main__" for node in walk(stored))
    tests = [node.test for block in code.blocks for node in block.nodes if isinstance(node, ir.If)]
    return bool(leaves) or nested or named or any(last_name(node) in _ASKS_WHO for node in walk(tests))


def _tests_for_equality(test: ir.Expr) -> bool:
    return not isinstance(test, ir.Unary) and not (isinstance(test, ir.Compare) and test.operators == ["!="])


def _follows_cuda(timeline: Timeline, start: ProcessesStarted) -> bool:
    uses = (use for use in timeline.of(CudaUsed) if use.allocates)
    return start.method == "after-cuda" and any(use.precedes(start) and use.guard & start.guard for use in uses)


def _needs_linux(timeline: Timeline) -> bool:
    """NCCL and DeepSpeed run nowhere else."""
    return any(group.nccl for group in timeline.of(GroupStarted)) or any(
        each.launcher == "deepspeed" for each in timeline.of(MultiProcess)
    )
