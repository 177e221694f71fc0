"""CUDA work that lands on GPU 0 because its thread never selects a device."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import LOCAL_RANK_ZERO
from auditor.analysis.domain.devices import placements
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.device.library_code import on_ranks_or_near_them
from auditor.analysis.queries.device.selections import may_be_selected_unseen, owns_a_gpu
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Context
from auditor.analysis.timeline.events.device import CudaUsed
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt


class StrayThread(Struct, frozen=True):
    # The first use that is sure to have its effect, else the first of all.
    use: CudaUsed
    scenario: Scenario
    uses: list[CudaUsed]
    doubts: set[Doubt]


def threads_on_gpu_zero(timeline: Timeline) -> Iterator[StrayThread]:
    by_thread: defaultdict[Context, list[tuple[CudaUsed, Scenario]]] = defaultdict(list)
    for use in timeline.of(CudaUsed):
        thread = use.context.nearest("thread")
        if thread and _may_open_a_context(use):
            found = placements(use.device)
            when = (found["current"] | found["stale"]) & use.unselected & ~LOCAL_RANK_ZERO
            if scenario := on_ranks_or_near_them(timeline, use, when & owns_a_gpu(timeline, use)):
                by_thread[thread].append((use, scenario))
    for uses in by_thread.values():
        use, scenario = next(((use, scenario) for use, scenario in uses if not use.only), uses[0])
        doubts = reach(timeline, use, scenario) | doubt("conditional", use.effect != "context")
        doubts |= doubt("unfollowed", may_be_selected_unseen(timeline, scenario.when, use))
        yield StrayThread(use, scenario, [other for other, _ in uses], doubts | doubt("needs-a-run", use.only))


def _may_open_a_context(use: CudaUsed) -> bool:
    """GPU 0's stream opens a context as soon as it is used. Pinning reuses the context that the process has."""
    return not use.call.endswith(".pin_memory") and (use.effect == "context" or use.call.endswith("_stream"))
