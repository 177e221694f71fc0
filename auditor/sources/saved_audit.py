"""Reads a saved audit. It may come from a fork's job, so nothing in it is taken on trust."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from auditor.masking.audits import mask_audit
from auditor.masking.secrets import Secrets
from auditor.model.audit import SCHEMA, Audit
from auditor.model.errors import UsageError
from auditor.model.finding import Edit, Finding, Location, Related
from auditor.model.units import MIB, format_bytes
from auditor.sources.files.decoding import decode

LARGEST_FILE = 64 * MIB
LARGEST_NUMBER = 2**63 - 1
LARGEST_POSITION = 2**31 - 1
LONGEST_PATH = 4096
# Reports compare the items of these lists with each other, so their cost grows faster than the file.
LONGEST_LISTS = {
    "related": 2000, "edits": 2000, "processes": 5000, "devices": 1024, "gpus": 1024, "limits": 1000, "runs": 1000,
}  # fmt: skip

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_FINGERPRINT = re.compile(r"[0-9A-Za-z]{0,128}")
_DRIVE = re.compile(r"[A-Za-z]:[/\\]")


class _Version(Struct):
    schema: int


class _Essentials(Struct):
    """An audit has defaults for these, and a file that lacks them must not read as clean."""

    files: msgspec.Raw
    findings: msgspec.Raw


def load_audit(path: Path | str, *, outside_root: bool = False) -> Audit:
    """Raises `UsageError` unless the file is an audit that every report can render. Its secrets are masked.

    A scan can be pointed outside its root. `outside_root` admits the paths of such an audit, for a caller that only
    shows them and makes no link or comment from them.
    """
    data = _read(Path(path))
    try:
        text = decode(data, errors="strict")
        schema = msgspec.json.decode(text, type=_Version).schema
        if schema != SCHEMA:
            advice = ": upgrade training-auditor" if schema > SCHEMA else ""
            raise UsageError(f"{path} has schema {schema}, and this version reads schema {SCHEMA}{advice}")
        msgspec.json.decode(text, type=_Essentials)
        audit = msgspec.json.decode(text, type=Audit)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} is not a valid audit: {_brief(str(error), 200)}") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON ({_brief(str(error), 200)}): save it with `--format json`") from error
    if fault := next(_faults(audit), None) or next(_path_faults(audit, outside_root), None):
        raise UsageError(f"{path} is not a valid audit: {fault}")
    return mask_audit(audit, Secrets())


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from error
    if len(data) > LARGEST_FILE:
        raise UsageError(f"{path} is larger than {format_bytes(LARGEST_FILE)}, the limit for a saved audit")
    return data


def _faults(audit: Audit) -> Iterator[str]:
    yield from _oversized(audit, "audit")
    if audit.commit is not None and not _COMMIT.fullmatch(audit.commit):
        yield "`commit` is not a git commit id"
    if audit.runs and audit.run not in audit.runs:
        yield "`run` is not one of `runs`"
    if not all(map(_FINGERPRINT.fullmatch, audit.known)):
        yield "`known` holds something other than fingerprints"
    for index, finding in enumerate(audit.findings):
        yield from (f"finding {index + 1} {fault}" for fault in _finding_faults(finding))
    for unused in audit.unused_suppressions:
        yield from (f"an unused suppression {fault}" for fault in _position_faults(unused))
    for excerpt in audit.excerpts:
        if not 1 <= excerpt.first_line <= LARGEST_POSITION:
            yield f"an excerpt starts at line {excerpt.first_line}"
        if any("\n" in line for line in excerpt.lines):
            yield "an excerpt has a line end inside a line"


def _oversized(value: object, name: str) -> Iterator[str]:
    if isinstance(value, int) and abs(value) > LARGEST_NUMBER:
        yield f"`{name}` is too large a number"
    elif isinstance(value, Struct):
        for field in value.__struct_fields__:
            yield from _oversized(getattr(value, field), field)
    elif isinstance(value, list | tuple):
        if len(value) > LONGEST_LISTS.get(name, len(value)):
            yield f"`{name}` has more than {LONGEST_LISTS[name]:,} entries"
        for item in value:
            yield from _oversized(item, name)


def _finding_faults(finding: Finding) -> Iterator[str]:
    if not finding.rule or not finding.message:
        yield "lacks its rule or its message"
    if not _FINGERPRINT.fullmatch(finding.fingerprint):
        yield "has a fingerprint that is not letters and digits"
    if finding.patch and not (finding.patch.edits and all(edit.path for edit in finding.patch.edits)):
        yield "has a patch that edits no file"
    for at in _places(finding):
        yield from _position_faults(at)


def _places(finding: Finding) -> list[Location | Related | Edit]:
    return [finding.location, *finding.related, *(finding.patch.edits if finding.patch else ())]


def _position_faults(at: Location | Related | Edit) -> Iterator[str]:
    positions = (at.line, at.column, at.end_line, at.end_column)
    if any(number is not None and not 1 <= number <= LARGEST_POSITION for number in positions):
        yield f"has a line or a column outside 1 to {LARGEST_POSITION:,}"
    elif (at.end_line, at.end_column or LARGEST_POSITION) < (at.line, at.column or 1):
        yield f"has a range that ends before it starts, at line {at.line}"


def _path_faults(audit: Audit, outside_root: bool) -> Iterator[str]:
    paths = [at.path for finding in audit.findings for at in _places(finding)]
    paths += [at.path for at in audit.unused_suppressions] + [excerpt.path for excerpt in audit.excerpts]
    for path in filter(None, dict.fromkeys([*paths, audit.folder or ""])):
        if len(path) > LONGEST_PATH or "\0" in path:
            yield f"{_brief(path, 80)!r} is not a file's path"
        elif not outside_root and not _is_inside_the_root(path):
            yield f"the path {_brief(path, 80)!r} is not inside the project"


def _is_inside_the_root(path: str) -> bool:
    if _DRIVE.match(path):
        return False
    return {"", ".", ".."}.isdisjoint(path.split("/")) and ".." not in path.split("\\")


def _brief(text: str, longest: int) -> str:
    """An error quotes the file, and a CI log takes commands from what is printed."""
    line = " ".join(text[:longest].split()).replace("##[", "## [")
    return line + "..." * (len(text) > longest)
