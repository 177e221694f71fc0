"""The hidden first line by which a run recognises the comments of earlier runs."""

import base64
import hashlib
import re

import msgspec
from msgspec import Struct

SUMMARY_MARKER = "<!-- training-auditor:summary -->"

_FINDING_MARKER = re.compile(r"<!-- training-auditor:finding ([A-Za-z0-9+/=]+) -->")


class Marker(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Markers outlive releases in open pull requests, so a new field needs a default."""

    fingerprint: str
    fixed: bool = False
    verdict: str | None = None
    # The start of the finding's lines, by which an edit that leaves the fault is told from a fix.
    quoted: str = ""
    # The rest is what a later audit must have looked at before its silence counts as a fix.
    rule: str = ""
    commit: str = ""
    command: str = "scan"
    # The backend of the run and the name of its job, if only a run saw the finding.
    backend: str | None = None
    job: str | None = None
    # The files of the chain of evidence, those of them that are jobs, and a digest of their diffs.
    paths: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    code: str | None = None
    # Digests of the skipped files and gaps in spite of which the finding was made.
    despite: tuple[str, ...] = ()


def marked(marker: Marker, text: str) -> str:
    return f"<!-- training-auditor:finding {base64.b64encode(msgspec.json.encode(marker)).decode()} -->\n\n{text}"


def unmarked(body: str) -> tuple[Marker, str] | None:
    """Only the start of a comment counts, since quoted code may imitate a marker."""
    if not (match := _FINDING_MARKER.match(body)):
        return None
    try:
        marker = msgspec.json.decode(base64.b64decode(match[1]), type=Marker)
    except (ValueError, msgspec.DecodeError):
        return None
    return marker, body[match.end() :].lstrip("\r\n")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
