"""Reads `#SBATCH` lines, and the options that precede the command of `sbatch`, `srun` and `mpirun`."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from auditor.model.finding import Location
from auditor.model.launch import Argument, Options
from auditor.sources.launch import slurm
from auditor.sources.launch.bash.calls import Call
from auditor.sources.launch.bash.programs import is_program, is_unknown_python
from auditor.sources.launch.bash.text import Sources, Text
from auditor.sources.launch.words import UNKNOWN

_DIRECTIVE = re.compile(r"^#SBATCH[ \t]+([^#\n]*)", re.M)
# A script runs in the first component of a heterogeneous job, so the directives of the others are not its own.
_FIRST_COMMAND = re.compile(r"^[ \t]*[^#\s]|^#SBATCH[ \t]+(?:hetjob|packjob)\b", re.M)
_QUOTES = re.compile(r"[\"']()")


def directives(sources: Sources, code: Text) -> Options | None:
    """`sbatch` stops reading them at the first command."""
    end = first.start() if (first := _FIRST_COMMAND.search(code.chars)) else len(code)
    lines = [code[slice(*found.span(1))].without(_QUOTES).split() for found in _DIRECTIVE.finditer(code.chars, 0, end)]
    calls = [Call(words, [sources.locate(word) or Location("") for word in words]) for words in lines]
    return tuple(option for call in calls for option in slurm_options(sources, call)[0]) if calls else None


def slurm_options(sources: Sources, call: Call) -> tuple[Options, Call]:
    def split(word: Text) -> tuple[str, Text | None]:
        if word.chars.startswith("--"):
            name, value = _name_and_value(word)
            return "ntasks_per_node" if name == "tasks_per_node" else name, value
        letter, value = word.chars[1:2], word[2 + (word.chars[2:3] == "=") :]
        return slurm.SHORT_OPTIONS.get(letter, letter), value or None

    return _options(sources, call, split, lambda name: name not in slurm.SWITCHES, lambda _: True)


def mpi_options(sources: Sources, call: Call) -> tuple[Options, Call]:
    """Some take two values, so the command begins at the first word that names a program."""

    def split(word: Text) -> tuple[str, Text | None]:
        name, value = _name_and_value(word)
        return slurm.MPI_OPTIONS.get(name, name), value

    return _options(sources, call, split, lambda _: True, is_program)


def _options(
    sources: Sources,
    call: Call,
    split: Callable[[Text], tuple[str, Text | None]],
    takes_value: Callable[[str], bool],
    ends_them: Callable[[Text], bool],
) -> tuple[Options, Call]:
    options: list[tuple[str, Argument]] = []
    index = 0
    while index < len(call.words):
        word, place = call.words[index], call.places[index]
        following = call.words[index + 1] if index + 1 < len(call.words) else None
        if word.chars.startswith("-"):
            name, value = split(word)
            is_value = following is not None and not following.chars.startswith("-") and not is_program(following)
            if value is None and is_value and takes_value(name):
                index, value = index + 1, following
            given = sources.argument(word[:0] if value is None else value, place)
            whole = Call([], [place, call.places[index]]).location
            options.append((name, replace(given, location=whole) if whole.contains(given.location) else given))
        elif word.chars == UNKNOWN and not is_unknown_python(call.words[index:]):
            options.append((UNKNOWN, sources.argument(word, place)))
        elif word.chars == UNKNOWN or ends_them(word):
            break
        index += 1
    return tuple(options), call.after(index)


def _name_and_value(word: Text) -> tuple[str, Text | None]:
    name, equals, _ = word.chars.partition("=")
    return name.lstrip("-").replace("-", "_"), word[len(name) + 1 :] if equals else None
