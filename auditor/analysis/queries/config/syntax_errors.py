"""Files that a parser refuses, or reads otherwise than they were meant."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from auditor.analysis.queries.config.use import doubts_of_use
from auditor.analysis.timeline.events.config import ConfigFileRead
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Doubt, Harm
from auditor.sources.configs import Malformed

# `strict` is refused by all but DeepSpeed, with no known reader. The last two are read by DeepSpeed, as Hjson.
Kind = Literal["refused", "strict", "misread", "forgiven"]

_HARMS: dict[Kind, Harm] = {"refused": "fatal", "strict": "fatal", "misread": "real", "forgiven": "slight"}


class BadSyntax(Struct, frozen=True):
    kind: Kind
    harm: Harm
    doubts: set[Doubt]
    read: ConfigFileRead
    # What a strict parser says.
    error: Malformed


def syntax_errors(timeline: Timeline) -> Iterator[BadSyntax]:
    for read in timeline.of(ConfigFileRead):
        error = read.deviation.error if read.deviation else read.content
        if isinstance(error, Malformed) and not (read.is_template or _is_data(read)) and (kind := _kind_of(read)):
            doubts = doubts_of_use(timeline, read, read.path, has_reader=read.parser is not None)
            yield BadSyntax(kind, _HARMS[kind], doubts, read, error)


def _is_data(read: ConfigFileRead) -> bool:
    """A script that takes several formats tries one, or chooses by a flag."""
    has_more = isinstance(read.content, Malformed) and read.content.kind == "several-documents"
    return bool(read.parser and read.parser.is_tried_on_data) and (has_more or not read.path.endswith(".json"))


def _kind_of(read: ConfigFileRead) -> Kind | None:
    deviation, is_refused = read.deviation, isinstance(read.content, Malformed)
    if deviation is None or (is_refused and (read.parser or deviation.kind == "broken")):
        return "refused"
    # Only the strict readers fill in "auto".
    if deviation.kind == "comments" and not (is_refused and deviation.has_auto):
        return None
    return "strict" if is_refused else "misread" if deviation.misread else "forgiven"
