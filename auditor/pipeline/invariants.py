"""Says which invariants held in a run, so that a clean one states what it proved."""

from collections.abc import Iterator, Sequence

from auditor.model.audit import Audit
from auditor.model.finding import Finding
from auditor.model.recording import Recording
from auditor.model.run import INVARIANT_ORDER, InvariantResult
from auditor.pipeline.made_up import why_not_cleared
from auditor.rule.definition import Invariant, Rule, Tested
from auditor.rule.registry import all_rules


def failure_of(rule: Rule) -> str:
    return f"The rule `{rule.id}` failed on the run's recording"


def invariants_tested(audit: Audit, chosen: Sequence[Rule], passes: Sequence[Recording]) -> Iterator[InvariantResult]:
    """The audit's findings have their verdicts, and still include those that a comment silences."""
    for rule in all_rules().values():
        if rule.invariant:
            tested = _test(rule.id, rule.invariant, audit, chosen, passes)
            statement = rule.invariant.statement
            yield InvariantResult(rule=rule.id, statement=statement, status=tested.status, detail=tested.detail)


def _test(own: str, invariant: Invariant, audit: Audit, chosen: Sequence[Rule], passes: Sequence[Recording]) -> Tested:
    names = (own, *invariant.broken_by)
    if breaches := [one for one in audit.findings if one.rule in names and one.verdict == "confirmed"]:
        return Tested("failed", ", ".join(dict.fromkeys(map(_mention, breaches))))
    running = {rule.id: rule for rule in chosen}
    for name in names:
        if name not in running:
            return Tested.not_exercised(f"the settings turn `{name}` off")
        if any(gap.startswith(failure_of(running[name])) for gap in audit.gaps):
            return Tested.not_exercised(f"`{name}` failed on the run's recording")
    try:
        tests = [_in_pass(invariant, each) for each in passes]
    except Exception as error:
        return Tested.not_exercised(f"`{own}` failed on the run's recording: {error!r}")
    strongest = min(tests, key=lambda tested: INVARIANT_ORDER.index(tested.status))
    hidden = (why_not_cleared(running[name], each) for name in names for each in passes)
    why = next(filter(None, hidden), None) if strongest.status == "held" else None
    return Tested.not_exercised(why) if why else strongest


def _in_pass(invariant: Invariant, recording: Recording) -> Tested:
    tested = invariant.test(recording)
    if tested.status == "held" and not recording.is_whole:
        return Tested.not_exercised("a part of the probe failed, as a note says, so a breach may have been missed")
    return tested


def _mention(finding: Finding) -> str:
    return f"`{finding.rule}`" + (f" at {finding.path}:{finding.line}" if finding.path else "")
