"""Follows a command through `srun`, `bash -c`, other scripts and wrappers, to the Python program that it starts."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from auditor.model.launch import Options, Starter
from auditor.sources.files.decoding import decode
from auditor.sources.files.kinds import kind_of
from auditor.sources.files.reading import Unreadable, absolute, is_there, read_bytes, relative_name
from auditor.sources.launch.bash import programs
from auditor.sources.launch.bash.budget import PARSING_COST, WORD_COST, Budget, ExhaustedError
from auditor.sources.launch.bash.calls import Call
from auditor.sources.launch.bash.programs import program_name
from auditor.sources.launch.bash.schedulers import directives, mpi_options, slurm_options
from auditor.sources.launch.bash.state import Shell
from auditor.sources.launch.bash.statements import Walker
from auditor.sources.launch.bash.text import START, Sources, Text, joined, made_up, size_of
from auditor.sources.launch.words import UNKNOWN
from auditor.sources.python.console_scripts import console_scripts

MOST_OPEN_SCRIPTS = 16
_MOST_FOLDERS = 64

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class Run(NamedTuple):
    """A Python program or launcher, and the shell that starts it."""

    call: Call
    shell: Shell
    made_folders: tuple[str, ...]


class Caller(NamedTuple):
    """What the first script is started with, where that is known."""

    arguments: Sequence[str]
    environment: Mapping[str, str]


class Reader:
    def __init__(self, root: Path, most_bytes: int, caller: Caller | None = None) -> None:
        self._caller = caller
        self.sources = Sources()
        self.runs: list[Run] = []
        # The scripts that the first one sources or starts.
        self.entered: set[Path] = set()
        self.commands = console_scripts(root)
        self._root = root
        self._most_bytes = most_bytes
        self._open: list[Path] = []
        self._made_folders: tuple[str, ...] = ()
        self._budget = Budget()
        self._walker = Walker(self.sources, self._budget, root.as_posix(), self._follow)

    @property
    def limit(self) -> str | None:
        return self._walker.limit

    def read(self, file: Path, code: Text) -> None:
        shell = Shell(code, file.as_posix(), file.as_posix(), batch=directives(self.sources, code))
        if self._caller:
            shell.arguments = [made_up(word) for word in self._caller.arguments] or None
            inherited = self._caller.environment.items()
            shell.inherited = {name: [made_up(value)] for name, value in inherited if not name.startswith("SLURM_")}
        self._open, self._made_folders = [file], ()
        self._budget.begin_script()
        try:
            self._walker.run_script(shell)
        except ExhaustedError as error:
            self._walker.limit = f"{error}, so it was not followed to its end"

    def _follow(self, shell: Shell, call: Call) -> None:
        if call.words:
            self._budget.spend(size_of(call.words) + shell.name_count)
            with self._budget.nested():
                self._dispatch(shell, call)

    def _dispatch(self, shell: Shell, call: Call) -> None:
        name, rest = program_name(call.words[0]), call.after(1)
        if name in ("source", ".") and rest.words:
            self._enter(shell, rest, sourced=True)
        elif name == "eval" and rest.words:
            self._walker.run_text(shell, joined(rest.words, " "), call.location)
        elif name == "srun" or name in programs.MPI:
            self._start_tasks(shell, call)
        elif name == "mkdir":
            named = (shell.resolve(word.chars) for word in rest.words if not word.chars.startswith("-"))
            self._made_folders = tuple(dict.fromkeys((*self._made_folders, *named)))[-_MOST_FOLDERS:]
        elif name == "sbatch":
            self._submit(shell, call)
        elif name in programs.SHELLS:
            self._new_shell(shell.child(), call)
        elif kind_of(Path(name)) == "shell":
            self._enter(shell.child(), call)
        elif programs.PYTHON_PROGRAM.fullmatch(name) or programs.is_unknown_python(call.words) or name in self.commands:
            exported = [word for variable in shell.exported for word in shell.variables.get(variable, ())]
            self._budget.spend(sum(WORD_COST + len(word) for word in (*call.words, *exported)))
            self.runs.append(Run(call, shell.fork(), self._made_folders))
            # A script that submits jobs takes their command after `--`.
            if (divider := next((i for i, word in enumerate(call.words) if word.chars == "--"), None)) is not None:
                self._unwrap(shell, call.after(divider))
        elif name not in programs.INERT:
            self._unwrap(shell, call)

    def _unwrap(self, shell: Shell, call: Call) -> None:
        """Goes on at the first word that names a program."""
        shell = shell.fork()
        wrapper = program_name(call.words[0])
        shell.wrapped |= wrapper not in programs.TRANSPARENT and not programs.CONTAINER.match(wrapper)
        # A project's command often has the name of its folder or its environment.
        commands = () if shell.wrapped or any(map(programs.is_program, call.words[1:])) else self.commands
        for index, word in enumerate(call.words[1:], 1):
            if word.chars in ("install", "add", "create", "activate", "pip"):
                return
            if assigned := _ASSIGNMENT.match(word.chars):
                shell.variables[assigned[0][:-1]] = [word[assigned.end() :]]
                shell.exported.add(assigned[0][:-1])
            elif (programs.is_program(word) or word.chars in commands) and not (
                word.chars.endswith(".py") and shell.wrapped
            ):
                self._follow(shell, call.after(index))
                return

    def _start_tasks(self, shell: Shell, call: Call) -> None:
        is_srun = program_name(call.words[0]) == "srun"
        options, rest = (slurm_options if is_srun else mpi_options)(self.sources, call.after(1))
        task = shell.child()
        task.starter = Starter("srun" if is_srun else "mpirun", call.places[0], options)
        if folder := dict(options).get("chdir"):
            task.folder = task.resolve(folder.text)
        self._follow(task, rest)

    def _submit(self, shell: Shell, call: Call) -> None:
        options, rest = slurm_options(self.sources, call.after(1))
        job = shell.child()
        job.starter, job.wrapped = None, False
        if rest.words:
            self._enter(job, rest, submitted=options)
        elif call.given:
            job.batch = (*(directives(self.sources, call.given) or ()), *options)
            self._walker.run_text(job, call.given)

    def _new_shell(self, shell: Shell, call: Call) -> None:
        index, reads_string = 1, False
        while index < len(call.words) and (option := call.words[index].chars).startswith("-"):
            reads_string |= not option.startswith("--") and "c" in option
            index += 2 if re.fullmatch(r"-[a-z]*o", option) else 1
        rest = call.after(index)
        if rest.words and reads_string:
            shell.arguments = rest.words[2:]
            if shell.starter:
                self.sources.note_read_again(rest.words[0])
            self._walker.run_text(shell, rest.words[0], rest.places[0])
        elif rest.words:
            self._enter(shell, rest)
        elif call.given:
            self._walker.run_text(shell, call.given)

    def _enter(self, shell: Shell, call: Call, sourced: bool = False, submitted: Options | None = None) -> None:
        file = self._find(shell, call.words[0].chars)
        if file is None or self._is_open(file) or (code := self._load(file)) is None:
            return
        self.entered.add(file)
        outer = shell.file, shell.arguments
        shell.file = file.as_posix()
        if not sourced or call.words[1:]:
            shell.arguments = call.words[1:]
        if not sourced:
            shell.name = shell.file
        if submitted is not None:
            shell.batch = (*(directives(self.sources, code) or ()), *submitted)
        self._open.append(file)
        self._walker.run_text(shell, code)
        self._open.pop()
        shell.file, shell.arguments = outer
        shell.ended = None if shell.ended == "return" else shell.ended

    def _is_open(self, file: Path) -> bool:
        """Under any name, since links to folders give a file any number of them."""
        return os.path.realpath(file) in map(os.path.realpath, self._open)

    def _load(self, file: Path) -> Text | None:
        shown = relative_name(file, self._root)
        data = read_bytes(file, self._most_bytes)
        if len(self._open) >= MOST_OPEN_SCRIPTS:
            data = Unreadable(f"scripts start each other more than {MOST_OPEN_SCRIPTS} deep")
        if isinstance(data, Unreadable):
            self._walker.limit = f"the script {shown} was not read: {data.reason}"
            return None
        self._budget.spend(PARSING_COST * len(data))
        return self.sources.add(shown, decode(data))

    def _find(self, shell: Shell, written: str) -> Path | None:
        """A script of the project. The folder that the first one is started in may be any above it."""
        path = shell.resolve(written)
        if UNKNOWN in path:
            path = f"{START}/{path.rpartition(UNKNOWN)[2].partition('/')[2]}"
        starts = [folder for file in self._open[::-1] for folder in file.parents if folder.is_relative_to(self._root)]
        candidates = (absolute(Path(path.replace(START, os.fspath(start)))) for start in starts)
        return next((file for file in candidates if file.is_relative_to(self._root) and is_there(file)), None)
