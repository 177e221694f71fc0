"""What a loader's workers do with CUDA."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.values import Container, Unknown, Value, options
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.data import DatasetAlone, LoaderBuilt, MovedToSetting
from auditor.analysis.timeline.events.device import CudaUsed
from auditor.analysis.timeline.events.launch import Documented, Launched
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Doubt, Harm

# These ask the driver and leave torch's own CUDA state alone, so they work in a forked child.
_HARMLESS = (".is_available", ".device_count")
_PER_SAMPLE = ("__getitem__", "__getitems__", "__iter__")


class CudaInWorker(Struct, frozen=True):
    use: CudaUsed
    # None in library code that builds no loader.
    built: LoaderBuilt | None
    when: Condition
    doubts: set[Doubt]
    # The use put the samples on the GPU beforehand, and the worker indexes them there.
    resident: bool = False

    @property
    def harm(self) -> Harm:
        """Workers that are spawned on purpose can use CUDA, at the price of their contexts."""
        return "slight" if self.built and self.built.method == "spawn" else "real"

    @property
    def if_gpu(self) -> str | None:
        """A clause, if the device is a setting that may or may not name a GPU."""
        return self.use.only if isinstance(self.use.device, Unknown) else None


def cuda_in_workers(timeline: Timeline) -> Iterator[CudaInWorker]:
    for built in timeline.of(LoaderBuilt):
        uses = [(each, False) for each in _uses_among(built.work) if not each.call.endswith(_HARMLESS)]
        made = {value.made_at for value in _indexed(built.sample)}
        uses += [(each, True) for each in timeline.of(CudaUsed) if each.at in made and each.allocates]
        for use, resident in uses if not built.workers.guessed else ():
            if (when := use.guard & built.guard & built.workers.some).is_plausible:
                yield CudaInWorker(use, built, when, _doubts(timeline, use, built, when), resident)
    methods = {f"{each.dataset.cls.name}.{name}" for each in timeline.of(DatasetAlone) for name in _PER_SAMPLE}
    for use in _uses_among(timeline.events) if methods else ():
        calls = use.context.enclosing("call")
        allocates = use.allocates or isinstance(use.device, Unknown)
        if calls and calls[-1].name in methods and allocates and use.guard.is_plausible:
            yield CudaInWorker(use, None, use.guard, reach(timeline, use))


def _doubts(timeline: Timeline, use: CudaUsed, built: LoaderBuilt, when: Condition) -> set[Doubt]:
    is_unknown = (isinstance(use.device, Unknown) and use.only) or built.method == "unknown"
    return reach(timeline, use, when) | doubt("unknown-value", is_unknown) | _doubts_about_workers(timeline, built)


def _doubts_about_workers(timeline: Timeline, built: LoaderBuilt) -> set[Doubt]:
    """Such a data set is the very reason for a default of no workers."""
    commands = (*timeline.of(Launched), *timeline.of(Documented))
    if built.workers.usual == 0:
        return doubt("not-launched", not any(command.settles() & built.workers.some for command in commands))
    return doubt("conditional", built.workers.usual is None)


def _uses_among(events: list[Event]) -> Iterator[CudaUsed]:
    for event in events:
        if isinstance(event, CudaUsed):
            yield event
        elif isinstance(event, MovedToSetting):
            yield CudaUsed(event.moment, "`.to()`", "context", Unknown(), f"when `{event.label}` is a GPU")


def _indexed(sample: Value, depth: int = 3) -> Iterator[Unknown]:
    """The tensors of a sample that are parts of other tensors."""
    for _, one in options(sample):
        if isinstance(one, Unknown) and one.role == "tensor" and one.owner is not None:
            yield one
        elif isinstance(one, Container) and depth:
            yield from (part for item in one.contents() for part in _indexed(item, depth - 1))
