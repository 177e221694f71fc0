"""What a run saw: its outcome, the rank x GPU grid and the process tree."""

from auditor.model.run import DeviceUse, Run
from auditor.report.grid import Grid, grid_of, heading_of, simulated_content, why_no_grid
from auditor.report.inert import inert_output
from auditor.report.invariants import in_order, tally_of
from auditor.report.run_facts import (
    Branch,
    command_of,
    error_title_of,
    kind_of,
    name_of,
    outcome_of,
    setting_of,
    tree_of,
)
from auditor.report.text.page import GUTTER, STYLES, Page, Piece, width_of
from auditor.report.wording import change, size, spoken

LABEL_WIDTH = 12


def write_run(page: Page, run: Run, *, launched: bool, brief: bool) -> None:
    """`launched` is false when the auditor only looked at GPUs. `brief` leaves out the lists and tables."""
    if launched:
        style = "bold" if run.outcome == "completed" else STYLES["error"]
        title = kind_of(run).capitalize() + (f" of {run.script}" if run.script else "")
        title += f", the job `{run.job}`" if run.job else ""
        page.line((f"{title}: ", "bold"), (outcome_of(run), style))
    if run.reason:
        page.prose(run.reason, lead=_label("reason"))
    if run.command:
        page.line(*_label("command"), command_of(run))
    for label, text in setting_of(run) if launched else ():
        page.prose(text, lead=_label(label))
    if brief and run.invariants:
        page.prose(tally_of(run), lead=_label("invariants"))
    if run.error:
        page.blank()
        page.line((error_title_of(run), "bold"))
        for line in inert_output(run.error).split("\n"):
            page.line("  ", ("|", GUTTER), " ", line.expandtabs(4))
    if run.invariants and not brief:
        page.blank()
        _write_invariants(page, run)
    if run.backend != "estimate" and not brief:
        page.blank()
        _write_gpus(page, run)
        if run.processes and (launched or any(process.pss_bytes is not None for process in run.processes)):
            page.blank()
            _write_tree(page, run)
    page.blank()
    for note in run.notes:
        page.prose(note, lead=[("note:", "bold"), " "])


def _label(label: str) -> list[Piece]:
    return ["  ", (label, "dim"), " " * (LABEL_WIDTH - len(label))]


def _write_invariants(page: Page, run: Run) -> None:
    page.line(("Invariants", "bold"))
    width = max(len(each.status) for each in run.invariants) + 2
    for each in in_order(run):
        lead: list[Piece] = ["  ", (spoken(each.status), STYLES[each.status]), " " * (width - len(each.status))]
        page.prose(f"{each.statement}: {each.detail}", lead=lead)


def _write_gpus(page: Page, run: Run) -> None:
    page.line(("GPU memory by process" + (" (simulated)" if run.backend == "virtual" else ""), "bold"))
    grid = grid_of(run)
    if grid is None:
        page.prose(why_no_grid(run), lead=["  "])
        return
    names, *columns = _grid_columns(grid)
    for band in _bands(columns, room=page.width and page.width - 2 - _column_width(names)):
        page.table(list(zip(names, *band, strict=True)))
        page.blank()
    page.prose(grid.conclusion, lead=["  "], style=STYLES["error"] if grid.strays() else "")


def _grid_columns(grid: Grid) -> list[list[Piece]]:
    names: list[Piece] = [""]
    for process, _ in grid.rows:
        named = process.rank is not None or process.role in ("launcher", "worker")
        node = "" if process.node is None else f"node {process.node}, "
        names.append(node + (f"{name_of(process)} (PID {process.pid})" if named else f"PID {process.pid}"))
    columns = [names]
    for position, gpu in enumerate(grid.gpus):
        columns.append([(heading_of(gpu), "dim"), *(_cell(cells[position], grid) for _, cells in grid.rows)])
    if grid.strays():
        names.append(("lost to strays", "bold"))
        for column, gpu in zip(columns[1:], grid.gpus, strict=True):
            column.append((grid.lost(gpu), "bold") if grid.strays(gpu) else ("-", "dim"))
    return columns


def _cell(use: DeviceUse | None, grid: Grid) -> Piece:
    if use is None:
        return "-", "dim"
    amount = simulated_content(use) if grid.simulated else size(use.driver_bytes)
    if not grid.simulated and use.driver_bytes is None and use.peak_allocated_bytes:
        amount = f"{size(use.peak_allocated_bytes)} allocated"
    if use.own:
        return amount
    return (f"stray, {amount}" if use.driver_bytes is None else f"stray {amount}"), STYLES["error"]


def _column_width(column: list[Piece]) -> int:
    return max(width_of([cell]) for cell in column)


def _bands(columns: list[list[Piece]], room: int | None) -> list[list[list[Piece]]]:
    """Columns that do not fit side by side go into another table below."""
    bands: list[list[list[Piece]]] = [[]]
    for column in columns:
        if room is not None and bands[-1] and sum(3 + _column_width(each) for each in (*bands[-1], column)) > room:
            bands.append([])
        bands[-1].append(column)
    return bands


def _write_tree(page: Page, run: Run) -> None:
    page.line(("Host memory of the process tree", "bold"))
    rows: list[list[Piece]] = [[(title, "dim") for title in ("", "PID", "PSS", "fixed cost", "tensor growth")]]
    for branch in tree_of(run):
        process, growth = branch.process, branch.process.growth_bytes_per_step
        row: list[Piece] = [_twig(branch) + name_of(process), str(process.pid), size(process.pss_bytes), "", ""]
        if process.role == "rank":
            grows = growth is not None and growth > 0
            rate = change(growth) + ("" if growth is None else "/step")
            row[3:] = size(process.fixed_pss_bytes), (rate, STYLES["warning"] if grows else "")
        rows.append(row)
    rows.append([("total", "bold"), "", (size(run.total_pss_bytes), "bold"), "", ""])
    page.table(rows if run.command or run.steps else [row[:3] for row in rows])


def _twig(branch: Branch) -> str:
    if not branch.continues:
        return ""
    *above, more = branch.continues
    return "".join("|  " if level else "   " for level in above) + ("|- " if more else "`- ")
