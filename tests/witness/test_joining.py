"""How what a run observes is joined to the scan's findings, and to the invariants."""

from dataclasses import replace

import pytest

from auditor.model.audit import Audit
from auditor.model.finding import Evidence, Location
from auditor.model.recording import Recording
from auditor.model.run import Run
from auditor.pipeline import invariants, suppression, verdicts
from auditor.rule import Fault, Invariant, definition
from auditor.rule.registry import all_rules
from tests.dryrun.harness import write

BLANK = replace(all_rules()["memory-growth"], observe=None, catch_all=False, invariant=None)


def line(number):
    return Location("train.py", number, 1, number, 2)


def fault(number, *witnesses, seen=True):
    evidence = [Evidence("Rank 0 did it.")] * seen
    return Fault(at=line(number), harm="real", message="", cost="", witnesses=map(line, witnesses), evidence=evidence)


def cause(*faults):
    return replace(BLANK, id="cause", observe=lambda recording, findings: faults)


def unexplained(recording, findings):
    return [] if any(finding.verdict == "confirmed" for finding in findings) else [fault(9)]


def symptom(observe=lambda recording, findings: [], test=lambda recording: definition.Tested.held("it was compared")):
    invariant = Invariant(statement="It holds", test=test, broken_by=("cause",))
    return replace(BLANK, id="symptom", observe=observe, catch_all=True, invariant=invariant)


@pytest.fixture
def judged(tmp_path, monkeypatch):
    def judge(*rules, scanned=(), off=(), **recorded):
        for module in (invariants, suppression, verdicts):
            monkeypatch.setattr(module, "all_rules", lambda: {rule.id: rule for rule in (*rules, *off)})
        findings = [cause().finding(each) for each in scanned]
        audit = Audit(findings=findings, run=Run(backend="cpu", outcome="completed", steps=5))
        verdicts.judge(audit, Recording(root=tmp_path, backend="cpu", outcome="completed", **recorded), rules)
        return audit

    return judge


def found(audit):
    return [(one.rule, one.line, one.origin, one.verdict) for one in audit.findings]


def outcome(audit):
    [only] = audit.run.invariants
    return only.status, only.detail


@pytest.mark.parametrize("seen", [fault(3), fault(7, 3), fault(4)])
def test_a_fault_that_both_see_is_one_confirmed_finding(judged, seen):
    seen = replace(seen, witnesses=list(seen.witnesses))
    audit = judged(cause(seen), scanned=[fault(3, 4, seen=False)])
    assert found(audit) == [("cause", 3, "scan", "confirmed")]
    assert audit.findings[0].evidence == [Evidence("Rank 0 did it.")]


@pytest.mark.parametrize(
    ("scanned", "seen", "severity"),
    [({"harm": "slight"}, {}, "warning"), ({"doubts": ["guessed"]}, {"doubts": ["may-be-meant"]}, "note")],
)
def test_it_is_a_warning_only_if_one_of_them_is_sure_of_real_harm(judged, scanned, seen, severity):
    audit = judged(cause(replace(fault(3), **seen)), scanned=[replace(fault(3, seen=False), **scanned)])
    assert [one.severity for one in audit.findings] == [severity]


def test_a_run_can_raise_what_it_can_confirm():
    assert [rule.id for rule in all_rules().values() if rule.confirm and not rule.observe] == []


def test_a_fault_elsewhere_is_a_finding_of_its_own(judged):
    audit = judged(cause(fault(7)), scanned=[fault(3, seen=False)])
    assert found(audit) == [("cause", 3, "scan", "not-exercised"), ("cause", 7, "run", "confirmed")]


def test_a_symptom_is_reported_only_without_a_cause_and_either_breaks_the_invariant(judged):
    audit = judged(symptom(unexplained), cause(fault(7)))
    assert (found(audit), outcome(audit)) == ([("cause", 7, "run", "confirmed")], ("failed", "`cause` at train.py:7"))
    assert outcome(judged(symptom(unexplained), cause())) == ("failed", "`symptom` at train.py:9")


def test_an_invariant_holds_only_if_all_its_rules_ran(judged):
    assert outcome(judged(symptom(), cause())) == ("held", "it was compared")
    assert outcome(judged(symptom(), cause(), is_whole=False))[0] == "not-exercised"
    assert outcome(judged(symptom(), off=[cause()])) == ("not-exercised", "the settings turn `cause` off")
    assert outcome(judged(symptom(), cause(None))) == ("not-exercised", "`cause` failed on the run's recording")
    assert outcome(judged(symptom(test=lambda recording: 1 / 0), cause()))[0] == "not-exercised"


def test_a_comment_on_the_symptom_silences_the_cause_that_a_run_finds(judged, tmp_path):
    write(tmp_path, "keep()  # audit: ignore[symptom]\n" * 2)
    audit = judged(symptom(), cause(fault(1)), scanned=[fault(2, seen=False)])
    suppression.apply_suppressions(audit, tmp_path)
    assert ([one.line for one in audit.findings], outcome(audit)[0]) == ([2], "failed")
