"""The top of the page: the figures that say what the faults cost, and the filters."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from auditor.model.audit import Audit
from auditor.model.finding import SEVERITY_ORDER
from auditor.model.run import Run
from auditor.report.grid import grid_of
from auditor.report.summary import VERDICT_ORDER
from auditor.report.wording import NOT_MEASURED, change, count, numbered, size, spoken


@dataclass(frozen=True)
class Figure:
    label: str
    value: str
    detail: str
    harmful: bool = False


@dataclass(frozen=True)
class Choice:
    # Made of our own words and a number, so it is safe as an id, a class and a selector.
    key: str
    label: str
    # The positions of the findings that it keeps.
    findings: frozenset[int]


@dataclass(frozen=True)
class Filter:
    name: str
    choices: list[Choice]


def figures_of(audit: Audit) -> list[Figure]:
    run = audit.run
    if run is None or audit.runs or audit.command == "estimate":
        return []
    if audit.command == "gpus":
        return [_strays(run)] if grid_of(run) else []
    memory = Figure(
        "Host memory", size(run.total_pss_bytes), f"PSS of {count(len(run.processes), 'process', 'processes')}"
    )
    figures = [_strays(run), _growth(audit, run), memory]
    if all(figure.value == NOT_MEASURED for figure in figures):
        return []
    return sorted(figures, key=lambda figure: (not figure.harmful, figure.value == NOT_MEASURED))


def _strays(run: Run) -> Figure:
    label, grid = "GPU memory lost to strays", grid_of(run)
    if grid is None:
        return Figure(label, NOT_MEASURED, "the job ran on the CPU" if run.backend == "cpu" else "no context was seen")
    simulated = ", simulated" if run.backend == "virtual" else ""
    if not grid.strays():
        return Figure(label, "none", f"on {count(len(grid.gpus), 'GPU')}{simulated}")
    return Figure(label, grid.lost(), grid.stray_places + simulated, harmful=True)


def _growth(audit: Audit, run: Run) -> Figure:
    label = "Tensor growth per step"
    rates = [(rate, process.rank) for process in run.processes if (rate := process.growth_bytes_per_step) is not None]
    if not rates:
        return Figure(label, NOT_MEASURED, f"{count(run.steps, 'step')} ran")
    worst = max(rate for rate, _ in rates)
    if worst <= 0 and any(one.rule == "retained-graph" and one.verdict == "confirmed" for one in audit.findings):
        return Figure("Growth per step", "autograd graphs", "their nodes pile up; tensor bytes do not", harmful=True)
    if worst <= 0:
        return Figure(label, "none", f"over {count(run.steps, 'step')}")
    ranks = [rank or 0 for rate, rank in rates if rate == worst]
    everywhere = 1 < len(ranks) == sum(process.role == "rank" for process in run.processes)
    # Growth alone is no fault: a bounded buffer grows until it is full.
    blamed = any(
        finding.verdict == "confirmed" and any(evidence.bytes_per_step for evidence in finding.evidence)
        for finding in audit.findings
    )
    where = f"on each of {len(ranks)} ranks" if everywhere else f"on {numbered('rank', ranks)}"
    return Figure(label, change(worst), where, harmful=blamed)


def filters_of(audit: Audit) -> list[Filter]:
    """Only the filters that would tell these findings apart."""
    findings = audit.findings
    rules = Counter(finding.rule for finding in findings)
    filters = [
        _filter("severity", [finding.severity for finding in findings], SEVERITY_ORDER),
        _filter("verdict", [spoken(finding.verdict or "") for finding in findings], [*map(spoken, VERDICT_ORDER)]),
        _filter("rule", [finding.rule for finding in findings], list(rules)),
    ]
    return [each for each in filters if len(each.choices) > 1]


def _filter(name: str, values: list[str], order: Sequence[str]) -> Filter:
    choices = [
        Choice(f"{name}-{index}", label, frozenset(at for at, value in enumerate(values) if value == label))
        for index, label in enumerate(order)
    ]
    return Filter(name, [choice for choice in choices if choice.findings])


def filter_style(filters: list[Filter]) -> Markup:
    """The CSS by which each radio button hides the other findings."""
    rule = Markup("#findings:has(#{0}:checked) .finding:not(.{0}) {{ display: none; }}\n")
    return Markup().join(rule.format(choice.key) for each in filters for choice in each.choices)
