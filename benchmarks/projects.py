"""Dry-runs public projects as a new user would: their packages are installed, and no file is prepared or edited.

This runs their code. The method is in the manual's page on benchmarks.
"""

import argparse
import shlex
import subprocess
import sys
import time
from pathlib import Path

import msgspec
from clones import CHECKOUT

from auditor.model.audit import Audit
from auditor.model.units import format_bytes

STEPS, SECONDS, RAM = 5, 300, "8GiB"


class Project(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    commit: str
    stack: str
    environment: str
    dryrun: str
    folder: str = "."
    # The blind round in which it was first run. Those of round 0 were chosen before the stand-ins were built.
    round: int = 0

    @property
    def short_name(self) -> str:
        return self.name.partition("/")[2]


def projects() -> list[Project]:
    text = (CHECKOUT / "benchmarks" / "pinned" / "projects.toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[Project]])["project"]


def try_out(project: Project, trees: Path, environments: Path, results: Path) -> bool:
    """Prints a row, and says whether the job took its steps within the limits."""
    root, saved = trees / project.short_name, results / f"{project.short_name}.json"
    saved.unlink(missing_ok=True)
    python = environments / project.environment / "bin" / "python"
    command = [
        *(sys.executable, "-P", "-m", "auditor", "dryrun", "--stand-ins", "--devices", "2", "--backend", "virtual"),
        *("--steps", STEPS, "--timeout", SECONDS, "--max-ram", RAM, "--root", root, "--python", python),
        *("--format", "json", "--output", saved, "--html", saved.with_suffix(".html")),
        *shlex.split(project.dryrun),
    ]
    began = time.monotonic()
    done = subprocess.run(list(map(str, command)), cwd=root / project.folder, capture_output=True, check=False)
    seconds = time.monotonic() - began
    if not saved.exists():
        print(f"{project.name}: FAILED to start: {done.stderr.decode(errors='replace').strip()}", flush=True)
        return False
    audit = msgspec.json.decode(saved.read_bytes(), type=Audit)
    run = audit.run
    ranks = sum(process.role == "rank" for process in run.processes)
    passed = run.outcome == "completed" and run.steps >= STEPS and ranks == 2 and seconds < SECONDS
    figures = f"{run.steps} steps, {ranks} ranks, {seconds:.0f} s, {format_bytes(run.total_pss_bytes or 0)}"
    print(f"{project.name}: {'ok' if passed else 'FAILED'}, {run.outcome}, {figures}. {run.reason or ''}")
    for finding in audit.findings:
        if finding.severity != "note":
            print(f"    {finding.rule} at {finding.path}:{finding.line}, {finding.verdict}: {finding.message}")
    sys.stdout.flush()
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trees", type=Path, help="A folder with each project at its pinned commit, under its own name.")
    parser.add_argument("environments", type=Path, help="A folder with each virtual environment, under its name.")
    parser.add_argument("names", nargs="*", help="Only these projects.")
    parser.add_argument("--results", type=Path, default=CHECKOUT / "build" / "projects", help="Where the audits go.")
    options = parser.parse_args()
    chosen = [each for each in projects() if not options.names or each.short_name in options.names]
    options.results.mkdir(parents=True, exist_ok=True)
    folders = [folder.absolute() for folder in (options.trees, options.environments, options.results)]
    passed = {each for each in chosen if try_out(each, *folders)}
    for number in sorted({each.round for each in chosen}):
        group = {each for each in chosen if each.round == number}
        print(f"Round {number}: {len(group & passed)} of {len(group)}")


if __name__ == "__main__":
    main()
