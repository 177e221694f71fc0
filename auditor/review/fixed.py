"""Whether a finding that an audit no longer reports was fixed, or only not looked for."""

from collections.abc import Iterable

from auditor.model.audit import Audit
from auditor.model.finding import Finding
from auditor.model.run import Run
from auditor.report.summary import gaps_of
from auditor.report.wording import in_job
from auditor.review.hunks import Diff
from auditor.review.markers import Marker, digest

# These keep a marker to a small part of a comment.
MOST_PATH_BYTES = 4000
MOST_OMISSIONS = 100


def marker_of(finding: Finding, quoted: str, audit: Audit, diff: Diff) -> Marker:
    paths, room = [], MOST_PATH_BYTES
    for path in dict.fromkeys(filter(None, (finding.path, *(at.path for at in finding.related)))):
        if (room := room - len(ascii(path))) >= 0:
            paths.append(path)
    run = _run_of(finding.job, audit) if finding.origin == "run" else None
    return Marker(
        fingerprint=finding.fingerprint,
        verdict=finding.verdict,
        quoted=quoted,
        rule=finding.rule[:100],
        commit=audit.commit or "",
        command=audit.command,
        backend=run.backend if run else None,
        job=run.job[:100] if run and run.job else None,
        paths=tuple(paths),
        jobs=tuple(path for path in paths if any(job.path == path for job in audit.jobs)),
        code=_code(paths, diff),
        despite=tuple(map(digest, _omissions(audit)[:MOST_OMISSIONS])),
    )


def doubt_about(marker: Marker, audit: Audit, diff: Diff) -> str | None:
    """Why the audit's silence does not show a fix. None if it does."""
    run = _run_of(marker.job, audit)
    if marker.backend and not (run and run.backend == marker.backend and run.outcome == "completed" and run.steps):
        return f"it takes a completed dry run on the {marker.backend} backend to check it{in_job(marker.job)}"
    covered = audit.scope and all(map(audit.scope.holds, marker.paths))
    if marker.command == "scan" and audit.command != "scan" and not covered:
        return "a dry run covers only its own jobs"
    for omission in _omissions(audit):
        if digest(omission) not in marker.despite or any(name in omission for name in (marker.rule, *marker.paths)):
            return "the audit is incomplete, and may have missed it"
    analysed = {job.path for job in audit.jobs}
    if any(diff.of(path).lines and path not in analysed for path in marker.jobs):
        return "its job was not analysed"
    if audit.scope and marker.rule not in audit.scope.rules:
        return "its rule was not run"
    # Silence about the same code comes from a narrower choice of paths, or from a fix in another file.
    if marker.commit == audit.commit or (not covered and marker.code and marker.code == _code(marker.paths, diff)):
        return "the files in its chain of evidence have not changed"
    return None


def _run_of(job: str | None, audit: Audit) -> Run | None:
    return next((run for run in audit.all_runs if run.job == job), None)


def _omissions(audit: Audit) -> list[str]:
    return [*(skipped.path for skipped in audit.files.skipped), *gaps_of(audit)]


def _code(paths: Iterable[str], diff: Diff) -> str | None:
    patches = [diff.of(path).patch for path in paths]
    return None if None in patches else digest(repr(patches))
