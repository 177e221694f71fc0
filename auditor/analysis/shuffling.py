"""Training passes over a `DistributedSampler` that repeat with the same order."""

from collections.abc import Iterator
from dataclasses import dataclass

from auditor.analysis.events import Backward, EpochSet, LoaderPassed, Unresolved
from auditor.analysis.timeline import Timeline
from auditor.analysis.values import Value
from auditor.model.finding import Location
from auditor.sources.python import ir
from auditor.sources.python.walking import walk


@dataclass(frozen=True)
class RepeatedOrder:
    event: LoaderPassed
    made_at: Location | None


def repeated_orders(timeline: Timeline) -> Iterator[RepeatedOrder]:
    passes = [event for event in timeline.of(LoaderPassed) if event.shuffled_by]
    if not passes or _may_be_set_unseen(timeline):
        return
    reseeded: set[Value | None] = {event.sampler for event in timeline.of(EpochSet)}
    for event in passes:
        sampler = event.shuffled_by
        if (
            sampler is None
            or sampler in reseeded
            or {"epoch", "seed"} & sampler.slots.values.keys()
            or not _trains(event, timeline)
        ):
            continue
        made_in = set(sampler.made_in.outwards())
        loops = [each for each in event.context.outwards() if each.kind == "loop" and each not in made_in]
        if loops and not loops[0].over_batches:
            yield RepeatedOrder(event, getattr(sampler.slots.values.get("_made_at"), "at", None))


def _may_be_set_unseen(timeline: Timeline) -> bool:
    """On an object that the scan lost track of, in a function that nothing calls, or in code that it cannot read."""
    mentions = (node for node in walk(timeline.uncalled) if isinstance(node, ir.Attribute))
    return (
        any(event.sampler is None for event in timeline.of(EpochSet))
        or any("epoch" in event.name.lower() for event in timeline.of(Unresolved))
        or any(node.name == "set_epoch" for node in mentions)
    )


def _trains(event: LoaderPassed, timeline: Timeline) -> bool:
    """Whether a backward pass comes before the next loader is read. Evaluation is not harmed by a fixed order."""
    later = [each for each in (*timeline.of(Backward), *timeline.of(LoaderPassed)) if event.precedes(each)]
    reachable = [each for each in later if each.guard & event.guard and each.at != event.at]
    following = min(reachable, key=lambda each: each.moment.order, default=None)
    loop = event.context.nearest("loop")
    return event.with_gradients and isinstance(following, Backward) and loop is not None and following.within(loop)
