"""Renames what real projects define, and compares the warnings. One that comes or goes rested on a name.

Exit status: 0, 1 if a warning is added or more than one in ten is lost, or 2 if something could not be scanned.
"""

import argparse
import sys
from pathlib import Path

from clones import CHECKOUT, Scanner, repositories
from real_code import described

from auditor.model.errors import UsageError
from auditor.model.finding import Finding

MOST_LOST = 0.1


def places_of(finding: Finding) -> set[tuple[str, str, int]]:
    return {(finding.rule, at.path, at.line) for at in (finding, *finding.repeats)}


def absent_from(others: list[Finding], findings: list[Finding]) -> list[Finding]:
    """The findings that have a place at which none of the others stands."""
    places = {place for other in others for place in places_of(other)}
    return [finding for finding in findings if not places_of(finding) <= places]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clones", type=Path, required=True, help="a folder of git clones, each named owner+name")
    parser.add_argument("--only", default="", help="only the repositories whose name contains this")
    arguments = parser.parse_args()

    scanner = Scanner(CHECKOUT, arguments.clones.absolute())
    pinned = [one for one in repositories("renaming.toml") if arguments.only in one.name]
    total = added = lost = 0
    try:
        if not pinned:
            raise UsageError(f"no pinned repository has `{arguments.only}` in its name")
        for repository in pinned:
            before, after = (
                [one for one in audit.findings if one.severity != "note"]
                for renamed in (False, True)
                for audit in [scanner.scan(repository.name, repository.commit, repository.paths, renamed=renamed)]
            )
            came, went = absent_from(before, after), absent_from(after, before)
            total, added, lost = total + len(before), added + len(came), lost + len(went)
            print(f"{repository.name}: {len(before)} warnings and errors", flush=True)
            for sign, findings in (("+", came), ("-", went)):
                for finding in findings:
                    print(sign, described(repository, finding), flush=True)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"Of {total} in {len(pinned)} repositories, renaming loses {lost} and adds {added}.")
    return int(added > 0 or lost > MOST_LOST * total)


if __name__ == "__main__":
    sys.exit(main())
