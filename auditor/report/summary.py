"""The bottom line of an audit. Whatever went unread or unrun keeps it from reading as clean."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from auditor.model.audit import Audit
from auditor.model.finding import SEVERITY_ORDER, Severity, Verdict
from auditor.report import estimate_facts
from auditor.report.invariants import tally_of
from auditor.report.run_facts import outcome_of, title_of
from auditor.report.wording import count, first_few, listing, spoken

VERDICT_ORDER: tuple[Verdict, ...] = get_args(Verdict)


Tone = Severity | Literal["incomplete", "clean"]


@dataclass(frozen=True)
class Summary:
    tone: Tone
    headline: str
    # What was looked at, and what the run made of the findings.
    scope: str
    # Why the audit is incomplete, a sentence each.
    caveats: list[str]


@dataclass(frozen=True)
class Omission:
    """Something that went unread or unrun. `path` is empty unless it is one file."""

    text: str
    path: str = ""


def summarise(audit: Audit) -> Summary:
    caveats = caveats_of(audit)
    severities = Counter(finding.severity for finding in audit.findings)
    found = [severity for severity in SEVERITY_ORDER if severities[severity]]
    new = "new " if audit.compared_with else ""
    tone: Tone
    if found:
        counts = (count(severities[severity], new + severity) for severity in found)
        tone, headline = found[0], f"Found {listing(counts)}"
    elif audit.command == "scan" and not audit.files.scanned:
        tone, headline = "incomplete", "Nothing was scanned"
    elif caveats:
        tone, headline = "incomplete", f"No {new}findings, but the audit is incomplete"
    else:
        tone, headline = "clean", f"No {new}findings"
    return Summary(tone, headline, " ".join(_scope(audit)), caveats)


def failures_of(audit: Audit) -> list[str]:
    """What kept the command from doing its job, a phrase each."""
    failures = [f"cannot read {skipped.path}: {skipped.reason}" for skipped in audit.files.skipped if skipped.named]
    if audit.command == "scan" and not audit.files.scanned and not failures:
        failures.append("nothing was scanned: no Python file could be read")
    failures += failed_runs(audit)
    if doubts := estimate_facts.doubts_of(audit.estimates):
        failures.append(f"the job may need more than the estimate: {doubts[0]}")
    if unfinished := [path for path in audit.unfinished if not any(path in failure for failure in failures)]:
        failures.append(f"a job was not analysed in full: {first_few(unfinished)}")
    return failures


def failed_runs(audit: Audit) -> Iterator[str]:
    for run in audit.all_runs:
        what = f"the {title_of(run)} {outcome_of(run)}"
        if run.outcome != "completed":
            what = "the GPUs could not be read in full" if audit.command == "gpus" else what
            yield f"{what}: {run.reason}" if run.reason else what
        elif audit.missed_training(run):
            yield f"{what}, although the job trains"


def gaps_of(audit: Audit) -> list[str]:
    """The audit's gaps, and the jobs' exhausted budgets that they do not already name."""
    limits = [
        f"{job.path}: {limit}"
        for job in audit.jobs
        for limit in job.limits
        if not any(job.path in gap and limit in gap for gap in audit.gaps)
    ]
    return list(dict.fromkeys([*audit.gaps, *limits]))


def omissions_of(audit: Audit) -> list[Omission]:
    """The details behind the caveats."""
    omissions = [
        Omission(f"`{run.job}`: {run.reason}" if audit.runs else run.reason)
        for run in audit.all_runs
        if run.outcome != "completed" and run.reason
    ]
    omissions += (Omission(f"`{each.path}` was skipped: {each.reason}", each.path) for each in audit.files.skipped)
    said = tuple(omission.text for omission in omissions)
    failures = (text for text in estimate_facts.failures_of(audit.estimates) if not text.endswith(said))
    return omissions + [
        Omission(text) for text in (*failures, *estimate_facts.doubts_of(audit.estimates), *gaps_of(audit))
    ]


def caveats_of(audit: Audit) -> list[str]:
    caveats = []
    run = audit.run
    if run and audit.command == "gpus":
        if run.outcome != "completed":
            caveats.append("The GPUs could not be read in full.")
    elif short := [each for each in audit.all_runs if each.outcome != "completed" or not each.steps]:
        caveats += (
            f"The {title_of(each)} {outcome_of(each)}; whatever it did not reach is unchecked." for each in short
        )
    elif failures := estimate_facts.failures_of(audit.estimates):
        caveats.append(f"{count(len(failures), 'estimate')} failed.")
    if doubts := estimate_facts.doubts_of(audit.estimates):
        caveats.append(f"{count(len(doubts), 'thing makes', 'things make')} the estimate unreliable.")
    if audit.files.skipped:
        caveats.append(f"{count(len(audit.files.skipped), 'file was', 'files were')} skipped.")
    if gaps := gaps_of(audit):
        caveats.append(f"The analysis has {count(len(gaps), 'gap')}.")
    if audit.unfinished:
        caveats.append(f"A job was not analysed in full: {first_few([f'`{path}`' for path in audit.unfinished])}.")
    if audit.command == "scan" and not audit.files.scanned:
        caveats.append("No Python file was read.")
    elif audit.command == "scan" and not any(job.trains for job in audit.jobs):
        caveats.append(
            "No training job was found, so checks that follow a job's order of events had little to go on. "
            "`audit jobs` shows what was seen."
        )
    return caveats


def _scope(audit: Audit) -> list[str]:
    sentences = []
    run = audit.run
    if audit.files.scanned:
        jobs = sum(job.trains for job in audit.jobs)
        sentences.append(
            f"Scanned {count(audit.files.scanned, 'file')}" + (f" with {count(jobs, 'training job')}." if jobs else ".")
        )
    if run and audit.command == "gpus":
        gpus = {gpu.index for gpu in run.gpus} | {use.index for process in run.processes for use in process.devices}
        sentences.append(f"Saw {count(len(run.processes), 'process', 'processes')} and {count(len(gpus), 'GPU')}.")
    elif audit.command == "estimate":
        sentences += filter(None, [estimate_facts.conclusion_of(audit.estimates)])
    elif run:
        if audit.runs:
            completed = sum(each.outcome == "completed" and each.steps > 0 for each in audit.runs)
            sentences.append(f"Ran {count(len(audit.runs), 'job')}, of which {completed:,} completed.")
        elif run.outcome == "completed" and run.steps:
            where = {"cpu": " on the CPU", "virtual": " on simulated GPUs"}.get(run.backend, "")
            sentences.append(f"The {title_of(run)} {outcome_of(run)}{where}.")
        verdicts = Counter(finding.verdict for finding in audit.findings)
        if judged := [f"{verdicts[verdict]:,} {spoken(verdict)}" for verdict in VERDICT_ORDER if verdicts[verdict]]:
            sentences.append(f"Verdicts: {', '.join(judged)}.")
        if run.invariants and not audit.runs:
            sentences.append(f"Invariants: {tally_of(run)}.")
    if kinds := dict.fromkeys(one.kind for each in audit.runs or filter(None, [run]) for one in each.stand_ins):
        sentences.append(f"Stand-ins: {', '.join(kinds)}.")
    if audit.suppressed:
        sentences.append(f"{count(audit.suppressed, 'finding was', 'findings were')} suppressed.")
    if audit.compared_with:
        known = f"; {count(len(audit.known), 'known finding is', 'known findings are')} not shown" * bool(audit.known)
        sentences.append(f"Compared with {audit.compared_with}{known}.")
    if audit.unused_suppressions:
        unused = count(len(audit.unused_suppressions), "suppression comment is", "suppression comments are")
        sentences.append(f"{unused} unused.")
    return sentences
