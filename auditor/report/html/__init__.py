"""The HTML audit: one file that needs no network and no script."""

from auditor.model.audit import Audit
from auditor.report import estimate_facts, grid, invariants, job_facts, patch, run_facts, summary, wording
from auditor.report.cells import by_cell
from auditor.report.chain import frames_of, place_of, sources_of
from auditor.report.html import charts, code, memory_chart, overview
from auditor.report.html.environment import asset, environment, source_hash

CONTEXT_LINES = 2


def render(audit: Audit) -> str:
    audit = by_cell(audit)
    sources = sources_of(audit)
    filters = overview.filters_of(audit)
    templates = environment()
    style = asset("page.css", "findings.css", "run.css", "estimates.css") + overview.filter_style(filters)
    script = asset("page.js")
    return templates.get_template("audit/page.html.j2").render(
        audit=audit,
        run=None if audit.runs else audit.run,
        summary=summary.summarise(audit),
        gaps=summary.gaps_of(audit),
        figures=overview.figures_of(audit),
        filters=filters,
        frames=[frames_of(finding, sources, context=CONTEXT_LINES) for finding in audit.findings],
        diffs=[patch.diff_of(finding.patch, sources) if finding.patch else [] for finding in audit.findings],
        rule_ids=list(audit.rules),
        style=style,
        script=script,
        style_hash=source_hash(style),
        script_hash=source_hash(script),
        place_of=place_of,
        charts=charts,
        code=code,
        estimate_facts=estimate_facts,
        grids=grid,
        memory_chart=memory_chart,
        job_facts=job_facts,
        patches=patch,
        invariants=invariants,
        run_facts=run_facts,
        wording=wording,
    )
