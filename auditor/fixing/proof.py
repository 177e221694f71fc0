"""Decides from two audits, before and after, whether fixes held."""

from collections import Counter

from auditor.model.audit import Audit
from auditor.model.finding import Finding
from auditor.model.run import Run
from auditor.model.units import format_bytes


def scan_objections(before: Audit, after: Audit, fixed: list[Finding]) -> list[str]:
    """Edits move lines and change the code that a fingerprint is made of, so findings are counted, not matched."""
    unread = {skipped.path for skipped in before.files.skipped}
    objections = [
        f"{one.path} can no longer be read: {one.reason}" for one in after.files.skipped if one.path not in unread
    ]
    allowed = _tally(before.findings) - _tally(fixed)
    for rule, path in _tally(after.findings) - allowed:
        still = (rule, path) in _tally(fixed)
        objections.append(f"the scan {'still' if still else 'now'} finds `{rule}` in {path}")
    return objections


def run_objections(before: Audit, after: Audit, fixed: list[Finding]) -> list[str]:
    assert after.run
    if after.run.outcome != "completed":
        return [f"with the fixes the run did not complete: {after.run.reason or after.run.outcome}"]
    shown = _confirmed(before)
    allowed = Counter(finding.rule for finding in shown if not _is_among(finding, fixed))
    extra = Counter(finding.rule for finding in _confirmed(after)) - allowed
    return [f"with the fixes the run shows: {one.message}" for one in _confirmed(after) if one.rule in extra]


def differences(before: Audit, after: Audit, fixed: list[Finding]) -> list[str]:
    """What the second run showed that differs from the first, and which fixes neither run could judge."""
    assert before.run and after.run
    old_strays, new_strays = _strays(before.run), _strays(after.run)
    states = dict.fromkeys(old_strays, "gone") | {
        one: "still there" if one in old_strays else "new" for one in new_strays
    }
    lines = [f"rank {rank} on GPU {gpu}: {state}" for (rank, gpu), state in sorted(states.items())]
    old, new = _growth(before.run), _growth(after.run)
    if old is not None and new is not None and (old or new):
        lines.append(f"growth {format_bytes(old)} per step, now {format_bytes(new) if new else 0}")
    judged = [finding for finding in before.findings if _is_among(finding, fixed)]
    remaining = {finding.rule for finding in _confirmed(after)} if run_objections(before, after, fixed) else set()
    for finding in judged:
        place, seen = f"{finding.path}:{finding.line}", " ".join(evidence.text for evidence in finding.evidence[:1])
        if finding.verdict != "confirmed":
            lines.append(f"{place}: not verified, as the first run did not show the fault. {seen}".strip())
        elif after.run.outcome == "completed":
            lines.append(f"{place}: before: {seen} Now: {'still there' if finding.rule in remaining else 'gone'}.")
    unreached = [finding for finding in fixed if not _is_among(finding, judged)]
    return lines + [f"{one.path}:{one.line}: not verified, as this job does not reach it." for one in unreached]


def _tally(findings: list[Finding]) -> Counter[tuple[str, str]]:
    return Counter((finding.rule, finding.path) for finding in findings)


def _confirmed(audit: Audit) -> list[Finding]:
    return [finding for finding in audit.findings if finding.verdict == "confirmed"]


def _is_among(finding: Finding, others: list[Finding]) -> bool:
    return any((finding.rule, finding.location) == (other.rule, other.location) for other in others)


def _strays(run: Run) -> set[tuple[int, int]]:
    ranked = [process for process in run.processes if process.rank is not None]
    return {(process.rank or 0, use.index) for process in ranked for use in process.devices if not use.own}


def _growth(run: Run) -> int | None:
    rates = [rate for process in run.processes if (rate := process.growth_bytes_per_step) is not None]
    return max(0, *rates) if rates else None
