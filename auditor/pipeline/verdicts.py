"""Joins a run's recording to the scan's findings."""

from collections.abc import Iterable, Iterator

from auditor.model.audit import Audit
from auditor.model.finding import Finding, Location
from auditor.model.growth import growing_holders
from auditor.model.recording import Recording
from auditor.rule.definition import Judgement, Rule
from auditor.rule.registry import all_rules


def lines_to_watch(findings: Iterable[Finding]) -> Iterator[Location]:
    return (at for finding in findings for at in (finding.location, *finding.witnesses))


def judge(audit: Audit, recording: Recording, rules: Iterable[Rule]) -> None:
    """Give each finding its verdict, then add what `rules` observe that no finding explains."""
    for finding in audit.findings:
        judgement = _judgement(finding, recording)
        finding.verdict, finding.evidence = judgement.verdict, judgement.evidence
        if finding.verdict == "confirmed" and finding.severity == "note":
            # It was a note for want of proof, and it now stands in for what the run would have reported.
            finding.severity, finding.confidence = "warning", "high"
    predicted = list(audit.findings)
    for rule in rules:
        try:
            audit.findings += map(rule.finding, list(rule.observe(recording, predicted)) if rule.observe else ())
        except Exception as error:
            audit.gaps.append(f"The rule `{rule.id}` failed on the run's recording: {error!r}")
    if audit.run:
        audit.run.notes += dict.fromkeys(_growth_that_ends(recording, audit.findings))


def _growth_that_ends(recording: Recording, findings: list[Finding]) -> Iterator[str]:
    """The report shows each rank's growth, so growth that gives no finding needs its reason."""
    blamed = {(finding.subject or "").rpartition(".")[2] for finding in findings if finding.verdict == "confirmed"}
    for rank in recording.by_rank.values():
        for holder in (history.latest for history in growing_holders(rank)):
            if holder.bare_name in blamed:
                continue
            if holder.limit is not None:
                yield f"`{holder.name}` grew during these steps, but stops at {holder.limit:,} entries."
            elif at := recording.released_at.get(holder.key):
                yield f"`{holder.name}` grew during these steps, but {at} appears to empty or bound it."


def _judgement(finding: Finding, recording: Recording) -> Judgement:
    confirm = all_rules()[finding.rule].confirm
    if confirm is None:
        return Judgement.not_exercised("A dry run cannot check this rule.")
    try:
        return confirm(finding, recording)
    except Exception as error:
        return Judgement.not_exercised(f"The rule failed on the run's recording: {error!r}")
