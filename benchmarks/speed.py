"""Times `audit scan` beside two other checkers, beside bare parsing and beside itself, on the same files in one run.

Exit status: 0 if every target is met, 1 on a miss, 2 if the runs could not be compared.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from clones import CHECKOUT, clone_of, repositories
from measuring import Measurement, NotComparable, compile_auditor, measure

from auditor.model.errors import UsageError
from auditor.review.changes import export
from auditor.sources.project import Project
from auditor.sources.settings import Settings

SMALL, LARGE = "pytorch/examples", "huggingface/pytorch-image-models"
# Each peer's release, its arguments for one job, and what it prints when it has checked the files.
PEERS = {
    "torch-preflight": ("0.5.0", ["check", "--jobs", "1", "."], "file(s)"),
    "torchfix": ("0.7.0", ["--jobs", "1", "."], "Finished checking"),
}
# A script of the small repository that imports a dozen modules beside it.
SHARED_LIBRARY, SCRIPT = "distributed/FSDP", "T5_training.py"
BARE_PARSING = "import libcst, sys\nfor name in sys.argv[1:]:\n    libcst.parse_module(open(name, 'rb').read())"
MIB = 1 << 20


@dataclass(frozen=True)
class Row:
    case: str
    figures: str
    value: float
    target: float
    at_least: bool = False

    @property
    def is_met(self) -> bool:
        return self.value >= self.target if self.at_least else self.value <= self.target

    def __str__(self) -> str:
        target = f"{'at least' if self.at_least else 'at most'} {self.target:g}"
        return f"{self.case}\n    {self.figures}\n    {self.value:.2f}, {target}: {'met' if self.is_met else 'MISSED'}"


@dataclass(frozen=True)
class Runs:
    """Of one command."""

    all: Sequence[Measurement]

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.all)

    @property
    def mib(self) -> float:
        return max(run.peak_pss() for run in self.all) / MIB

    def __str__(self) -> str:
        times, cpu = [run.seconds for run in self.all], statistics.median(run.cpu_seconds for run in self.all)
        return f"{self.seconds:.2f} s ({min(times):.2f} to {max(times):.2f}; CPU {cpu:.2f} s)"


@dataclass(frozen=True)
class Bench:
    clones: Path
    scratch: Path
    repeats: int

    def tree(self, name: str) -> Path:
        root = self.scratch / name.partition("/")[2]
        if not root.exists():
            commit = next(one.commit for one in repositories() if one.name == name)
            export(clone_of(self.clones, name), commit, root, partial=True)
        return root

    def scan(self, root: Path, *options: str, path: str = ".", memory: bool = False) -> Measurement:
        command = [sys.executable, "-P", "-m", "auditor", "scan", path, "--root", ".", "--format", "json", *options]
        environment = os.environ | {"AUDIT_CACHE_DIR": str(self.scratch / "cache")}
        run = measure(command, cwd=root, environment=environment, memory=memory)
        if run.status not in (0, 1) or json.loads(run.stdout)["files"]["skipped"]:
            raise NotComparable(f"the scan of {root.name} did not read every file: {run.stderr or run.stdout[:500]}")
        return run

    def fresh(self, root: Path, jobs: int = 1, *, path: str = ".", memory: bool = False) -> Measurement:
        return self.scan(root, "--no-cache", "--jobs", str(jobs), path=path, memory=memory)

    def alternate(self, *commands: Callable[[], Measurement]) -> list[Runs]:
        rounds = [[command() for command in commands] for _ in range(self.repeats)]
        return [Runs(runs) for runs in zip(*rounds, strict=True)]


def python_files(root: Path) -> list[Path]:
    return Project(root, Settings()).python_files([root])


def lines_in(root: Path) -> int:
    return sum(file.read_bytes().count(b"\n") for file in python_files(root))


@cache
def installed(peer: str) -> Path:
    """Its command, in an environment of its own."""
    release = PEERS[peer][0]
    folder = CHECKOUT / "build" / "peers" / f"{peer}-{release}"
    if not (folder / "bin" / peer).exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", f"{peer}=={release}"], check=True)
    return folder / "bin" / peer


def run_peer(peer: str, root: Path) -> Measurement:
    _, arguments, closing = PEERS[peer]
    run = measure([str(installed(peer)), *arguments], cwd=root, environment=os.environ, memory=False)
    if closing not in run.stdout + run.stderr:
        raise NotComparable(f"{peer} did not finish: {run.stderr[-500:]}")
    return run


def against_peers(bench: Bench) -> Iterator[Row]:
    root = bench.tree(SMALL)
    files, draw = python_files(root), random.Random(0)

    def after_a_change() -> Measurement:
        with draw.choice(files).open("a") as file:
            file.write(f"\nchanged = {draw.random()}\n")
        return bench.scan(root, "--jobs", "1")

    bench.scan(root)
    ours, cached, *peers = bench.alternate(
        lambda: bench.fresh(root), after_a_change, *(lambda peer=peer: run_peer(peer, root) for peer in PEERS)
    )
    fastest = min(runs.seconds for runs in peers)
    theirs = "; ".join(f"{peer} {runs}" for peer, runs in zip(PEERS, peers, strict=True))
    case = f"{SMALL}, {lines_in(root):,} lines, no cache: times faster than the faster peer"
    yield Row(case, f"ours {ours}; {theirs}", fastest / ours.seconds, 10, at_least=True)
    yield Row("The same, cached, after one file changed", f"ours {cached}", fastest / cached.seconds, 40, at_least=True)


def against_parsing(bench: Bench) -> Iterator[Row]:
    root = bench.tree(LARGE)
    parsing = [sys.executable, "-P", "-c", BARE_PARSING, *map(str, python_files(root))]
    bare, one, two = bench.alternate(
        lambda: measure(parsing, cwd=root, environment=os.environ, memory=False),
        lambda: bench.fresh(root),
        lambda: bench.fresh(root, 2),
    )
    if any(run.status for run in bare.all) or len({run.stdout for run in (*one.all, *two.all)}) > 1:
        raise NotComparable("bare parsing failed, or one job and two gave different results")
    case = f"timm, {lines_in(root):,} lines, no cache, one job: times bare parsing"
    yield Row(case, f"ours {one}; parsing {bare}", one.seconds / bare.seconds, 4)
    yield Row("The same: MiB", "peak PSS of all its processes", Runs([bench.fresh(root, memory=True)]).mib, 500)
    yield Row("The same with two jobs: times faster", f"ours {two}", one.seconds / two.seconds, 1.4, at_least=True)


def tenfold(bench: Bench, case: str, small: Path, large: Path) -> Iterator[Row]:
    one, ten = bench.alternate(lambda: bench.fresh(small), lambda: bench.fresh(large))
    yield Row(f"{case}: times the time", f"{one} and {ten}", ten.seconds / one.seconds, 12)
    less, more = (Runs([bench.fresh(root, memory=True)]).mib for root in (small, large))
    yield Row(f"{case}: times the memory", f"{less:.0f} MiB and {more:.0f} MiB", more / less, 10)


def with_more_lines(bench: Bench) -> Iterator[Row]:
    small, large = bench.tree(SMALL), bench.scratch / "ten-copies"
    for number in range(10):
        shutil.copytree(small, large / f"copy{number}")
    yield from tenfold(bench, f"{lines_in(small):,} and {lines_in(large):,} lines", small, large)


def with_more_entry_points(bench: Bench) -> Iterator[Row]:
    roots = []
    for count in (30, 300):
        roots.append(shutil.copytree(bench.tree(SMALL) / SHARED_LIBRARY, bench.scratch / f"{count}-entry-points"))
        for number in range(1, count):
            shutil.copy(roots[-1] / SCRIPT, roots[-1] / f"variant{number}.py")
    yield from tenfold(bench, "30 and 300 entry points on one library", *roots)


def inside_a_monorepo(bench: Bench) -> Iterator[Row]:
    alone, monorepo = bench.scratch / "alone", bench.scratch / "monorepo"
    for file in python_files(bench.tree(SMALL) / SHARED_LIBRARY):
        for root in (alone, monorepo):
            copy = root / file.relative_to(bench.tree(SMALL))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
    while lines_in(monorepo) < 1_000_000:
        shutil.copytree(bench.tree(LARGE), monorepo / f"team{len(list(monorepo.iterdir()))}")
    script = f"{SHARED_LIBRARY}/{SCRIPT}"
    small, large = bench.alternate(lambda: bench.fresh(alone, path=script), lambda: bench.fresh(monorepo, path=script))
    case = f"One script among {lines_in(monorepo):,} lines: times its scan among its imports alone"
    yield Row(case, f"{large} and {small}", large.seconds / small.seconds, 3)


CASES = {
    "peers": against_peers,
    "parsing": against_parsing,
    "lines": with_more_lines,
    "entry-points": with_more_entry_points,
    "monorepo": inside_a_monorepo,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clones", type=Path, required=True, help="a folder of git clones, each named owner+name")
    parser.add_argument("--only", action="append", choices=CASES, help="run this case only; can be repeated")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each command (default: 3)")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if sys.platform != "linux":
        parser.error("PSS can be measured on Linux only")
    print(f"Median (least to most) of {options.repeats} runs, on {len(os.sched_getaffinity(0))} cores")
    missed = 0
    try:
        compile_auditor()
        for name in options.only or CASES:
            with tempfile.TemporaryDirectory(prefix="audit-speed-") as scratch:
                for row in CASES[name](Bench(options.clones.absolute(), Path(scratch), options.repeats)):
                    print(row, flush=True)
                    missed += not row.is_met
    except (NotComparable, UsageError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"\nTargets missed: {missed}" if missed else "\nEvery target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
