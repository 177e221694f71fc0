"""`audit review`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from auditor.cli.streams import show, tell


def review(
    path: Annotated[Path, typer.Argument(metavar="AUDIT.json", help="An audit saved with --format json.")],
    preview: Annotated[bool, typer.Option("--preview", help="Print what would be posted, and post nothing.")] = False,
    number: Annotated[
        int | None,
        typer.Option("--number", metavar="N", min=1, help="The pull or merge request. Default: that of the CI job."),
    ] = None,
    root: Annotated[
        str | None, typer.Option("--root", metavar="DIR", help="The audit's root, from the top of the repository.")
    ] = None,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="On GitHub, also resolve fixed threads. Needs contents: write.")
    ] = False,
    timeout: Annotated[
        int, typer.Option("--timeout", metavar="S", min=1, max=3600, help="Seconds to wait for each answer.")
    ] = 30,
) -> None:
    """Comment on the pull or merge request of this CI job.

    The token is taken from GITHUB_TOKEN or GITLAB_TOKEN. Exit status 0 means that the review was delivered, whatever
    it found.
    """
    from auditor.pipeline.reviewing import review as post

    result = post(path, os.environ, preview=preview, number=number, root=root, resolve=resolve, timeout=timeout)
    show(result.output, document=True)
    for message in result.messages:
        tell(message)
