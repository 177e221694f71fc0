"""The geometry of the charts. Positions are percentages, so that a chart stretches and its text does not."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from auditor.model.run import Process, Run, StepMemory
from auditor.model.units import GIB, KIB, MIB
from auditor.report.wording import change, numbered, size

COLOURS = 6
MOST_DOTS = 24

Samples = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Series:
    label: str
    # From the first figure to the last.
    reading: str
    colour: int
    points: list[tuple[float, float]]

    @property
    def dots(self) -> list[tuple[float, float]]:
        return self.points if len(self.points) <= MOST_DOTS else self.points[-1:]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    # Empty when nothing was measured.
    series: list[Series]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def charts_of(run: Run) -> list[Chart]:
    """Empty when no process recorded a step."""
    if not any(process.steps for process in run.processes):
        return []
    return [
        _chart(
            "Live tensors",
            "Change since the first step. It should level off. The nodes of autograd graphs are not counted.",
            _samples(run, lambda step: step.tensor_bytes),
            relative=True,
        ),
        _chart(
            "Host memory (PSS)",
            "Each rank's share of RAM after each step.",
            _samples(run, lambda step: step.pss_bytes),
            relative=False,
        ),
    ]


def bar_of(process: Process, run: Run) -> tuple[float, float]:
    """The lengths of a process's fixed cost and of its whole PSS, relative to the largest process."""
    largest = max(each.pss_bytes or 0 for each in run.processes) or 1
    whole = process.pss_bytes or 0
    fixed = whole if process.fixed_pss_bytes is None else min(whole, process.fixed_pss_bytes)
    return round(100 * fixed / largest, 2), round(100 * whole / largest, 2)


def _samples(run: Run, figure: Callable[[StepMemory], int | None]) -> list[tuple[Process, Samples]]:
    measured = []
    for process in sorted(run.processes, key=lambda process: (process.rank or 0, process.pid)):
        samples = tuple((step.step, value) for step in process.steps if (value := figure(step)) is not None)
        if samples:
            measured.append((process, samples))
    return measured


def _chart(title: str, caption: str, measured: list[tuple[Process, Samples]], *, relative: bool) -> Chart:
    if not measured:
        return Chart(title, caption, [], [], [])
    # Ranks often agree to the byte. Their lines would hide each other, so they share one.
    sharing: defaultdict[Samples, list[Process]] = defaultdict(list)
    for process, samples in measured:
        base = samples[0][1] if relative else 0
        sharing[tuple((step, value - base) for step, value in samples)].append(process)

    steps = [step for samples in sharing for step, _ in samples]
    first, last = min(steps), max(steps)
    levels = levels_for([value for samples in sharing for _, value in samples])

    def x(step: int) -> float:
        return round(100 * (step - first) / (last - first), 2) if last > first else 50

    def y(value: int) -> float:
        return round(100 * (levels[-1] - value) / (levels[-1] - levels[0]), 2) if len(levels) > 1 else 50

    series = [
        Series(
            _label(processes),
            _reading(samples, relative),
            index % COLOURS,
            [(x(step), y(value)) for step, value in samples],
        )
        for index, (samples, processes) in enumerate(sharing.items())
    ]
    x_ticks = [(x(step), str(step)) for step in range(first, last + 1, _round_step((last - first) / 7))]
    y_ticks = [(y(level), (change if relative else size)(level) if level else "0") for level in levels]
    return Chart(title, caption, series, x_ticks, y_ticks)


def _label(processes: list[Process]) -> str:
    ranks = [process.rank for process in processes if process.rank is not None]
    if len(ranks) == len(processes):
        return numbered("rank", ranks)
    return numbered("PID", (process.pid for process in processes))


def _reading(samples: Samples, relative: bool) -> str:
    (first, start), (last, end) = samples[0], samples[-1]
    if first == last:
        return "one step only" if relative else size(end)
    if relative:
        return f"{change(end)} by step {last}" if end else f"no change by step {last}"
    return size(end) if size(start) == size(end) else f"{size(start)} to {size(end)}"


def levels_for(values: list[int]) -> list[int]:
    """Round figures that span the values and zero."""
    low, high = min(0, *values), max(0, *values)
    units = ((10 * GIB, GIB), (4 * MIB, MIB), (400 * KIB, KIB))
    unit = next((unit for threshold, unit in units if high - low >= threshold), 1)
    step = _round_step((high - low) / unit / 5) * unit
    return [step * index for index in range(low // step, math.ceil(high / step) + 1)]


def _round_step(least: float) -> int:
    """The first of 1, 2, 5, 10, 20... that is not below `least`."""
    power: int = 10 ** int(math.log10(max(least, 1)))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
