"""The geometry of an estimate's chart: memory through a step, by kind, against the card's capacity."""

from dataclasses import dataclass
from itertools import groupby

from auditor.model.estimate import KINDS, Estimate, Kind, Peak
from auditor.model.units import GIB
from auditor.report.html.charts import levels_for
from auditor.report.wording import size

# A narrower phase has no room for its name.
_LEAST_NAMED = 9
# What lasts lies at the bottom, so that what comes and goes shows its shape.
_BOTTOM_FIRST: tuple[Kind, ...] = ("parameters", "optimizer", "buffers", "gathered", "gradients", "activations")

Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Stretch:
    start: float
    middle: float
    name: str


@dataclass(frozen=True)
class MemoryChart:
    """Positions are percentages. Each area reaches down to zero, so they are drawn in this order."""

    areas: list[tuple[Kind, Points]]
    reserved: Points
    # The line for the capacity, and the height of the band beneath it that the context may take.
    capacity: float
    context: float
    peak: tuple[float, float]
    phases: list[Stretch]
    y_ticks: list[tuple[float, str]]


def chart_of(estimate: Estimate, peak: Peak) -> MemoryChart:
    moments = peak.moments if len(peak.moments) > 1 else peak.moments * 2
    top = max(estimate.capacity_bytes, peak.reserved_bytes)

    def x(place: float) -> float:
        return round(100 * min(place, len(moments) - 1) / (len(moments) - 1), 2)

    def y(amount: int) -> float:
        return round(100 * (1 - amount / top), 2)

    areas, heights = [], [0] * len(moments)
    for kind in _BOTTOM_FIRST:
        parts = [moment.allocated_bytes[KINDS.index(kind)] for moment in moments]
        heights = [height + part for height, part in zip(heights, parts, strict=True)]
        if any(parts):
            areas.append((kind, [(0, 100), *((x(place), y(each)) for place, each in enumerate(heights)), (100, 100)]))
    phases = []
    for phase, group in groupby(range(len(moments)), lambda place: moments[place].phase):
        places = list(group)
        start, end = x(places[0]), x(places[-1] + 1)
        phases.append(Stretch(start, round((start + end) / 2, 2), phase if end - start >= _LEAST_NAMED else ""))
    return MemoryChart(
        areas=areas[::-1],
        reserved=[(x(place), y(moment.reserved_bytes)) for place, moment in enumerate(moments)],
        capacity=y(estimate.capacity_bytes),
        context=round(100 * min(estimate.context_bytes[1], estimate.capacity_bytes) / top, 2),
        peak=(x(heights.index(max(heights))), y(max(heights))),
        phases=phases,
        y_ticks=[(y(level), _tick(level, top)) for level in levels_for([top]) if level <= top],
    )


def _tick(level: int, top: int) -> str:
    return "0" if not level else f"{level // GIB:,} GiB" if top >= 10 * GIB else size(level)
