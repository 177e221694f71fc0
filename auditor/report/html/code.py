"""Highlighted source lines, with the spans of a chain of evidence marked."""

from dataclasses import dataclass
from itertools import groupby

from markupsafe import Markup, escape
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String, is_token_subtype

from auditor.report.chain import Frame, Link
from auditor.report.inert import inert_line

LONGEST_LINE = 400
LEAD_IN = 60
# The lexer is not shown more of a line than this: generated files have lines of megabytes.
LONGEST_LEXED = 2000

_CLASSES = (
    (Comment, "t-comment"),
    (String, "t-string"),
    (Number, "t-number"),
    (Keyword, "t-keyword"),
    (Operator.Word, "t-keyword"),
    (Name.Function, "t-name"),
    (Name.Class, "t-name"),
    (Name.Decorator, "t-name"),
)


@dataclass(frozen=True)
class Row:
    number: int
    html: Markup
    # "primary", "linked", or "" for context.
    role: str
    after_gap: bool
    # The links that end on this line.
    labels: list[Link]


def rows_of(frame: Frame) -> list[Row]:
    classes = _token_classes(frame)
    indent = min((len(text) - len(text.lstrip(" \t")) for text in frame.lines.values() if text.strip()), default=0)
    rows: list[Row] = []
    for number, text in frame.lines.items():
        links = [link for link in frame.links if link.line <= number <= link.end_line]
        links.sort(key=lambda link: not link.primary)
        rows.append(
            Row(
                number,
                _line(text, classes[number], [(*link.span_in(number, text), _role(link)) for link in links], indent),
                _role(links[0]) if links else "",
                after_gap=bool(rows) and number > rows[-1].number + 1,
                labels=[link for link in frame.links if link.end_line == number and link.message],
            )
        )
    return rows


def example(source: str) -> Markup:
    lines = source.split("\n")
    return Markup("\n").join(_line(text, classes, [], 0) for text, classes in zip(lines, _lex(lines), strict=True))


def _role(link: Link) -> str:
    return "primary" if link.primary else "linked"


def _token_classes(frame: Frame) -> dict[int, list[str]]:
    """An excerpt may start inside a string. A link never does, so the lexer starts afresh at each."""
    starts = {link.line for link in frame.links}
    blocks: list[list[int]] = []
    for number in frame.lines:
        if number in starts or number - 1 not in frame.lines:
            blocks.append([])
        blocks[-1].append(number)
    classes: dict[int, list[str]] = {}
    for block in blocks:
        lines = [frame.lines[number] for number in block]
        # Context that leads up to a link, and holds a lone triple quote, is the end of a docstring.
        leads_in = block[0] not in starts and block[-1] + 1 in starts
        opening = [quote for quote in ('"""', "'''") if leads_in and "\n".join(lines).count(quote) % 2][:1]
        classes.update(zip(block, _lex(opening + lines)[len(opening) :], strict=True))
    return classes


def _lex(lines: list[str]) -> list[list[str]]:
    """The CSS class of each character of each line."""
    lines = [line[:LONGEST_LEXED] for line in lines]
    flat: list[str] = []
    for _, kind, text in PythonLexer().get_tokens_unprocessed("\n".join(lines) + "\n"):
        flat += [next((name for parent, name in _CLASSES if is_token_subtype(kind, parent)), "")] * len(text)
    classes, offset = [], 0
    for line in lines:
        classes.append(flat[offset : offset + len(line)])
        offset += len(line) + 1
    return classes


def _line(text: str, classes: list[str], marks: list[tuple[int, int, str]], indent: int) -> Markup:
    start = indent
    if marks and len(text) - indent > LONGEST_LINE and marks[0][0] - indent > LONGEST_LINE // 2:
        start = marks[0][0] - LEAD_IN
    end = min(len(text), start + LONGEST_LINE)

    def mark_at(offset: int) -> str:
        return next((role for left, right, role in marks if left <= offset < right), "")

    def class_at(offset: int) -> str:
        return classes[offset] if offset < len(classes) else ""

    parts = [Markup("…")] * (start > indent)
    for role, offsets in groupby(range(start, end), mark_at):
        tokens = Markup().join(
            _token(name, "".join(text[offset] for offset in run)) for name, run in groupby(offsets, class_at)
        )
        parts.append(Markup('<mark class="{}">{}</mark>').format(role, tokens) if role else tokens)
    return Markup().join(parts + [Markup("…")] * (end < len(text)))


def _token(name: str, text: str) -> Markup:
    shown = inert_line(text.replace("\t", "    "))
    return Markup('<span class="{}">{}</span>').format(name, shown) if name else escape(shown)
