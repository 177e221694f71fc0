"""Finds the commands that a text mentions: in prose, a docstring, a Makefile, or a string that nothing runs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from auditor.model.launch import Launch, Launcher
from auditor.sources.bash.reader import Reader
from auditor.sources.bash.text import Text
from auditor.sources.files import DEFAULT_MAX_FILE_BYTES
from auditor.sources.launchers import SWITCHES, Found, read_launch
from auditor.sources.shell import as_shell, words_from

__all__ = ["SWITCHES", "Command", "commands_in", "mentions", "read_code"]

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


class Command(NamedTuple):
    launcher: Launcher
    # A path as written, which may hold UNKNOWN. A module's dots have become slashes.
    script: str
    is_module: bool
    processes: int | None
    start: int
    end: int
    # What precedes the command on its line.
    lead: str
    one_gpu_each: bool = False
    several_nodes: bool = False


class Mention(NamedTuple):
    launch: Launch
    start: int
    end: int
    lead: str


def commands_in(text: str) -> Iterator[Command]:
    """Those that start a script under a launcher, or with one GPU for each process."""
    reader = Reader(Path(), DEFAULT_MAX_FILE_BYTES)
    for launch, start, end, lead in mentions(reader, Path(), reader.sources.add("", text), set()):
        if launch.script.endswith(".py") and (launch.launcher != "plain" or launch.one_gpu_each):
            yield Command(
                *(launch.launcher, launch.script, launch.module is not None, launch.processes, start, end, lead),
                *(launch.one_gpu_each, launch.several_nodes),
            )


def read_code(reader: Reader, file: Path, code: Text) -> list[Found]:
    reader.runs.clear()
    reader.read(file, code)
    return [found for run in reader.runs if (found := read_launch(run, reader.sources))]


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
