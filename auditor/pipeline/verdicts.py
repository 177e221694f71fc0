"""Joins a run's recording to the scan's findings."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from auditor.model.audit import Audit
from auditor.model.finding import Evidence, Finding, Location, Verdict
from auditor.model.growth import growing_holders
from auditor.model.recording import Recording
from auditor.pipeline.invariants import failure_of, invariants_tested
from auditor.pipeline.made_up import mark_figures, qualified, share_blame, what_was_made_up
from auditor.rule.definition import Judgement, Rule
from auditor.rule.registry import all_rules

_STRONGEST_FIRST: tuple[Verdict, ...] = ("confirmed", "not-reproduced", "not-exercised")


def lines_to_watch(findings: Iterable[Finding]) -> Iterator[Location]:
    return (at for finding in findings for at in (finding.location, *finding.witnesses))


def judge(
    audit: Audit, recording: Recording, rules: Iterable[Rule], others: Mapping[str, Recording] | None = None
) -> None:
    """Give each finding its verdict, then add what `rules` observe that no finding explains.

    `others` are the recordings of further passes, by name.
    """
    passes, rules = {"first pass": recording, **(others or {})}, list(rules)
    judgements = {name: [_judgement(finding, each) for finding in audit.findings] for name, each in passes.items()}
    observed: dict[tuple[object, ...], tuple[str, list[Finding]]] = {}
    for name, each in passes.items():
        # A rule takes a finding's evidence for what that finding explains, so it gets this pass's own.
        for finding, own in zip(audit.findings, judgements[name], strict=True):
            finding.verdict, finding.evidence = own.verdict, own.evidence
        for finding in observe(audit, each, rules, audit.findings):
            first_seen_in, findings = observed.setdefault(finding.fault, (name, []))
            if first_seen_in == name:
                findings.append(replace(finding, evidence=_labelled(finding.evidence, name)) if others else finding)
        judgements[name] = [Judgement(one.verdict or "not-exercised", one.evidence) for one in audit.findings]
    for position, finding in enumerate(audit.findings):
        judgement = _strongest({name: each[position] for name, each in judgements.items()})
        finding.verdict, finding.evidence = judgement.verdict, judgement.evidence
        if finding.verdict == "confirmed" and finding.severity == "note" and not _is_advice(finding):
            # It was a note for want of proof, and it now stands in for what the run would have reported.
            finding.severity, finding.confidence, finding.doubts = "warning", "high", []
    audit.findings += [finding for _, findings in observed.values() for finding in findings]
    if recording.backend == "virtual":
        for finding in (each for each in audit.findings if each.verdict != "not-exercised"):
            finding.evidence = _labelled(finding.evidence, "simulated")
    mark_figures(
        audit.findings, replace(recording, stand_ins=[one for each in passes.values() for one in each.stand_ins])
    )
    if audit.run:
        share_blame(audit.run, audit.findings, recording)
        audit.run.invariants = list(invariants_tested(audit, rules, list(passes.values())))
        audit.run.notes += dict.fromkeys(
            note for each in passes.values() for note in _growth_that_ends(each, audit.findings)
        )


def _is_advice(finding: Finding) -> bool:
    return finding.harm == "slight" or all_rules()[finding.rule].advisory


def observe(audit: Audit, recording: Recording, rules: list[Rule], predicted: list[Finding]) -> list[Finding]:
    """What the rules see in a recording and the scan did not. What both saw is confirmed in `predicted`."""
    findings: list[Finding] = []
    # They are not reported, and neither are their symptoms.
    from_stand_ins: list[Finding] = []
    for rule in sorted(rules, key=lambda rule: rule.catch_all):
        known = [*predicted, *findings, *from_stand_ins] if rule.catch_all else predicted
        try:
            seen = [rule.finding(fault) for fault in rule.observe(recording, known)] if rule.observe else []
        except Exception as error:
            seen = []
            if (gap := f"{failure_of(rule)}: {error!r}") not in audit.gaps:
                audit.gaps.append(gap)
        if what_was_made_up(recording, rule.rests_on):
            from_stand_ins += seen
            continue
        for finding in seen:
            if not (same := [one for one in predicted if _is_same_fault(one, finding)]):
                findings.append(finding)
            elif finding.severity != "note":
                _confirm(same, finding)
    return findings


def _confirm(predicted: list[Finding], seen: Finding) -> None:
    nearest = max(predicted, key=lambda one: (one.verdict == "confirmed", one.covers(seen.path, seen.line)))
    if nearest.verdict != "confirmed":
        nearest.verdict, nearest.evidence = "confirmed", seen.evidence
    if nearest.harm == "slight":
        # The run has found more harm than the scan could see.
        nearest.harm, nearest.message, nearest.cost = seen.harm, seen.message, seen.cost


def _is_same_fault(predicted: Finding, seen: Finding) -> bool:
    places = (seen.location, *seen.witnesses)
    return predicted.rule == seen.rule and any(predicted.covers(at.path, at.line) for at in places)


def _strongest(by_pass: dict[str, Judgement]) -> Judgement:
    name, strongest = min(by_pass.items(), key=lambda item: _STRONGEST_FIRST.index(item[1].verdict))
    if len(by_pass) == 1:
        return strongest
    if strongest.verdict != "not-exercised":
        return Judgement(strongest.verdict, _labelled(strongest.evidence, name))
    if all(each == strongest for each in by_pass.values()):
        return strongest
    return Judgement("not-exercised", [one for name, each in by_pass.items() for one in _labelled(each.evidence, name)])


def _labelled(evidence: list[Evidence], name: str) -> list[Evidence]:
    return [replace(each, text=f"{name.capitalize()}: {each.text}") for each in evidence]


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
    rule = all_rules()[finding.rule]
    if rule.confirm is None:
        return Judgement.not_exercised("A dry run cannot check this rule.")
    try:
        judgement = qualified(rule.confirm(finding, recording), rule, recording)
    except Exception as error:
        return Judgement.not_exercised(f"The rule failed on the run's recording: {error!r}")
    # Whatever a rule has seen, it is not about this finding unless the run came to the finding's own place.
    if recording.uses_of(finding.location):
        return judgement
    if not finding.path.endswith(".py"):
        return Judgement.not_exercised(f"The run did not use this part of `{finding.path}`.")
    return judgement if judgement.verdict == "not-exercised" else Judgement.line_not_run(recording)
