"""`audit scan`."""

import gc
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from auditor.cli.options import (
    AssumeOption,
    DiffOption,
    JobsOption,
    NoCacheOption,
    PathsArgument,
    RootOption,
    result_file,
    split_commas,
)
from auditor.cli.output import FailOnOption, FormatOption, HtmlOption, OutputOption, deliver
from auditor.cli.progress import scan_progress
from auditor.cli.streams import tell
from auditor.model.errors import UsageError
from auditor.sources.files.writing import write_atomically


def scan(
    paths: PathsArgument = None,
    root: RootOption = None,
    select: Annotated[
        list[str] | None, typer.Option("--select", metavar="RULE", help="Run only these rules or families.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option("--ignore", metavar="RULE", help="Leave out these rules or families.")
    ] = None,
    assume: AssumeOption = None,
    jobs: JobsOption = None,
    no_cache: NoCacheOption = False,
    format: FormatOption = "text",
    output: OutputOption = None,
    html: HtmlOption = None,
    fail_on: FailOnOption = None,
    diff: DiffOption = None,
    baseline: Annotated[Path | None, result_file("--baseline", "Report only what this baseline does not hold.")] = None,
    write_baseline: Annotated[
        bool, typer.Option("--write-baseline", help="Accept every finding. Default file: audit-baseline.json.")
    ] = False,
    no_baseline: Annotated[bool, typer.Option("--no-baseline", help="Do not use the settings' baseline.")] = False,
) -> None:
    """Find memory and process mistakes in training code, without running it.

    --select, --ignore and --assume can be repeated, and take comma-separated lists.
    """
    gc.disable()  # what a scan makes is needed to its end, or goes with the process that made it
    from auditor.pipeline.last_scan import remember
    from auditor.pipeline.scanning import scan as scan_paths
    from auditor.review.baseline import DEFAULT_NAME
    from auditor.sources.project import find_root
    from auditor.sources.settings import load_settings

    if no_baseline and (baseline or write_baseline):
        raise UsageError("`--no-baseline` cannot be combined with `--baseline` or `--write-baseline`")
    paths = paths or []
    root = find_root(paths, root)
    settings = load_settings(root)
    if baseline is None and not no_baseline and (settings.baseline or write_baseline):
        baseline = root / (settings.baseline or DEFAULT_NAME)
    with scan_progress() as on_progress:
        audit = scan_paths(
            paths,
            root=root,
            select=split_commas(select),
            ignore=split_commas(ignore),
            assume=split_commas(assume),
            jobs=jobs,
            cache=not no_cache,
            diff=diff,
            baseline=baseline,
            save_baseline=partial(_save, baseline) if baseline and write_baseline else None,
            on_progress=on_progress,
        )
    if write_baseline:
        failed = audit.exit_status("never") == 2
        tell("The baseline was not written, because the scan failed." if failed else f"Baseline: {baseline}")
    remember(audit, root, Path.cwd())
    deliver(audit, format=format, output=output, html=html, fail_on=fail_on or settings.fail_on)


def _save(baseline: Path, text: str) -> None:
    try:
        write_atomically(baseline, text)
    except OSError as error:
        raise UsageError(f"cannot write the baseline {baseline}: {error.strerror or error}") from None
