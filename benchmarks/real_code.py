"""Measures the scan on public code: what a change does to its findings, its recall, and a sample to judge.

Exit status: 0, or 2 if something could not be scanned.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from clones import CHECKOUT, FixCommit, Repository, Scanner, fix_commits, repositories

from auditor.model.errors import UsageError
from auditor.model.finding import Finding
from auditor.review.changes import export

# A finding may stand this many lines from those that the fix commit is labelled with.
NEARBY = 2
# One fault can go by any name in its group.
SAME_FAULT = (
    ("retained-graph", "unbounded-tensor-list", "metric-not-reset"),
    ("cuda-before-set-device", "import-time-cuda", "visible-devices-late"),
    ("device-map", "hardcoded-device", "global-rank-as-device"),
)


def outcome_of(case: FixCommit, scanner: Scanner) -> str:
    """The severity at which the bug is caught, or why it is not."""
    rules = next((group for group in SAME_FAULT if case.rule in group), (case.rule,))

    def findings_at(commit: str) -> list[Finding]:
        findings = scanner.scan(case.repository, commit, tuple(sorted({case.path, case.entry}))).findings
        return [one for one in findings if one.rule in rules and any(lines_in(one, case.path))]

    def is_the_bug(finding: Finding) -> bool:
        return any(
            line <= last + NEARBY and first - NEARBY <= end_line
            for line, end_line in lines_in(finding, case.path)
            for first, last in case.lines
        )

    before = findings_at(case.parent)
    if not (hits := list(filter(is_the_bug, before))):
        return "missed"
    after = [finding.fingerprint for finding in findings_at(case.fix)]
    if len(after) >= len(before) or all(hit.fingerprint in after for hit in hits):
        return "still reported after the fix"
    return "note" if all(hit.severity == "note" for hit in hits) else "warning or error"


def lines_in(finding: Finding, path: str) -> Iterator[tuple[int, int]]:
    return ((at.line, at.end_line) for at in (finding.location, *finding.related) if at.path == path)


def name_of(case: FixCommit) -> str:
    return f"{case.repository}@{case.fix[:8]} {case.rule}"


def described(repository: Repository, finding: Finding) -> str:
    return f"{repository.name} {finding.path}:{finding.line} {finding.severity} {finding.rule}: {finding.message}"


def show_recall(scanner: Scanner, cases: list[FixCommit]) -> None:
    totals: Counter[tuple[str, str]] = Counter()
    for case in cases:
        outcome = outcome_of(case, scanner)
        totals[case.group, outcome] += 1
        print(f"{name_of(case)}: {outcome}", flush=True)
    for (group, outcome), count in sorted(totals.items()):
        print(f"{group}: {count} {outcome}")


def show_changes(old: Scanner, new: Scanner, pinned: list[Repository], cases: list[FixCommit]) -> None:
    changes = 0
    for repository in pinned:
        before, after = (
            {
                (finding.location, finding.rule, finding.severity): described(repository, finding)
                for finding in scanner.scan(repository.name, repository.commit, repository.paths).findings
            }
            for scanner in (old, new)
        )
        for key in sorted(before.keys() ^ after.keys()):
            changes += 1
            print(f"- {before[key]}" if key in before else f"+ {after[key]}", flush=True)
    for case in cases:
        if (was := outcome_of(case, old)) != (now := outcome_of(case, new)):
            changes += 1
            print(f"! {name_of(case)}: was {was}, is {now}", flush=True)
    print(f"{changes} changes in {len(pinned)} repositories and {len(cases)} fix commits")


def show_sample(scanner: Scanner, pinned: list[Repository], seed: int) -> None:
    found: dict[bool, list[str]] = {False: [], True: []}
    for repository in pinned:
        audit = scanner.scan(repository.name, repository.commit, repository.paths)
        print(f"{repository.name}: {audit.files.scanned} files, {len(audit.findings)} findings", flush=True)
        for omission in (*audit.gaps, *(f"{one.path}: {one.reason}" for one in audit.files.skipped)):
            print(f"    {omission}")
        for finding in audit.findings:
            found[finding.severity == "note"].append(described(repository, finding))
    for title, lines, size in (("warnings and errors", found[False], 100), ("notes", found[True], 30)):
        sample = random.Random(seed).sample(lines, min(size, len(lines)))
        print(f"\n{len(sample)} of {len(lines)} {title}", *sorted(sample), sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("changes", "recall", "sample"))
    parser.add_argument("--clones", type=Path, required=True, help="a folder of git clones, each named owner+name")
    parser.add_argument("--since", default="HEAD", help="for `changes`: the commit to compare the working tree with")
    parser.add_argument("--seed", type=int, default=0, help="for `sample`")
    parser.add_argument("--only", default="", help="only the repositories whose name contains this")
    arguments = parser.parse_args()

    scanner = Scanner(CHECKOUT, arguments.clones.absolute())
    pinned = [one for one in repositories() if arguments.only in one.name]
    cases = [one for one in fix_commits() if arguments.only in one.repository]
    try:
        if not pinned and not cases:
            raise UsageError(f"no pinned repository has `{arguments.only}` in its name")
        if arguments.what == "recall":
            show_recall(scanner, cases)
        elif arguments.what == "sample":
            show_sample(scanner, pinned, arguments.seed)
        else:
            with tempfile.TemporaryDirectory(prefix="audit-earlier-") as earlier:
                export(CHECKOUT, arguments.since, Path(earlier))
                show_changes(Scanner(Path(earlier), scanner.clones), scanner, pinned, cases)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
