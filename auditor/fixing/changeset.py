"""The fixes chosen for a project, as whole files before and after."""

import difflib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from auditor.fixing.rewriting import CannotEdit, decode, overlap, rewrite
from auditor.model.errors import UsageError
from auditor.model.finding import Edit, Finding
from auditor.sources.files.reading import Unreadable, describe_os_error, identity, read_bytes
from auditor.sources.files.writing import write_bytes_atomically

_ANY_SIZE = 1 << 40


@dataclass
class Changeset:
    root: Path
    fixed: list[Finding] = field(default_factory=list)
    # Findings whose patch could not be taken, and why.
    refused: list[tuple[Finding, str]] = field(default_factory=list)
    before: dict[str, bytes] = field(default_factory=dict)
    after: dict[str, bytes] = field(default_factory=dict)
    # For each name of a file, the one that `before` and `after` have it under. Links give a file several.
    names: dict[str, str] = field(default_factory=dict)

    def diff(self) -> str:
        """In the form that `git apply` takes, for files in UTF-8."""
        lines: list[str] = []
        for path in sorted(self.after):
            old, new = (_diff_lines(content[path]) for content in (self.before, self.after))
            lines += difflib.unified_diff(old, new, f"a/{path}", f"b/{path}")
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)

    def files(self, content: Mapping[str, bytes]) -> dict[str, bytes]:
        """`before` or `after`, under each real path that the findings know a file by."""
        return {
            os.path.realpath(self.root / name): content[first] for name, first in self.names.items() if first in content
        }

    def apply(self) -> None:
        """Writes every file, or none."""
        try:
            for path, content in self.after.items():
                self._replace(path, self.before[path], content)
        except BaseException:
            self._restore()
            raise

    def _restore(self) -> None:
        # A file that someone has edited meanwhile is theirs.
        for path in [path for path in self.after if read_bytes(self.root / path, _ANY_SIZE) == self.after[path]]:
            self._replace(path, self.after[path], self.before[path])

    def _replace(self, path: str, expected: bytes, content: bytes) -> None:
        if read_bytes(self.root / path, _ANY_SIZE) != expected:
            raise UsageError(f"{path} changed while it was being fixed; run the command again")
        try:
            write_bytes_atomically(self.root / path, content)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {describe_os_error(error)}") from error


def plan_changes(root: Path, findings: Iterable[Finding]) -> Changeset:
    """Takes each finding's patch whole or not at all. Nothing is written."""
    changes = Changeset(root)
    taken: defaultdict[str, set[Edit]] = defaultdict(set)
    for finding in findings:
        try:
            edits = [_under_one_name(changes, edit) for edit in (finding.patch.edits if finding.patch else ())]
            if any(overlap(edit, other) for edit in edits for other in taken[edit.path]):
                raise CannotEdit("has another fix in the same place; run the command again for this one")
            paths = {edit.path for edit in edits}
            before = {path: changes.before.get(path) or _editable(root / path) for path in paths}
            wanted = {path: taken[path] | {edit for edit in edits if edit.path == path} for path in paths}
            changes.after |= {path: rewrite(before[path], wanted[path]) for path in paths}
        except CannotEdit as refusal:
            changes.refused.append((finding, f"the file {refusal}"))
            continue
        taken.update(wanted)
        changes.before |= before
        changes.fixed.append(finding)
    return changes


def _under_one_name(changes: Changeset, edit: Edit) -> Edit:
    if edit.path not in changes.names:
        root, file = changes.root.resolve(), (changes.root / edit.path).resolve()
        if not file.is_relative_to(root):
            raise CannotEdit("is outside the root")
        try:
            twins = [name for name in changes.names.values() if identity(root / name) == identity(file)]
        except OSError as error:
            raise CannotEdit(f"cannot be read: {describe_os_error(error)}") from error
        changes.names[edit.path] = twins[0] if twins else file.relative_to(root).as_posix()
    return replace(edit, path=changes.names[edit.path])


def _editable(file: Path) -> bytes:
    content = read_bytes(file, _ANY_SIZE)
    if isinstance(content, Unreadable):
        raise CannotEdit(f"cannot be read: {content.reason}")
    # Replacing a file would get round its permissions.
    if not os.access(file, os.W_OK) or not file.stat().st_mode & 0o222:
        raise CannotEdit("is read-only")
    return content


def _diff_lines(content: bytes) -> list[str]:
    text, encoding = decode(content)
    *whole, last = (("\ufeff" if encoding == "utf-8-sig" else "") + text).split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])
