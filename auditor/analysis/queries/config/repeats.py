"""Keys that one mapping has twice."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.settings import Opaque, entry_place
from auditor.analysis.queries.config.use import doubts_of_use
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.config import ConfigFileRead, KeyRepeated
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.conventions import REMARK_KEYS
from auditor.model.finding import Doubt, Harm, Location
from auditor.sources import configs

# A larger mapping is data, such as a vocabulary.
MOST_SETTINGS = 300


class Repeat(Struct, frozen=True):
    name: str
    first: Location
    second: Location
    # It is fatal if the parser refuses it, and slight if nothing is lost.
    harm: Harm
    doubts: set[Doubt]
    # None for a dict literal.
    read: ConfigFileRead | None = None


def repeated_keys(timeline: Timeline) -> Iterator[Repeat]:
    for literal in timeline.of(KeyRepeated):
        first, second = literal.first, literal.second
        is_same = first.value == second.value and first.value is not Opaque.UNKNOWN
        yield Repeat(first.name, first.at, second.at, "slight" if is_same else "real", reach(timeline, literal))
    for read in {(event.path, event.parser): event for event in timeline.of(ConfigFileRead)}.values():
        if tree := configs.as_meant(read.content):
            for mapping in configs.mappings(tree):
                yield from _in_mapping(timeline, read, mapping) if len(mapping.entries) <= MOST_SETTINGS else ()


def _in_mapping(timeline: Timeline, read: ConfigFileRead, mapping: configs.Mapping) -> Iterator[Repeat]:
    refuses = read.parser and read.parser.refuses_repeats
    earlier: dict[tuple[type, configs.Plain], configs.Entry] = {}
    for entry in mapping.entries:
        key, name = (type(entry.key.value), entry.key.value), str(entry.key.value)
        if (first := earlier.get(key)) and (refuses or not name.startswith(REMARK_KEYS)):
            places = (entry_place(one.key.at, one.value.at) for one in (first, entry))
            is_kept = _is_kept(configs.plain(first.value), configs.plain(entry.value))
            harm: Harm = "fatal" if refuses else "slight" if is_kept else "real"
            doubts = doubts_of_use(timeline, read, read.path, has_reader=read.parser is not None)
            yield Repeat(name, next(places), next(places), harm, doubts, read)
        earlier[key] = entry


def _is_kept(first: object, last: object) -> bool:
    """Whether the last value says all that the first does."""
    if isinstance(first, dict) and isinstance(last, dict):
        return all(_is_kept(value, last.get(key)) for key, value in first.items())
    return first is None or first == last
