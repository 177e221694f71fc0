"""Lays a finding's chain of evidence out as code frames, in execution order."""

from dataclasses import dataclass, field, replace

from auditor.model.audit import Audit
from auditor.model.finding import Finding, Related

# Of a longer span, the primary link shows both ends and the others their first line.
LONGEST_SPAN = 6

Sources = dict[str, dict[int, str]]


@dataclass(frozen=True)
class Link:
    path: str
    line: int
    end_line: int
    column: int | None
    end_column: int | None
    message: str
    primary: bool
    # Its place in the chain, if the chain has an order to show.
    number: int | None = None

    @property
    def is_multiline(self) -> bool:
        return self.end_line > self.line

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" + (f":{self.column}" if self.column else "")

    def span_in(self, number: int, text: str) -> tuple[int, int]:
        """The offsets that the link covers in one of its lines."""
        start = self.column - 1 if self.column and number == self.line else len(text) - len(text.lstrip())
        end = self.end_column - 1 if self.end_column and number == self.end_line else len(text.rstrip())
        start = max(0, min(start, len(text)))
        return start, max(start, min(end, len(text)))


@dataclass
class Frame:
    """Consecutive links that read downwards in one file. `lines` is empty when there is no source."""

    path: str
    links: list[Link]
    lines: dict[int, str] = field(default_factory=dict)

    @property
    def anchor(self) -> Link:
        return next((link for link in self.links if link.primary), self.links[0])


def sources_of(audit: Audit) -> Sources:
    sources: Sources = {}
    for excerpt in audit.excerpts:
        sources.setdefault(excerpt.path, {}).update(enumerate(excerpt.lines, excerpt.first_line))
    return sources


def place_of(finding: Finding) -> str:
    return f"{finding.path}:{finding.line}:{finding.column}" if finding.path else ""


def frames_of(finding: Finding, sources: Sources, *, context: int) -> list[Frame]:
    """`context` is the number of lines shown on each side of the finding's own."""
    frames: list[Frame] = []
    for whole in _links(finding):
        source = sources.get(whole.path, {})
        link = _shortened(whole, source)
        if frames and link.line in source and _follows(link, frames[-1].links[-1], source):
            frames[-1].links.append(link)
        else:
            frames.append(Frame(link.path, [link]))
    for frame in frames:
        source = sources.get(frame.path, {})
        if frame.links[0].line in source:
            frame.lines = {number: source[number] for number in _shown_lines(frame, source, context)}
    return frames


def _links(finding: Finding) -> list[Link]:
    own = Related.at(finding.location, "")
    chain = finding.chain
    on_line = [link for link in chain if (link.path, link.line) == (own.path, own.line)]
    exact = [link for link in on_line if link == Related.at(finding.location, link.message)]
    primary = exact or [link for link in on_line if link.column is None]
    links = []
    for number, link in enumerate(chain, 1):
        is_primary = bool(finding.path) and link in primary
        links.append(_link(own if is_primary else link, link.message, is_primary, number if len(chain) > 1 else None))
    if finding.path and not primary:
        links.insert(0, _link(own, "", True, None))
    return links + [_link(place, place.message, False, None) for place in finding.repeats]


def _link(at: Related, message: str, primary: bool, number: int | None) -> Link:
    return Link(at.path, at.line, max(at.line, at.end_line), at.column, at.end_column, message, primary, number)


def _shortened(link: Link, source: dict[int, str]) -> Link:
    too_long = not link.primary and link.end_line - link.line >= LONGEST_SPAN
    if link.is_multiline and (too_long or link.end_line not in source):
        return replace(link, end_line=link.line, end_column=None)
    return link


def _follows(link: Link, previous: Link, source: dict[int, str]) -> bool:
    if link.path != previous.path or previous.line not in source:
        return False
    return link.line > previous.end_line or link.line == link.end_line == previous.line == previous.end_line


def _shown_lines(frame: Frame, source: dict[int, str], context: int) -> list[int]:
    shown: set[int] = set()
    for link in frame.links:
        span = range(link.line, link.end_line + 1)
        shown.update(span if len(span) <= LONGEST_SPAN + 1 else (*span[: LONGEST_SPAN - 2], *span[-2:]))
    for link in frame.links:
        if link.primary:
            around = (*range(link.line - context, link.line), *range(link.end_line + 1, link.end_line + 1 + context))
            shown.update(number for number in around if source.get(number, "").strip())
    # A mark for one left-out line would take as much room as the line.
    shown.update([number + 1 for number in shown if number + 2 in shown])
    return sorted(shown & source.keys())
