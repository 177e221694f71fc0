"""Keeps findings, verdicts and invariants from resting on what a run made up."""

from collections.abc import Iterable

from auditor.model.finding import Evidence, Finding
from auditor.model.recording import Recording
from auditor.model.run import Run, StandInKind
from auditor.rule.definition import Judgement, Rule

_CLAUSES: dict[StandInKind, str] = {
    "weights": "the weights were made up",
    "checkpoint": "a checkpoint was made up",
    "size": "the model was made small",
    "data": "the data was made up",
    "tokenizer": "the tokenizer was made up",
    "kernel": "a kernel was replaced",
}
# These come of the code or the environment, whatever the job is fed.
_NOT_FROM_INPUTS = ("ImportError", "ModuleNotFoundError", "NameError", "SyntaxError")


def what_was_made_up(recording: Recording, kinds: Iterable[StandInKind]) -> str:
    """Clauses in lower case, or nothing."""
    return " and ".join(_CLAUSES[kind] for kind in dict.fromkeys(kinds) if recording.made_up(kind))


def why_not_cleared(rule: Rule, recording: Recording) -> str:
    """Why the run's silence says nothing of this rule's fault, if so."""
    return what_was_made_up(recording, (*rule.rests_on, *rule.hidden_by))


def qualified(judgement: Judgement, rule: Rule, recording: Recording) -> Judgement:
    if judgement.verdict == "confirmed":
        why = what_was_made_up(recording, rule.rests_on)
    else:
        why = why_not_cleared(rule, recording) if judgement.verdict == "not-reproduced" else ""
    return Judgement.not_exercised(f"The run cannot tell, since {why}.") if why else judgement


def mark_figures(findings: Iterable[Finding], recording: Recording) -> None:
    """A fault may be the job's own while its amounts are not."""
    if why := what_was_made_up(recording, ("size", "data", "tokenizer", "kernel")):
        for finding in findings:
            if any(each.bytes or each.bytes_per_step for each in finding.evidence):
                finding.evidence = [*finding.evidence, Evidence(f"The real amounts may differ, since {why}.")]


def share_blame(run: Run, findings: Iterable[Finding], recording: Recording) -> None:
    """A crash on stand-ins that no finding explains must not pass for the job's own."""
    error = next(iter(recording.errors), None)
    stack = error.stack if error else ()
    confirmed = [each for each in findings if each.verdict == "confirmed"]
    # A device fault is fatal only on some machines, and is then found at the line that failed.
    if any(each.harm == "fatal" or any(each.covers(at.path, at.line) for at in stack[-1:]) for each in confirmed):
        return
    # The simulation answers for its own kernels.
    is_fed = any(each.kind != "kernel" for each in run.stand_ins)
    if (
        is_fed
        and run.outcome == "crashed"
        and not run.stopped_by
        and not (error and error.exception in _NOT_FROM_INPUTS)
    ):
        run.reason = f"{(run.reason or '').rstrip('.')}. A stand-in may be the cause."
