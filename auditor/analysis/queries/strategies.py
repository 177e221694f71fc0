"""How a job's framework is told to shard its model, wherever that is written."""

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.settings import Opaque
from auditor.analysis.domain.values import Value
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.config import Kind, Reader, StrategyChosen
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Location, Related
from auditor.model.launch import Launch
from auditor.sources.configs import Plain


class Strategy(Struct, frozen=True):
    kind: Kind
    # The ZeRO stage. None if the config cannot be read.
    stage: int | None
    reader: Reader
    # The call at which it takes effect. Its guard says when.
    event: Event
    # The place that asks for it, as a link in a chain of evidence.
    asked_at: Related
    # The command that chooses it, if one does.
    launch: Launch | None = None
    # The settings that are known, by dotted name as the config spells them: `fsdp_use_orig_params`.
    settings: tuple[tuple[str, Plain], ...] = ()
    places: tuple[tuple[str, Location], ...] = ()
    # The one model that it is for, if the call names one.
    model: Value | None = None

    @property
    def when(self) -> Condition:
        return self.event.guard

    def setting(self, name: str) -> Plain:
        return dict(self.settings).get(name)

    def place(self, name: str) -> Location | None:
        """Where a setting is written. One that has its default stands where the strategy is asked for."""
        return dict(self.places).get(name)


def strategies(timeline: Timeline) -> list[Strategy]:
    return [
        Strategy(
            event.kind,
            event.stage,
            event.reader,
            event,
            Related.at(event.asked_at, _describe(event)),
            event.launch,
            tuple((one.name, one.value) for one in event.settings if not isinstance(one.value, Opaque | tuple)),
            tuple((one.name, one.at) for one in event.settings),
            event.model,
        )
        for event in timeline.of(StrategyChosen)
    ]


def _describe(event: StrategyChosen) -> str:
    if event.kind != "zero":
        return "turns FSDP on"
    return f"turns ZeRO-{event.stage} on" if event.stage else "turns DeepSpeed on"
