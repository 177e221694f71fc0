"""Keeps the result of each job's analysis for as long as all that it learned from the disk still holds."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct, field

import auditor
from auditor.analysis.jobs.interpreting import Reach
from auditor.masking.secrets import Secrets, values_in
from auditor.model.finding import Finding
from auditor.model.job import Job
from auditor.rule.definition import Rule
from auditor.sources.files import read_log
from auditor.sources.files.cache import Shelf, version_of
from auditor.sources.files.reading import exists, is_file, is_folder, names_in, read_bytes, read_text
from auditor.sources.launch.finding import Reading
from auditor.sources.project import Project

Result = TypeVar("Result")

_ASK_AGAIN: dict[str, Callable[..., object]] = {
    "content": lambda project, path, limit: read_bytes(Path(path), int(limit)),
    "exists": lambda project, path: exists(Path(path)),
    "is file": lambda project, path: is_file(Path(path)),
    "is folder": lambda project, path: is_folder(Path(path)),
    "names": lambda project, path: names_in(Path(path)),
    "all files": lambda project: project.all_files(),
    "importers": lambda project, limit, *files: project.importers(map(Path, files), int(limit)),
    "mention": lambda project, pattern, path: project.first_mention(pattern, Path(path)),
    "names config": lambda project, path: project.names_config(Path(path)),
}
_SEARCHES = ("importers", "mention", "names config")


class Checked(Struct, eq=False):
    """What the analysis of one file, and the rules, came to."""

    path: Path
    job: Job | None = None
    findings: list[Finding] = []
    reach: Reach = field(default_factory=Reach)
    unreadable: dict[str, str] = {}
    gaps: list[str] = []
    # Why the analysis broke, if it did.
    failure: str | None = None


class _Entry(Struct, array_like=True):
    given: str
    answers: list[tuple[read_log.Question, str]]
    result: msgspec.Raw


class Results:
    """For one scan of one project. Each file has one entry for each role, which the next result replaces."""

    def __init__(self, project: Project, cache_dir: Path | None, rules: Sequence[Rule]) -> None:
        self._project = project
        self._shelf = Shelf(cache_dir, "results") if cache_dir else None
        self._answers_now: read_log.Answers = {}
        self._secrets = Secrets()
        self._secrets_of = cache(_secrets_of)
        code = version_of(Path(auditor.__file__).parent, *_packs_of(rules)) if cache_dir else ""
        self._common = (code, [rule.id for rule in rules], project.settings)

    def get(self, kind: type[Result], role: str, path: Path, given: object) -> Result | None:
        """`given` is all that the analysis is told beforehand. Its `repr` must say all of it."""
        stored = self._shelf.get(self._slot(role, path)) if self._shelf else None
        with contextlib.suppress(msgspec.MsgspecError):
            entry = msgspec.json.decode(stored, type=_Entry) if stored else None
            if entry and entry.given == self._digest(given) and all(self._holds(*one) for one in entry.answers):
                read_log.repeat(dict(entry.answers))
                return msgspec.json.decode(entry.result, type=kind, dec_hook=lambda _, text: Path(text))
        return None

    def put(self, role: str, path: Path, given: object, result: object, answers: read_log.Answers) -> None:
        """Unless a file changed while it was analysed, or the result holds a secret."""
        read_log.repeat(answers)
        asked = list(answers.items())
        if self._shelf and all(self._holds(*one) for one in asked):
            with contextlib.suppress(UnicodeError, msgspec.MsgspecError):  # a name that is not UTF-8
                encoded = msgspec.Raw(msgspec.json.encode(result, enc_hook=os.fspath))
                entry = msgspec.json.encode(_Entry(self._digest(given), asked, encoded))
                if not self._has_a_secret(entry.decode(), answers):
                    self._shelf.put(self._slot(role, path), entry)

    def repeat_searches(self, answers: read_log.Answers) -> None:
        """Leaves a worker's costly answers in this process, for the workers that are forked from it later."""
        for question, answer in answers.items():
            if question[0] in _SEARCHES:
                self._holds(question, answer)

    def reading(self, file: Path, given: object, read: Callable[[], Reading]) -> Reading:
        """Of a file's launch commands."""
        if kept := self.get(Reading, "launches", file, given):
            return kept
        with read_log.recording() as answers:
            self._project.all_files()  # the search for each command's script has them from an earlier file
            reading = read()
        for _, launch in reading.launches:
            self._secrets.learn_arguments([word.text for word in launch.arguments])
            self._secrets.learn_arguments(
                [f"{name}={value.text}" for name, value in launch.environment + launch.options]
            )
        self.put("launches", file, given, reading, answers)
        return reading

    def prune(self) -> None:
        if self._shelf:
            self._shelf.prune()

    def _has_a_secret(self, entry: str, answers: read_log.Answers) -> bool:
        """A result may hold a value without the name that gives it away in the file."""
        files = (question[1] for question in answers if question[0] == "content")
        return self._secrets.is_in(entry) or any(value in entry for file in files for value in self._secrets_of(file))

    def _holds(self, question: read_log.Question, answer: str) -> bool:
        if answer == read_log.UNSETTLED:
            return False
        if question not in self._answers_now:
            with read_log.recording() as answers:
                _ASK_AGAIN[question[0]](self._project, *question[1:])
            self._answers_now[question] = answers[question]
        return self._answers_now[question] == answer

    def _slot(self, role: str, path: Path) -> str:
        return read_log.digest(ascii((role, str(self._project.root), str(path))).encode())

    def _digest(self, given: object) -> str:
        return read_log.digest(ascii((self._common, given)).encode())


def _secrets_of(file: str) -> set[str]:
    """As JSON writes them."""
    return {msgspec.json.encode(value).decode()[1:-1] for value in values_in(read_text(Path(file)))}


def _packs_of(rules: Sequence[Rule]) -> list[Path]:
    names = {getattr(rule.check, "__module__", "").partition(".")[0] for rule in rules if rule.check}
    packs = [sys.modules.get(name) for name in names]
    places = (place for pack in packs for place in getattr(pack, "__path__", None) or [getattr(pack, "__file__", None)])
    return sorted(Path(place) for place in places if place)
