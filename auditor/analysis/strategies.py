"""How a job's framework is told to shard its model, wherever that is written."""

from dataclasses import dataclass
from typing import Literal

from auditor.analysis.conditions import Condition
from auditor.analysis.events import Event, Zero3Enabled
from auditor.analysis.timeline import Timeline
from auditor.model.finding import Related
from auditor.model.launch import Launch

Reader = Literal["deepspeed", "lightning", "fabric", "transformers", "accelerate"]


@dataclass(frozen=True)
class Strategy:
    kind: Literal["zero", "fsdp1", "fsdp2"]
    # The ZeRO stage.
    stage: int | None
    reader: Reader
    # The call at which it takes effect. Its guard says when.
    event: Event
    # The place that asks for it, as a link in a chain of evidence.
    asked_at: Related
    # The command that chooses it, if one does.
    launch: Launch | None = None
    # The settings that are known, by dotted name as the config spells them: `fsdp_use_orig_params`.
    settings: tuple[tuple[str, bool | int | float | str | None], ...] = ()

    @property
    def when(self) -> Condition:
        return self.event.guard


def strategies(timeline: Timeline) -> list[Strategy]:
    return [
        Strategy("zero", 3, "transformers", event, Related.at(event.at, "turns ZeRO-3 on"))
        for event in timeline.of(Zero3Enabled)
    ]
