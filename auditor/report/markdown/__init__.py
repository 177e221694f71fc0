"""The audit as Markdown, for a job summary or a comment."""

from auditor.model.audit import Audit
from auditor.model.estimate import Estimate
from auditor.model.run import Run
from auditor.report import estimate_facts
from auditor.report.cells import by_cell
from auditor.report.chain import sources_of
from auditor.report.grid import Grid, grid_of, heading_of
from auditor.report.markdown.coverage import coverage_blocks
from auditor.report.markdown.findings import bullets, described, finding_markdown, sentence
from auditor.report.markdown.inert import code, prose
from auditor.report.patch import fixable
from auditor.report.run_facts import ending_of, name_of, progress_of, stand_ins_of, title_of, withheld_of
from auditor.report.summary import summarise
from auditor.report.wording import count

__all__ = ["finding_markdown", "render"]

# GitHub drops a job summary of more than 1 MiB whole.
MOST_BYTES = 1_000_000
LONGEST_OMISSION = 1000


def render(audit: Audit) -> str:
    audit = by_cell(audit)
    summary = summarise(audit)
    blocks = [f"## {prose(summary.headline)}", sentence(summary.scope)]
    if any(estimate.peak for estimate in audit.estimates):
        blocks += _estimates(audit.estimates)
    blocks += (block for run in audit.all_runs for block in _run(run))
    blocks.append(prose(fixable(audit.findings)))
    blocks += coverage_blocks(audit, audit.unused_suppressions, longest=LONGEST_OMISSION)
    blocks += _findings(audit, room=MOST_BYTES - sum(len(block.encode()) + 2 for block in blocks))
    return "\n\n".join(filter(None, blocks)) + "\n"


def _run(run: Run) -> list[str]:
    blocks = [f"**{sentence(f'the {title_of(run)} {ending_of(run)}')}.**"] if run.job else []
    if run.backend not in ("cpu", "estimate") and (grid := grid_of(run)):
        blocks += [_nodes(grid) if grid.nodes else "", sentence(grid.conclusion)]
    blocks += [sentence(f"{label}: {text}") for label, text in progress_of(run)]
    for title, lines in (("Stand-ins", stand_ins_of(run)), ("Withheld", withheld_of(run))):
        blocks += [f"**{title}:**", bullets([prose(text) for text in lines])] if lines else []
    return blocks


def _estimates(estimates: list[Estimate]) -> list[str]:
    size = estimate_facts.sizes_for(estimates)
    rows = [["", *estimate_facts.COLUMNS, "answer"], ["---"] * (len(estimate_facts.COLUMNS) + 2)]
    for each in estimates:
        name, answer = prose(estimate_facts.name_of(each)), estimate_facts.answer_of(each).label
        rows.append([name, *estimate_facts.figures_of(each, size), answer])
    return [prose(f"Peak memory on each {estimate_facts.card_of(estimates[0])}:"), _table(rows)]


def _nodes(grid: Grid) -> str:
    """Which rank was where. With one node, the conclusion says enough."""
    rows = [["", *map(heading_of, grid.gpus)], ["---"] * (len(grid.gpus) + 1)]
    for process, cells in grid.rows:
        rows.append([name_of(process), *("" if use is None else "own" if use.own else "**stray**" for use in cells)])
    return _table(rows)


def _table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _findings(audit: Audit, room: int) -> list[str]:
    sources = sources_of(audit)
    blocks: list[str] = []
    for finding in audit.findings:
        block = f"---\n\n{described(finding, sources)}"
        room -= len(block.encode()) + 2
        if room < 0:
            left_out = count(len(audit.findings) - len(blocks), "more finding")
            return [*blocks, f"---\n\n{left_out} did not fit. {code('audit report')} shows them all."]
        blocks.append(block)
    return blocks
