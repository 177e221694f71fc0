"""Masks an audit. Every string in it is masked unless it is listed here, so a new field needs no thought."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any, Literal, get_args, get_origin

from msgspec import Struct
from msgspec.structs import fields, replace

from auditor.masking.secrets import MASK, Secrets
from auditor.masking.spotting import secret_arguments
from auditor.model.audit import Audit, Excerpt, Skipped
from auditor.model.estimate import Estimate, Owner
from auditor.model.finding import Finding, Location, Patch, Related
from auditor.model.job import Job
from auditor.model.run import InvariantResult, Position, Run, StandIn

# Our own words, and the names by which files, rules and findings are looked up. A password that is an everyday word
# must not break those.
_KEPT: dict[type, tuple[str, ...]] = {
    Audit: ("version", "project", "commit", "folder", "scope", "known", "rules", "notebooks"),
    Finding: ("rule", "fingerprint", "path", "subject"),
    Estimate: ("fixes",),
    Job: ("path", "inputs", "spawning_flags"),
    Run: ("script",),
    InvariantResult: ("rule",),
    # An edit is written into a file, so it is kept or dropped.
    Patch: ("edits",),
    # Its lines are masked as one text.
    Excerpt: ("path", "lines"),
    Related: ("path", "fingerprint"),
    **dict.fromkeys((Location, Skipped, Owner, Position, StandIn), ("path",)),
}
_DOTTED_NAME = re.compile(r"[\w.]+")


def mask_audit(audit: Audit, secrets: Secrets, files: Iterable[str] = ()) -> Audit:
    """In place. `secrets` first learns those that the audit gives away, and then those in the texts of `files`."""
    strings = list(_strings_in(audit))
    for words in (one for one in strings if not isinstance(one, str)):
        secrets.learn_arguments(words)
    texts = [*dict.fromkeys(one for one in strings if isinstance(one, str))]
    texts += ("\n".join(excerpt.lines) for excerpt in audit.excerpts)
    texts += (edit.text for finding in audit.findings if finding.patch for edit in finding.patch.edits)
    for text in chain(texts, files):
        secrets.learn(text)
    secrets.keep_those_in("\n".join(texts))
    mask = cache(secrets.mask)
    for name in _text_fields(Audit):
        setattr(audit, name, _masked(getattr(audit, name), mask))
    for excerpt in (one for one in audit.excerpts if one.lines):
        excerpt.lines[:] = secrets.mask("\n".join(excerpt.lines), keep_columns=True).split("\n")
    for finding in audit.findings:
        finding.subject = finding.subject and masked_subject(finding.subject, mask)
        if finding.patch and any(secrets.is_in(edit.text) for edit in finding.patch.edits):
            finding.patch = None
    return audit


def masked_subject(subject: str, mask: Callable[[str], str]) -> str:
    """A variable's name is no secret, and a fingerprint rests on it."""
    return subject if _DOTTED_NAME.fullmatch(subject) else mask(subject)


def _strings_in(value: object) -> Iterator[str | list[str]]:
    """A list of strings may be a command line, so it is also given whole."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Struct):
        for name in _text_fields(type(value)):
            yield from _strings_in(getattr(value, name))
    elif isinstance(value, dict):
        for pair in value.items():
            yield from _strings_in(pair)
    elif isinstance(value, list | tuple):
        if value and all(isinstance(item, str) for item in value):
            yield list(value)
        for item in value:
            yield from _strings_in(item)


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, Struct):
        return replace(value, **{name: _masked(getattr(value, name), mask) for name in _text_fields(type(value))})
    if isinstance(value, dict):
        return {_masked(key, mask): _masked(item, mask) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_masked(item, mask) for item in value]
        for index, secret in secret_arguments(value) if all(isinstance(item, str) for item in value) else ():
            items[index] = mask(value[index].removesuffix(secret)) + MASK
        return getattr(value, "_make", type(value))(items)
    return value


@cache
def _text_fields(kind: type[Struct]) -> tuple[str, ...]:
    return tuple(one.name for one in fields(kind) if one.name not in _KEPT.get(kind, ()) and _is_free(one.type))


def _is_free(annotation: object) -> bool:
    """Whether it can hold text other than that of a `Literal`, which a reader checks."""
    if get_origin(annotation) is Literal or annotation in (int, float, bool, type(None), Ellipsis):
        return False
    return any(map(_is_free, get_args(annotation))) if get_args(annotation) else True
