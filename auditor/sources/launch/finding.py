"""Finds the commands in a project that start its scripts."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from auditor.model.launch import Launch
from auditor.sources.files.kinds import DOCUMENT_SUFFIXES, kind_of
from auditor.sources.files.read_log import digest, note_failure
from auditor.sources.files.reading import Unreadable, absolute, read_bytes, read_text
from auditor.sources.launch.bash.reader import Caller, Reader
from auditor.sources.launch.bash.text import Text
from auditor.sources.launch.mentioned_commands import mentions, read_code
from auditor.sources.launch.targets import ScriptFinder
from auditor.sources.launch.words import as_shell, parse
from auditor.sources.lines import read_lines
from auditor.sources.project import Project
from auditor.sources.python.console_scripts import console_scripts

_MAKEFILES = frozenset({"Makefile", "makefile", "GNUmakefile"})
_DOCUMENT_SUFFIXES = DOCUMENT_SUFFIXES | {".ipynb"}
_CHANGE_OF_FOLDER = re.compile(r"\bcd[ \t]+[\"']?([\w./-]+)[\"']?(?=[\s;&]|$)")
_COMMENT = re.compile(r"(?:^|[\s@])#")
_SHELL_BLOCK = re.compile(r"^[ \t]*```+ *(\w*)[^\n`]*\n(.*?)^[ \t]*```", re.M | re.S)
_SHELL_LANGUAGES = ("", "bash", "sh", "shell", "console", "zsh", "slurm", "commandline")
_STARTS_OTHERS = re.compile(r"(?![ \t]*echo\b)[^#]*(?:\b(?:srun|mpirun|mpiexec|ssh|pdsh|ray start)\b|(?i:hostfile))")
_ASKS_A_NODE = re.compile(r"\b(?:hostname|nvidia-smi)\b")
NAMES_A_LAUNCHER = re.compile(r"torchrun|torch\.distributed\.|accelerate launch|deepspeed ")
_INTERNAL_ERROR = "an internal error ended the reading of its commands"
_PROMPT = re.compile(r"^([ \t]*)[$>] ", re.M)


class Reading(NamedTuple):
    # Each with its script, if that is in the project.
    launches: list[tuple[Path | None, Launch]]
    # The shell scripts that the file sources or starts.
    entered: set[Path]
    # Why a part of it was not followed.
    limit: str | None


# Given a file, what its reading depends on, and the way to read it, gives an earlier reading or a new one.
Remember = Callable[[Path, object, Callable[[], Reading]], Reading]


def is_shell_script(file: Path) -> bool:
    return kind_of(file) == "shell"


def is_documented(launch: Launch) -> bool:
    """It is an example in a document or a docstring, not something that the project runs."""
    return Path(launch.origin).suffix.lower() in (*_DOCUMENT_SUFFIXES, ".py")


def find_launches(
    project: Project,
    scripts: Iterable[Path],
    *,
    plain: bool = False,
    remember: Remember | None = None,
    on_limit: Callable[[Path, str], None] | None = None,
) -> dict[Path, list[Launch]]:
    """The launches of each script, in the order of their locations. Every script is a key.

    Without `plain`, a command that only runs Python once is left out, and so is one with a placeholder for its script.
    `on_limit` is told of each file that may hold further commands than were found, and why.
    """
    given = list(scripts)
    launches: dict[Path, dict[Launch, Launch]] = {absolute(script): {} for script in given}
    if not launches:
        return {}
    finder = ScriptFinder(project, launches)
    wanted = digest(ascii(list(map(str, launches))).encode())
    readings = {}
    for file, text in _texts_about(project, list(launches)):
        read = partial(_read, project, finder, file, text)
        readings[file] = remember(file, (wanted, text), read) if remember else read()
        if on_limit and (limit := readings[file].limit) and _may_hide_a_launch(file, text, readings[file]):
            on_limit(file, limit)
    # What another shell script starts is known better from there.
    entered = {inner for file, reading in readings.items() if is_shell_script(file) for inner in reading.entered}
    seen_from_outside = {
        launch.location: launch
        for file in readings.keys() - entered
        if is_shell_script(file)
        for _, launch in readings[file].launches
    }
    for file in sorted(readings, key=lambda file: not is_shell_script(file)):
        for script, launch in readings[file].launches:
            # What one script says about another is not heard, or the result would depend on which were asked for.
            if script is None or script not in launches or (script != file and file.suffix == ".py"):
                continue
            outside = seen_from_outside.get(launch.location) if file in entered else None
            if outside and (launch.batch is None or outside.starter):
                continue
            if plain or launch.launcher != "plain" or launch.starts_ranks or launch.one_gpu_each:
                launches[script].setdefault(replace(launch, origin=""), launch)
    for folder, launch in _presumed(finder, readings) if plain else ():
        for script, found in launches.items():
            if script.is_relative_to(folder) and not any(one.starts_ranks for one in found):
                found[launch] = replace(launch, script=project.relative(script))
    return {script: sorted(launches[absolute(script)].values(), key=lambda one: one.location) for script in given}


def launches_in(project: Project, file: Path) -> list[tuple[Path | None, Launch]]:
    """The Python programs that one shell script starts, in order, each with its script if that is in the project."""
    return read_shell_script(project, file).launches


def read_shell_script(project: Project, file: Path, caller: Caller | None = None) -> Reading:
    file = absolute(file)
    return _read(project, ScriptFinder(project, ()), file, read_text(file, project.settings.max_file_bytes), caller)


def read_command(project: Project, command: str, folder: Path, caller: Caller) -> Reading:
    """Of a command line that is typed in `folder`."""
    return _read(project, ScriptFinder(project, ()), folder / "--command", command, caller)


def _may_hide_a_launch(file: Path, text: str, reading: Reading) -> bool:
    """Of a file whose reading met a limit. The examples in a document are often not whole."""
    if (reading.limit or "").startswith(_INTERNAL_ERROR):
        return True
    return is_shell_script(file) and bool(
        any(script for script, _ in reading.launches) or NAMES_A_LAUNCHER.search(text)
    )


def _presumed(finder: ScriptFinder, readings: dict[Path, Reading]) -> list[tuple[Path, Launch]]:
    """The commands that documents show for any script of a folder, from the innermost folder outwards."""
    shown = [
        (folder, Launch(launch.launcher, "", launch.location, origin=launch.origin, presumed=True))
        for file, reading in readings.items()
        for script, launch in (reading.launches if _is_document(file) else ())
        if script is None and launch.launcher != "plain" and launch.starts_ranks
        if (folder := finder.folder_shown(launch, file))
    ]
    return sorted(shown, key=lambda pair: (-len(pair[0].parts), pair[1].location))


def _is_makefile(file: Path) -> bool:
    return file.suffix == ".mk" or file.name in _MAKEFILES


def _is_document(file: Path) -> bool:
    return file.suffix.lower() in _DOCUMENT_SUFFIXES


def unsearchable(project: Project, scripts: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """The places that may say how these scripts are started and cannot be read, each with the reason."""
    above = {folder for script in scripts for folder in script.parents}
    yield from project.unlisted_anywhere()
    for file in project.all_files():
        is_readme = file.name.upper().startswith("README.") and _is_document(file)
        if is_shell_script(file) or _is_makefile(file) or (is_readme and file.parent in above):
            content = read_bytes(file, project.settings.max_file_bytes)
            if isinstance(content, Unreadable):
                yield file, content.reason


def _texts_about(project: Project, scripts: list[Path]) -> Iterator[tuple[Path, str]]:
    """The files that name one of the scripts, or a shell script that does."""
    limit = project.settings.max_file_bytes
    for script in scripts:
        text = read_text(script, limit)
        is_named = f"{script.stem}.py" in text or re.search(r"-m +[\w.]*" + re.escape(_name(script)), text)
        if is_named and not _is_document(script):
            yield script, text
    files = [file for file in project.all_files() if is_shell_script(file) or _is_makefile(file) or _is_document(file)]
    unread = {file: _text_of(file, limit) for file in files}
    names = {
        *map(_name, scripts),
        *(name for name, one in console_scripts(project.root).items() if one.file in scripts),
    }
    # A README may speak for the scripts below it, and a page for those of a folder that it names.
    above = {folder for script in scripts for folder in script.parents}
    folders = {f"{project.relative(script.parent)}/" for script in scripts} - {"./"}
    for file in [file for file, text in unread.items() if _is_document(file) and NAMES_A_LAUNCHER.search(text)]:
        if file.parent in above or any(folder in unread[file] for folder in folders):
            yield file, unread.pop(file)
    while names:
        found = [file for file, text in unread.items() if any(name in text for name in names)]
        yield from ((file, unread.pop(file)) for file in found)
        names = {file.name for file in found if is_shell_script(file)}


def _text_of(file: Path, limit: int) -> str:
    """Of a notebook, the code, if it shows a launcher."""
    text = read_text(file, limit)
    if file.suffix == ".ipynb":
        return "\n".join(read_lines(file)) if NAMES_A_LAUNCHER.search(text) else ""
    return text


def _name(script: Path) -> str:
    return script.parent.name if script.stem == "__main__" else script.stem


def _read(project: Project, finder: ScriptFinder, file: Path, text: str, caller: Caller | None = None) -> Reading:
    try:
        return _read_commands(project, finder, file, text, caller)
    except Exception as error:  # the launches of all jobs are found together, and one file must not cost them all
        note_failure()
        return Reading([], set(), f"{_INTERNAL_ERROR}: {error!r}")


def _read_commands(project: Project, finder: ScriptFinder, file: Path, text: str, caller: Caller | None) -> Reading:
    reader = Reader(project.root, project.settings.max_file_bytes, caller)
    shown = project.relative(file)
    content = reader.sources.add(shown, text)
    is_prose = _is_document(file) or file.suffix == ".py"
    launches: list[tuple[Path | None, Launch]] = []
    lines_read: set[int] = set()
    blocks = _shell_blocks(content) if _is_document(file) else [] if is_prose or _is_makefile(file) else [(0, content)]
    for start, code in blocks:
        for launch, named_at in read_code(reader, file, code):
            launches.append(finder.place(launch, file, _CHANGE_OF_FOLDER.findall(text, 0, start)))
            lines_read.update(line for path, line in named_at if path == shown)
    # A mention is cut out of its text, so it need not be valid shell.
    limit = reader.limit
    for launch, start, _, lead in mentions(reader, file, content, lines_read):
        is_command = is_prose or not _COMMENT.search(lead)
        if is_command and (is_prose or _is_makefile(file) or launch.launcher != "plain"):
            # Make runs each line in a shell of its own.
            changes = _CHANGE_OF_FOLDER.findall(lead if _is_makefile(file) else text[:start])
            launches.append(finder.place(replace(launch, wrapped=not is_prose), file, changes))
    if any(launch.batch is not None and not launch.starter for _, launch in launches):
        launches = [
            (script, replace(one, beside_others=_starts_others(text, script, launches))) for script, one in launches
        ]
    return Reading(launches, reader.entered, limit)


def _starts_others(text: str, script: Path | None, launches: list[tuple[Path | None, Launch]]) -> bool:
    """Whether a line may start more processes of the script. One that starts another script does not."""
    unrelated = {one.starter.location.line for other, one in launches if one.starter and other and other != script}
    lines = (line for number, line in enumerate(text.split("\n"), 1) if number not in unrelated)
    return any(_STARTS_OTHERS.match(line) and not _ASKS_A_NODE.search(line) for line in lines)


def _shell_blocks(content: Text) -> Iterator[tuple[int, Text]]:
    """A document's fenced blocks that are valid shell, and where each starts."""
    for found in _SHELL_BLOCK.finditer(content.chars):
        if found[1].lower() in _SHELL_LANGUAGES:
            code = as_shell(_PROMPT.sub(r"\1  ", found[2]))
            if not parse(code).has_error:
                yield found.start(), Text(code, content.origins[found.start(2) : found.end(2)])
