"""The README and the manual's pages, read as the examples and links that they hold."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import dropwhile, pairwise

from markdown_it import MarkdownIt

from tests.tools import CHECKOUT

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (CHECKOUT / "docs").glob("*.md"))]
# In a block every line is a command. In a sentence or a table, code is one if it starts like this.
INLINE_COMMAND = re.compile(
    r"(\w+=\S+ )*((audit|make|pip|pytest|pre-commit) [\w-]|(\S*/)?python3? (-m )?(auditor|benchmarks|fuzz))"
)
DATA = ("toml", "yaml", "json")


@dataclass(frozen=True)
class Example:
    page: str
    # `command`, `inline` (a command in a sentence or a table), `output`, or the language of any other block.
    kind: str
    text: str
    # What the page says that a command prints.
    shown: str = ""

    @property
    def words(self):
        """From the program on, without the variables that are set for it."""
        return list(dropwhile(re.compile(r"\w+=").match, shlex.split(self.text, comments=True)))

    def __str__(self):
        return f"{self.page}: {self.text.splitlines()[0]}"


@cache
def source_of(page):
    return (CHECKOUT / page).read_text(encoding="utf-8")


def tokens_of(markdown):
    for token in MarkdownIt("commonmark").enable("table").parse(markdown):
        yield token
        yield from token.children or ()


def examples_in(page, markdown=None):
    for token in tokens_of(markdown or source_of(page)):
        if token.type == "code_inline" and INLINE_COMMAND.match(token.content):
            yield Example(page, "inline", token.content)
        elif token.type in ("fence", "code_block"):
            yield from _block(page, token.info.strip(), token.content.replace("\\\n", ""))


def _block(page, language, text):
    if language in ("", "sh", "bash", "shell"):
        return [Example(page, "command", line) for line in text.splitlines() if shlex.split(line, comments=True)]
    if language == "console":
        before, *sessions = re.split(r"^\$ ", text, flags=re.MULTILINE)
        assert not before, f"{page}: a console block starts with `$ `"
        return [Example(page, "command", *session.split("\n", 1)) for session in sessions]
    return [Example(page, "output" if language == "text" else language, text)]


def links_in(page):
    addresses = (token.attrGet("href") or token.attrGet("src") for token in tokens_of(source_of(page)))
    return [address for address in addresses if address]


@cache
def anchors_of(page):
    """As GitHub makes them from the headings."""
    anchors = []
    for opening, heading in pairwise(tokens_of(source_of(page))):
        if opening.type == "heading_open":
            name = re.sub(r"[^\w -]", "", "".join(part.content for part in heading.children).lower())
            anchors.append(name.replace(" ", "-"))
    return {f"{name}-{earlier}" if (earlier := anchors[:at].count(name)) else name for at, name in enumerate(anchors)}


def missing_from(output, shown):
    """The first shown line that the output lacks, in their order. `...` is any text; spacing and PIDs may differ."""
    lines = map(_steady, output.splitlines())
    for line in filter(None, map(_steady, shown.splitlines())):
        pattern = re.compile(".*".join(re.escape(part.strip()) for part in line.split("...")))
        if line != "..." and not any(map(pattern.fullmatch, lines)):
            return line
    return None


def _steady(line):
    return re.sub(r"PID \d+", "PID", " ".join(line.split()))
