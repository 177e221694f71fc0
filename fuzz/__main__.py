"""`python -m fuzz [--seconds N] [TARGET...]` runs atheris on each target in turn, and says how each fared."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from fuzz.samples import LONGEST
from fuzz.targets import TARGETS

# It holds each target's corpus, log and failing inputs.
OUTPUT = Path("build/fuzz")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"default: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    chosen = parser.parse_args()
    if unknown := set(chosen.targets) - TARGETS.keys():
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    passed = [fuzz(name, chosen.seconds) for name in chosen.targets or TARGETS]
    return 0 if all(passed) else 1


def fuzz(name: str, seconds: int) -> bool:
    folder = OUTPUT / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(TARGETS[name].samples()):
        (folder / "corpus" / f"sample-{index}").write_bytes(sample)
    limits = [f"-max_total_time={seconds}", f"-max_len={LONGEST}", "-timeout=25", "-rss_limit_mb=2048"]
    command = [sys.executable, "-m", "fuzz.engine", name, *limits, f"-artifact_prefix={folder}/", folder / "corpus"]
    with (folder / "log").open("wb") as log:
        status = subprocess.run([*command, "-print_final_stats=1"], stdout=log, stderr=log, check=False).returncode
    counted = re.search(rb"number_of_executed_units: (\d+)", (folder / "log").read_bytes())
    executions = f"{int(counted[1]):,}" if counted else "?"
    print(
        f"{name:12} {executions:>10} executions  {f'FAILED: see {folder}/log' if status else 'no failure'}", flush=True
    )
    return status == 0


if __name__ == "__main__":
    sys.exit(main())
