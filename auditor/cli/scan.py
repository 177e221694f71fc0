"""`audit scan`."""

from pathlib import Path
from typing import Annotated

import typer

from auditor.cli.options import AssumeOption, JobsOption, NoCacheOption, PathsArgument, RootOption, split_commas
from auditor.cli.output import FailOnOption, FormatOption, HtmlOption, OutputOption, deliver
from auditor.cli.progress import scan_progress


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
) -> None:
    """Find memory and process mistakes in training code, without running it.

    --select, --ignore and --assume can be repeated, and take comma-separated lists.
    """
    from auditor.pipeline.last_scan import remember
    from auditor.pipeline.scanning import scan as scan_paths
    from auditor.sources.project import find_root
    from auditor.sources.settings import load_settings

    paths = paths or []
    with scan_progress() as on_progress:
        audit = scan_paths(
            paths,
            root=root,
            select=split_commas(select),
            ignore=split_commas(ignore),
            assume=split_commas(assume),
            jobs=jobs,
            cache=not no_cache,
            on_progress=on_progress,
        )
    root = find_root(paths, root)
    remember(audit, root, Path.cwd())
    deliver(audit, format=format, output=output, html=html, fail_on=fail_on or load_settings(root).fail_on)
