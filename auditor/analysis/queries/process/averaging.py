"""Where a job has its ranks average their gradients."""

from collections.abc import Iterator

from auditor.analysis.domain.values import Unknown, Value, options
from auditor.analysis.timeline.events.data import DataParallel
from auditor.analysis.timeline.events.models import Wrapped
from auditor.analysis.timeline.events.ranks import CollectiveCalled
from auditor.analysis.timeline.timeline import Timeline, asked_once

_WRAPPERS = {"ddp": "DDP", "apex": "DDP", "fsdp": "FSDP", "fully_shard": "FSDP", "prepared": "the prepared model"}


@asked_once
def gradient_averaging(timeline: Timeline) -> Iterator[DataParallel]:
    yield from timeline.of(DataParallel)
    for wrapped in timeline.of(Wrapped):
        if wrapped.kind in _WRAPPERS:
            yield DataParallel(wrapped.moment, _WRAPPERS[wrapped.kind], False)
    for event in timeline.of(CollectiveCalled):
        calls = timeline.calls_at(event.moment.site.node) if event.operation == "all_reduce" else []
        if any(_is_a_gradient(call.arguments.get(0, "tensor")) for call in calls):
            yield DataParallel(event.moment, event.what, False)


def _is_a_gradient(value: Value) -> bool:
    """`parameter.grad`, or its `data`."""
    members = (one for _, one in options(value) if isinstance(one, Unknown))
    return any(one.owner is not None and (one.name == "grad" or _is_a_gradient(one.owner)) for one in members)
