"""Keys that one mapping has twice."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.settings import Opaque, entry_place
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.config import ConfigFileRead, KeyRepeated
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Location
from auditor.sources import configs

# A larger mapping is data, such as a vocabulary.
MOST_SETTINGS = 300
# Stand-ins for comments, which JSON lacks.
_REMARKS = ("_comment", "__comment", "comment", "//", "#")


class Repeat(Struct, frozen=True):
    event: Event
    name: str
    first: Location
    second: Location
    is_same: bool
    # The reader, if it raises an error for this.
    refused_by: str | None = None


def repeated_keys(timeline: Timeline) -> Iterator[Repeat]:
    for literal in timeline.of(KeyRepeated):
        first, second = literal.first, literal.second
        is_same = first.value == second.value and first.value is not Opaque.UNKNOWN
        yield Repeat(literal, first.name, first.at, second.at, is_same)
    for read in {(event.path, event.reader): event for event in timeline.of(ConfigFileRead)}.values():
        if tree := configs.as_meant(read.content):
            for mapping in configs.mappings(tree):
                yield from _in_mapping(read, mapping) if len(mapping.entries) <= MOST_SETTINGS else ()


def _in_mapping(read: ConfigFileRead, mapping: configs.Mapping) -> Iterator[Repeat]:
    refuses = any(name in read.reader for name in ("DeepSpeed", "OmegaConf", "Hydra"))
    earlier: dict[tuple[type, configs.Plain], configs.Entry] = {}
    for entry in mapping.entries:
        key, name = (type(entry.key.value), entry.key.value), str(entry.key.value)
        if (first := earlier.get(key)) and (refuses or not name.startswith(_REMARKS)):
            places = (entry_place(one.key.at, one.value.at) for one in (first, entry))
            is_same = configs.plain(first.value) == configs.plain(entry.value)
            yield Repeat(read, name, next(places), next(places), is_same, read.reader if refuses else None)
        earlier[key] = entry
