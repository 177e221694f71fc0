"""Users' text as Markdown that shows and does nothing else, on GitHub and GitLab.

Both look for mentions and references after rendering, so a backslash does not stop them. Only code is left alone,
and whatever could act is therefore set as code.
"""

import re
from collections.abc import Iterator
from itertools import groupby

from auditor.report.inert import inert, inert_line
from auditor.report.wording import split_code

_ACTIVE = re.compile(
    r"""
      [`~@\#$^&*_\[\]{}<>|\\]               # markup, mentions and most references
    | [!%:][\w"+/-]                         # merge requests, milestones, emoji and addresses
    | ^/                                    # slash commands
    | (?i:www\.|gh-\d) | [A-Z][A-Z\d]-\d    # bare links, and tickets
    | [\da-fA-F]{7}                         # commits
    """,
    re.VERBOSE,
)
_OPENS_A_BLOCK = re.compile(r"[-+=:]|\d+[.)]$")
_BACKTICKS = re.compile("`+")


def prose(text: str) -> str:
    """One line of text in which backticks mark code. Not for a table's cell, which a `|` in code would end."""
    pieces = _pieces(" ".join(inert(text).split()))
    # Two code spans that touch would read as one longer delimiter.
    runs = ((is_code, "".join(part for part, _ in run)) for is_code, run in groupby(pieces, lambda piece: piece[1]))
    return "".join(code(run) if is_code else run for is_code, run in runs)


def code(text: str) -> str:
    """A code span, on one line."""
    text = inert_line(text)
    if not text:
        return ""
    delimiter = _delimiter(text, least=1)
    padding = " " if text.strip(" ") and (text[0] in "` " or text[-1] in "` ") else ""
    return f"{delimiter}{padding}{text}{padding}{delimiter}"


def fenced(text: str, language: str = "") -> str:
    """A code block, without a final line end. It must start a line. Control characters are spelled out."""
    text = inert(text)
    fence = _delimiter(text, least=3)
    lines = [fence + language, *(text.split("\n") if text else ()), fence]
    # Bots find slash commands line by line, whatever the fence. Rendering removes an indent that the fence shares.
    indent = " " if any(line.startswith("/") for line in lines) else ""
    return "\n".join(indent + line for line in lines)


def _delimiter(text: str, *, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _BACKTICKS.findall(text))])


def _pieces(line: str) -> Iterator[tuple[str, bool]]:
    """The pieces of a line, each with whether it must be set as code."""
    for position, (part, is_code) in enumerate(split_code(line)):
        if is_code:
            yield part, True
            continue
        for index, word in enumerate(filter(None, re.split("( )", part))):
            if position == index == 0 and _OPENS_A_BLOCK.match(word):
                yield word, True
            elif _ACTIVE.search(word):
                core = word.rstrip(".,;")
                yield core, True
                if core != word:
                    yield word[len(core) :], False
            else:
                yield word, False
