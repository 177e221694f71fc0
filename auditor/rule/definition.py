"""What a rule is."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import cleandoc
from typing import TYPE_CHECKING

from auditor.analysis.queries.certainty import confidence_of, severity_of
from auditor.model.audit import RuleText
from auditor.model.finding import (
    Confidence,
    Doubt,
    Evidence,
    Finding,
    Harm,
    Location,
    Patch,
    Related,
    Severity,
    Verdict,
)
from auditor.model.run import InvariantStatus, StandInKind

if TYPE_CHECKING:
    from auditor.analysis.timeline.timeline import Timeline
    from auditor.model.recording import Recording


@dataclass(frozen=True, kw_only=True)
class Fault:
    """What a rule reports. It gives either its harm and doubts, or a severity and a confidence outright."""

    at: Location
    harm: Harm | None = None
    doubts: Collection[Doubt] = ()
    severity: Severity | None = None
    confidence: Confidence | None = None
    message: str
    cost: str
    # Advice for this case. Without it the rule's general advice is shown.
    fix: str | None = None
    chain: Iterable[Related] = ()
    conditions: Iterable[str] = ()
    subject: str | None = None
    witnesses: Iterable[Location] = ()
    # The edits that fix it, where they are certain.
    patch: Patch | None = None
    # What a run saw, for the faults that `observe` reports.
    evidence: Iterable[Evidence] = ()
    # The place to change, where one change there mends faults at several others. They then make one finding.
    cause: Location | None = None
    # Numbers for `confirm`, which gets only the finding.
    figures: Mapping[str, int] | None = None

    @property
    def rating(self) -> tuple[Severity, Confidence]:
        if self.harm:
            return severity_of(self.harm, self.doubts), confidence_of(self.doubts)
        if self.severity and self.confidence:
            return self.severity, self.confidence
        raise TypeError("a Fault needs `harm`, or both `severity` and `confidence`")


@dataclass(frozen=True)
class Judgement:
    """A run's verdict on one finding. The evidence says what was seen, or why nothing could be."""

    verdict: Verdict
    evidence: list[Evidence]

    @classmethod
    def not_exercised(cls, reason: str) -> Judgement:
        return cls("not-exercised", [Evidence(reason)])

    @classmethod
    def line_not_run(cls, recording: Recording) -> Judgement:
        return cls.not_exercised("This line did not run." if recording.completed else "The run ended before this line.")

    @classmethod
    def nothing_seen(cls, finding: Finding, recording: Recording, although_it_ran: str) -> Judgement:
        """For a run that has no sighting to judge by, whether or not it got to the finding's line."""
        if recording.executed(finding.location):
            return cls.not_exercised(although_it_ran)
        return cls.line_not_run(recording)


@dataclass(frozen=True)
class Tested:
    """How far a run tested an invariant. The detail is a clause in lower case."""

    status: InvariantStatus
    detail: str

    @classmethod
    def held(cls, what_was_compared: str) -> Tested:
        return cls("held", what_was_compared)

    @classmethod
    def not_exercised(cls, reason: str) -> Tested:
        return cls("not-exercised", reason)


@dataclass(frozen=True, kw_only=True)
class Invariant:
    """Something that holds in every healthy job. It fails when a run confirms a finding of one of its rules."""

    statement: str
    # Asked only if there is no such finding.
    test: Callable[[Recording], Tested]
    # The rules, beside its own, whose faults break it.
    broken_by: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Rule:
    id: str
    family: str
    summary: str
    explanation: str
    # The look-alikes that the rule leaves alone.
    silent: str
    fix: str
    bad: str
    good: str
    # How a dry run confirms it, or why it cannot.
    confirmation: str
    sources: tuple[str, ...]
    # Its findings are advice, and stay notes even when a run confirms them.
    advisory: bool = False
    # Most of its warnings on unseen code were not real, so its findings are notes until a run confirms them.
    unproven: bool = False
    check: Callable[[Timeline], Iterable[Fault]] | None = None
    confirm: Callable[[Finding, Recording], Judgement] | None = None
    # Reports what a run saw. It gets the scan's findings with their verdicts. A fault whose place or witnesses meet
    # those of such a finding of the same rule confirms that one, and is not reported again.
    observe: Callable[[Recording, list[Finding]], Iterable[Fault]] | None = None
    # It reports a symptom for which no other rule has the cause, so `observe` also gets what those observed.
    catch_all: bool = False
    invariant: Invariant | None = None
    # The stand-ins whose values or sizes would decide what a run sees. With one, the run says nothing of this rule.
    rests_on: tuple[StandInKind, ...] = ()
    # Those that could only hide the fault. With one, the run may confirm it, and cannot refute it.
    hidden_by: tuple[StandInKind, ...] = ()

    @property
    def text(self) -> RuleText:
        return RuleText(
            id=self.id,
            family=self.family,
            summary=self.summary,
            explanation=_unwrap(self.explanation),
            silent=_unwrap(self.silent),
            fix=_unwrap(self.fix),
            bad=cleandoc(self.bad),
            good=cleandoc(self.good),
            confirmation=_unwrap(self.confirmation),
            sources=self.sources,
            run_only=self.check is None,
        )

    def finding(self, fault: Fault) -> Finding:
        """A finding of the scan, or of the run if the fault carries a run's evidence."""
        evidence = list(fault.evidence)
        if self.unproven and not evidence:
            fault = replace(fault, doubts={*fault.doubts, "unproven"})
        severity, confidence = fault.rating
        return Finding(
            rule=self.id,
            severity=severity,
            confidence=confidence,
            harm=fault.harm,
            doubts=sorted(set(fault.doubts)),
            message=fault.message,
            path=fault.at.path,
            line=fault.at.line,
            column=fault.at.column,
            end_line=fault.at.end_line,
            end_column=fault.at.end_column,
            related=list(dict.fromkeys(fault.chain)),
            origin="run" if evidence else "scan",
            verdict="confirmed" if evidence else None,
            evidence=evidence,
            cost=fault.cost,
            fix=fault.fix or _unwrap(self.fix),
            conditions=list(dict.fromkeys(fault.conditions)),
            subject=fault.subject,
            cause=fault.cause,
            figures=dict(fault.figures or {}),
            witnesses=sorted(set(fault.witnesses) - {fault.at}),
            patch=fault.patch,
        )


def _unwrap(prose: str) -> str:
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in cleandoc(prose).split("\n\n"))
