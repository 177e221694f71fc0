"""Finds the commands that a text mentions: in prose, a docstring, a Makefile, or a string that nothing runs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from auditor.model.launch import Launch
from auditor.sources.launch.bash.reader import Reader
from auditor.sources.launch.bash.text import Text
from auditor.sources.launch.launchers import Found, read_launch
from auditor.sources.launch.words import as_shell, words_from

_GAP = r"(?:[ \t]|\\[ \t]*\n)++"
_PROGRAM = re.compile(
    rf"""(?<![\w.-])(?:
        torchrun | accelerate(?:{_GAP}|-)launch | deepspeed | fabric{_GAP}run | lightning{_GAP}run{_GAP}model
      | python[\d.]* | (?P<module>-m{_GAP}(?:torch\.distributed|accelerate\.commands|deepspeed)[\w.]*)
    )(?=[ \t\\])""",
    re.X,
)
# What belongs to the command and comes before its program.
_PREFIX = re.compile(r"(?:(?<![\w-])[A-Z_]+=(?:[^\s\"'`]+|\"[^\"]*\"|'[^']*')\s+|\b(?:srun|mpirun)\s[^;&|`\"']*+)+$")
_LONGEST_LEAD = 300


class Mention(NamedTuple):
    launch: Launch
    start: int
    end: int
    lead: str


def read_code(reader: Reader, file: Path, code: Text) -> list[Found]:
    reader.runs.clear()
    reader.read(file, code)
    return [found for run in reader.runs if (found := read_launch(run, reader.sources, reader.commands))]


def mentions(reader: Reader, file: Path, content: Text, lines_read: set[int]) -> Iterator[Mention]:
    """Each is read by itself, so its variables are unknown."""
    text, covered, line, counted = content.chars, 0, 1, 0
    for found in _PROGRAM.finditer(text):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        if found.start() < covered or line in lines_read:
            continue
        lead = text[max(0, found.start() - _LONGEST_LEAD) : found.start()].replace("\\\n", "  ").rpartition("\n")[2]
        # In `run.py --strategy deepspeed`, it is the value of another program's option.
        if found[0] == "deepspeed" and re.search(r"\.py\s[^;&|`]*--?[\w-]+[\s=]+$|\binstall\b[^;&|`]*$", lead):
            continue
        words = words_from(text, found.end())
        if not words:
            continue
        prefix = None if found["module"] else _PREFIX.search(lead)
        written = content[found.start() - len(prefix[0] if prefix else "") : words[-1].end]
        code = Text(as_shell(written.chars), written.origins)
        if found["module"]:
            code = code[:1].rewritten("python ") + code
        for launch, _ in read_code(reader, file, code)[:1]:
            yield Mention(launch, found.start(), words[-1].end, lead)
            covered = found.end() if launch.launcher == "plain" else words[-1].end
