"""Compares `audit estimate` with peaks that others measured on GPUs, and measures what an estimate takes.

Exit status: 0 if every target is met, 1 on a miss, 2 if a job could not be estimated.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
from measuring import Measurement, measure

from auditor.model.audit import Audit
from auditor.model.estimate import Estimate
from auditor.model.units import GIB, MIB

HERE = Path(__file__).resolve().parent
FULL_SIZE = HERE / "full_size"
FIXTURES = HERE.parent / "fixtures"
MOST_RESERVED_ERROR = 0.10


class Published(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    command: str
    gpu: str
    allocated_mib: float
    # The share by which the allocated bytes may be off.
    tolerance: float
    reserved_mib: float | None = None
    steps: int = 3


@dataclass(frozen=True)
class Result:
    estimates: list[Estimate]
    cost: Measurement


class NotEstimated(Exception):
    pass


def estimate(folder: Path, script: str, *options: str, arguments: tuple[str, ...] = ()) -> Result:
    with tempfile.TemporaryDirectory(prefix="audit-benchmark-") as scratch:
        command = [sys.executable, "-m", "auditor", "estimate", script, "--root=.", f"--python={sys.executable}"]
        command += ["--format=json", f"--html={scratch}/audit.html", *options, "--", *arguments]
        cost = measure(command, cwd=folder, environment={**os.environ, "AUDIT_CACHE_DIR": scratch})
    if not cost.stdout:
        raise NotEstimated(f"{script} exited with {cost.status}:\n{cost.stderr}")
    estimates = msgspec.json.decode(cost.stdout, type=Audit).estimates
    if failures := [each.failure for each in estimates if each.failure]:
        raise NotEstimated(f"{script}: {failures[0]}")
    return Result(estimates, cost)


def show(line: str, met: bool) -> bool:
    print(f"  {line}  {'meets' if met else 'MISSES'}", flush=True)
    return met


def accuracy() -> list[bool]:
    print("Estimate, published figure (MiB) and error: allocated, then reserved")
    text = (HERE / "pinned" / "gpu_peaks.toml").read_bytes()
    return [compare(row) for row in msgspec.toml.decode(text, type=dict[str, list[Published]])["peak"]]


def compare(row: Published) -> bool:
    script, *arguments = row.command.split()
    options = (f"--gpu={row.gpu}", f"--steps={row.steps}", "--no-fixes")
    peak = estimate(FULL_SIZE, script, *options, arguments=tuple(arguments)).estimates[0].peak
    line, met = f"{row.command:<36}{row.gpu:<10}", True
    for ours, theirs, tolerance in (
        (peak.allocated_bytes / MIB, row.allocated_mib, row.tolerance),
        (peak.reserved_bytes / MIB, row.reserved_mib, MOST_RESERVED_ERROR),
    ):
        line += f"{ours:>10,.0f}{theirs:>8,.0f}{ours / theirs - 1:>+7.1%}" if theirs else f"{ours:>10,.0f}{'':>15}"
        met &= not theirs or abs(ours / theirs - 1) <= tolerance
    return show(line, met)


def answers() -> list[bool]:
    print("Llama-3-8B with LoRA and ZeRO-2 on two 32 GB V100s, which ran out of memory until checkpointing worked")
    arguments = ("--model", str(FIXTURES / "models" / "llama-3-8b"))
    verdicts = []
    for twin, expected in (("bad", "does-not-fit"), ("fixed", "fits")):
        folder = FIXTURES / "incidents" / "4-checkpointing-skipped" / twin
        [result] = estimate(folder, "pipeline.py", "--gpu=v100-32gb", "--no-fixes", arguments=arguments).estimates
        line = f"{twin:<8}{result.peak.allocated_bytes / MIB:>8,.0f} MiB  {result.answer:<14}"
        verdicts.append(show(line, result.answer == expected))
    return verdicts


def cost() -> list[bool]:
    print("Wall time and peak PSS of the whole command, with an empty cache")
    verdicts = []
    for name, script, options, arguments, most_seconds, most_bytes in (
        ("1B on 2 GPUs", "demo_transformer.py", ["--no-fixes"], ("no-policy",), 30, GIB),
        ("1B on 2 GPUs, and with its fix", "demo_transformer.py", [], ("no-policy",), 30, GIB),
        ("70B on 64 GPUs", "llama_70b.py", ["--devices=64"], (), 180, 4 * GIB),
    ):
        result = estimate(FULL_SIZE, script, "--gpu=h100-80gb", *options, arguments=arguments)
        seconds, pss = result.cost.seconds, result.cost.peak_pss()
        line = f"{name:<32}{seconds:>5.0f} s of {most_seconds:<4}{pss / MIB:>6,.0f} MiB of {most_bytes // MIB:,}"
        verdicts.append(show(line, seconds < most_seconds and pss < most_bytes))
    return verdicts


def main() -> int:
    parts = {part.__name__: part for part in (accuracy, answers, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=parts, help="run this part only; can be repeated")
    options = parser.parse_args()
    if sys.platform != "linux":
        parser.error("PSS can be measured on Linux only")
    try:
        verdicts = [verdict for name in options.only or parts for verdict in parts[name]()]
    except NotEstimated as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print("\nEvery target is met." if all(verdicts) else f"\nMissed: {verdicts.count(False)} of {len(verdicts)}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
