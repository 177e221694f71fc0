"""A setting that is wrong, with the settings that make it so."""

from collections.abc import Iterator
from dataclasses import dataclass

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.settings import Setting
from auditor.analysis.timeline.events.config import AccelerateConfigured, DeepSpeedConfigured

Use = DeepSpeedConfigured | AccelerateConfigured


@dataclass(frozen=True)
class Flaw:
    # Which of its rule's cases it is.
    kind: str
    use: Use
    setting: Setting
    others: tuple[Setting, ...] = ()
    when: Condition = ALWAYS
    # It needs a flag beyond those that bring the job to this config.
    needs_a_flag: bool = False

    @property
    def reader(self) -> str:
        return self.use.reader if isinstance(self.use, DeepSpeedConfigured) else "accelerate"

    @property
    def is_certain(self) -> bool:
        """A job is known to read the config, and meets the flaw whenever it does."""
        is_used = (
            self.use.launch is not None if isinstance(self.use, AccelerateConfigured) else self.reader != "unknown"
        )
        return is_used and not self.needs_a_flag


def flaw(
    kind: str, use: DeepSpeedConfigured, setting: Setting, *others: Setting, when: Condition = ALWAYS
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
    flags = set(surely.clauses()) - set(reached.clauses()) if surely else set()
    if surely and len(flags) <= 1:
        yield Flaw(kind, use, setting, others, surely.given(assumed) & use.guard, bool(flags))
