"""Searches a Python file's text, outside its comments, without parsing it."""

import re
from pathlib import Path
from typing import NamedTuple

from auditor.sources.files.reading import read_text


class Mention(NamedTuple):
    file: Path
    span: tuple[int, int, int, int]


def mention_in(file: Path, pattern: str) -> Mention | None:
    text = read_text(file)
    for sign in re.finditer(pattern, text):
        before = text[text.rfind("\n", 0, sign.start()) + 1 : sign.start()]
        if "#" not in before and ">>>" not in before:
            line, column = text.count("\n", 0, sign.start()) + 1, len(before) + 1
            return Mention(file, (line, column, line, column + len(sign[0])))
    return None
