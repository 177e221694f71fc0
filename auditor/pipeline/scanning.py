"""`scan`: from paths to an audit, without running the user's code."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from auditor.model.audit import Audit, Scope
from auditor.model.errors import UsageError
from auditor.pipeline.progress import Progress
from auditor.sources.files.reading import absolute, relative_name
from auditor.sources.project import Project, find_root
from auditor.sources.python.store import ModuleStore, default_cache_dir
from auditor.sources.settings import load_settings

MOST_WORKERS = 8


def scan(
    paths: Iterable[Path | str] | Path | str = (),
    *,
    root: Path | str | None = None,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    assume: Iterable[str] = (),
    jobs: int | None = None,
    cache: bool = True,
    suppress: bool = True,
    merge: bool = True,
    diff: str | None = None,
    baseline: Path | str | None = None,
    save_baseline: Callable[[str], None] | None = None,
    on_progress: Progress | None = None,
) -> Audit:
    """`select` replaces that of the settings; `ignore` and `assume` add to theirs. Raises `UsageError`.

    Without `suppress`, the findings that comments silence are kept. Without `merge`, each place of a fault is a
    finding of its own. With `diff` (a git ref) or `baseline` (a file), only new findings are kept. `save_baseline`
    accepts every finding: it is given the new text for `baseline`, which need not exist yet. The settings' `baseline`
    is for the caller to pass.
    """
    if save_baseline and diff is not None:
        raise UsageError("a baseline holds every finding, so `--write-baseline` cannot be combined with `--diff`")
    if save_baseline and baseline is None:
        raise UsageError("`save_baseline` needs `baseline`, the file whose entries it updates")
    named = [absolute(Path(path)) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    folder = find_root(named, None if root is None else Path(root))
    settings = load_settings(folder)
    project = Project(folder, settings)
    workers = jobs or min(_usable_cores(), MOST_WORKERS)
    cache_dir = default_cache_dir() if cache else None
    with ModuleStore(cache_dir, max_file_bytes=settings.max_file_bytes, workers=workers) as store:
        store.expect(project.python_files(named))
        # These take as long to import as the parser takes to start, so both happen at once.
        from auditor.pipeline.assembly import complete, embed
        from auditor.pipeline.checking import Checker
        from auditor.pipeline.comparing import Comparison
        from auditor.pipeline.suppression import apply_suppressions, unused_suppressions
        from auditor.pipeline.surveying import Survey
        from auditor.review.baseline import read_baseline, render_baseline
        from auditor.review.changes import merge_base
        from auditor.rule.registry import choose_rules
        from auditor.sources.versions.resolving import parse_assumptions

        rules = choose_rules(tuple(select) or settings.select, (*settings.ignore, *ignore))
        assume = tuple(assume)
        assumed = (*settings.assume, *assume)
        parse_assumptions(assumed)
        base = None if diff is None else merge_base(folder, diff)
        is_first = save_baseline is not None and not os.path.lexists(baseline or "")
        accepted = [] if baseline is None or is_first else read_baseline(Path(baseline))
        checker = Checker(project, store, rules, assumed, workers, cache_dir)
        checker.results.prune()
        survey = Survey(checker, named, on_progress or (lambda stage, done, total: None))
        audit = survey.run()
        audit.scope = Scope(
            tuple(map(project.relative, named or [project.default_path])), tuple(rule.id for rule in rules)
        )
        if not any(rule.check for rule in rules):
            audit.gaps.append("None of the selected rules is one that a scan checks.")
        if suppress:
            audit.unused_suppressions = unused_suppressions(audit.findings, survey)
            apply_suppressions(audit, folder, store)
        if diff is None and baseline is None:
            return complete(audit, folder, store, merge=merge)
        complete(audit, folder, store)

        comparison = Comparison(audit, survey)
        if baseline is not None:
            # A scan that fails for a mistyped path is no record of the project.
            if save_baseline and audit.exit_status("never") != 2:
                accepted = comparison.updated(accepted)
                save_baseline(render_baseline(accepted))
            comparison.with_sightings(accepted, f"the baseline {relative_name(absolute(Path(baseline)), folder)}")
        if base is not None:
            comparison.with_commit(base, f"the merge base with {diff}", assume, suppress=suppress)
        comparison.keep_new(merge=merge)
    return embed(audit, folder)


def _usable_cores() -> int:
    """A container or a cluster's job may have only some of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
