"""`audit jobs`."""

import sys
from typing import Annotated

import typer

from auditor.cli.options import AssumeOption, JobsOption, NoCacheOption, PathsArgument, RootOption, one_of, split_commas
from auditor.cli.progress import scan_progress
from auditor.cli.streams import show, wants_colour, width_of


def jobs(
    paths: PathsArgument = None,
    root: RootOption = None,
    assume: AssumeOption = None,
    jobs: JobsOption = None,
    no_cache: NoCacheOption = False,
    format: Annotated[str, one_of("--format", ("text", "json"), "The format of the result.")] = "text",
    names: Annotated[bool, typer.Option("--names", help="Only print the name of each job in the settings.")] = False,
) -> None:
    """Why was it silent? Show the jobs named and found, what was assumed, and the calls that were not followed."""
    from auditor.pipeline.scanning import scan
    from auditor.report.json import encode
    from auditor.report.text.jobs import render
    from auditor.sources.project import find_root
    from auditor.sources.settings import load_settings

    named = load_settings(find_root(paths or [], root)).jobs
    if names:
        show("".join(f"{job.name}\n" for job in named))
        return
    with scan_progress() as on_progress:
        audit = scan(
            paths or [], root=root, assume=split_commas(assume), jobs=jobs, cache=not no_cache, on_progress=on_progress
        )
    if format == "json":
        document = {"schema": audit.schema, "files": audit.files, "jobs": audit.jobs, "gaps": audit.gaps}
        show(encode(document | {"named_jobs": named}), document=True)
    else:
        show(render(audit, named, colour=wants_colour(sys.stdout), width=width_of(sys.stdout)))
    raise typer.Exit(audit.exit_status("never"))
