"""A setting that is wrong, with the settings that make it so."""

from collections.abc import Iterator, Set
from dataclasses import dataclass

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.settings import Setting
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.config.use import doubts_of_use
from auditor.analysis.timeline.events.config import AccelerateConfigured, ConfigReader, DeepSpeedConfigured
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Doubt, Harm

Use = DeepSpeedConfigured | AccelerateConfigured


@dataclass(frozen=True)
class Flaw:
    # Which of its rule's cases it is.
    kind: str
    harm: Harm
    use: Use
    setting: Setting
    others: tuple[Setting, ...] = ()
    when: Condition = ALWAYS
    # Those about the flaw itself, once a job has the config.
    own_doubts: Set[Doubt] = frozenset()

    @property
    def reader(self) -> ConfigReader:
        if isinstance(self.use, DeepSpeedConfigured):
            return self.use.reader
        return "accelerate" if self.use.launch else "unknown"

    def doubts(self, timeline: Timeline) -> set[Doubt]:
        path, has_reader = self.setting.at.path, self.reader != "unknown"
        return doubts_of_use(timeline, self.use, path, has_reader=has_reader, when=self.when) | self.own_doubts


def flaw(
    kind: str, harm: Harm, use: DeepSpeedConfigured, setting: Setting, *others: Setting, when: Condition = ALWAYS
) -> Iterator[Flaw]:
    """The flaw, if the settings can hold together.

    Not if that takes luck in a test that the scan cannot know, or two flags that may be meant to exclude each other.
    """
    for one in (setting, *others):
        when &= one.when
    assumed = use.pinned & use.as_launched
    if not (use.guard & assumed & when):
        assumed = use.pinned
    reached = use.guard & assumed
    surely = reached & when & ~(reached & ~when).possibly()
    flags = set(surely.departures()) - set(reached.departures()) if surely else set()
    if surely and len(flags) <= 1:
        yield Flaw(kind, harm, use, setting, others, surely.given(assumed) & use.guard, doubt("conditional", flags))
