"""Code frames: source lines with carets and labels under them."""

from dataclasses import dataclass

from rich.cells import cell_len

from auditor.report.chain import Frame, Link
from auditor.report.inert import inert_line
from auditor.report.text.page import GUTTER, Page, Piece, width_of

TAB = "    "
WIDTH_WHEN_UNLIMITED = 160
CUT = "..."
# Characters kept in view before a span, when the line has to be cut.
LEAD_IN = 12
LEAST_LABEL_ROOM = 36


@dataclass(frozen=True)
class _View:
    """The part of a source line that fits: `text[start:end]`."""

    text: str
    start: int
    end: int

    @classmethod
    def around(cls, text: str, span: tuple[int, int], room: int) -> "_View":
        text = text.rstrip(" \t")
        start = 0
        if _fitting(text, 0, room) == len(text):
            return cls(text, 0, len(text))
        if _fitting(text, 0, room - len(CUT)) < min(span[1], span[0] + room // 2):
            start = max(0, span[0] - min(LEAD_IN, room // 8))
        return cls(text, start, _fitting(text, start, room - len(CUT) * (2 if start else 1)))

    @property
    def shown(self) -> str:
        before, after = CUT * (self.start > 0), CUT * (self.end < len(self.text))
        return before + _display(self.text[self.start : self.end]) + after

    def column(self, offset: int) -> int:
        """The screen column of an offset in the line."""
        offset = max(self.start, min(offset, self.end))
        return len(CUT) * (self.start > 0) + cell_len(_display(self.text[self.start : offset]))


def _display(source: str) -> str:
    return inert_line(source.replace("\t", TAB))


def _fitting(text: str, start: int, room: int) -> int:
    """The offset up to which `text` fits in `room` columns."""
    for offset in range(start, len(text)):
        room -= cell_len(_display(text[offset]))
        if room < 0:
            return offset
    return len(text)


class FrameWriter:
    def __init__(self, page: Page, *, digits: int, primary_style: str) -> None:
        self._page = page
        self._digits = digits
        self._primary_style = primary_style

    def place(self, arrow: str, place: str) -> None:
        self._page.line(" " * self._digits, (arrow, GUTTER), " ", place)

    def rule(self) -> None:
        self._page.line(*self._gutter())

    def write(self, frame: Frame) -> None:
        if not frame.lines:
            self._label(frame.links[0], self._gutter())
            return
        # Spans of several lines are drawn in a margin of their own.
        blank = "  " if any(link.is_multiline for link in frame.links) else ""
        previous = None
        for number, text in frame.lines.items():
            inside = next((link for link in frame.links if link.line < number <= link.end_line), None)
            margin: Piece = ("| ", self._style(inside)) if inside else blank
            if previous is not None and number > previous + 1:
                self._page.line((CUT, GUTTER), " " * self._digits, margin)
            self._source_line(number, text, [link for link in frame.links if number in _ends(link)], margin)
            previous = number

    def _source_line(self, number: int, text: str, links: list[Link], margin: Piece) -> None:
        room = (self._page.width or WIDTH_WHEN_UNLIMITED) - width_of([*self._gutter(), margin])
        if not links:
            self._page.line(*self._gutter(number), margin, _View.around(text, (0, 0), room).shown)
        shown = None
        for link in links:
            start, end = link.span_in(number, text)
            closes = link.is_multiline and number == link.end_line
            view = _View.around(text, (max(0, end - 1) if closes else start, end), room)
            if view != shown:
                self._page.line(*self._gutter(number), margin, view.shown)
                shown = view
            self._underline(link, view.column(start), view.column(end), margin, closes)

    def _underline(self, link: Link, left: int, right: int, margin: Piece, closes: bool) -> None:
        mark, style = "^" if link.primary else "-", self._style(link)
        if closes:
            self._label(link, [*self._gutter(), ("|" + "_" * max(1, right) + mark, style), " "])
        elif link.is_multiline:
            self._page.line(*self._gutter(), (" " + "_" * (left + 1) + mark, style))
        else:
            self._label(link, [*self._gutter(), margin, " " * left, (mark * max(1, right - left), style), " "], left)

    def _label(self, link: Link, lead: list[Piece], left: int = 0) -> None:
        label = f"({link.number}) {link.message}" if link.number else link.message
        gutter, width = self._gutter(), self._page.width
        if label and width and width - width_of(lead) < min(LEAST_LABEL_ROOM, cell_len(label)):
            self._page.line(*lead)
            lead = [*gutter, " " * max(0, min(left, width - width_of(gutter) - LEAST_LABEL_ROOM))]
        hang = [*gutter, " " * (width_of(lead) - width_of(gutter))]
        self._page.prose(label, lead=lead, hang=hang, style=self._style(link))

    def _gutter(self, number: int | None = None) -> list[Piece]:
        return [(f"{number or '':>{self._digits}} |", GUTTER), " "]

    def _style(self, link: Link) -> str:
        return self._primary_style if link.primary else GUTTER


def _ends(link: Link) -> tuple[int, int]:
    return link.line, link.end_line
