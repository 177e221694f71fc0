"""Finds the job that a run is of, and the command of the project that it follows."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from auditor.dryrun.plan import as_launched
from auditor.dryrun.recipes import Recipe, recipe_of
from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.model.job import Job
from auditor.model.launch import STARTS_ITS_OWN, Launch
from auditor.pipeline.scanning import scan
from auditor.sources.files.reading import relative_name
from auditor.sources.launch.bash.reader import Caller
from auditor.sources.launch.finding import (
    find_launches,
    is_documented,
    is_shell_script,
    read_command,
    read_shell_script,
)
from auditor.sources.project import Project, find_root
from auditor.sources.settings import Settings, load_settings

_MOST_LISTED = 5


@dataclass(frozen=True)
class Scanned:
    audit: Audit
    root: Path
    settings: Settings
    job: Job
    recipe: Recipe | None
    notes: list[str]
    # The command that the run follows, or what the scan could read of `--command`.
    launch: Launch | None


def scan_for_a_run(
    script: Path, arguments: Sequence[str], *, root: Path | None, follow_launch: bool, command: str | None = None
) -> Scanned:
    """With a `command`, the user has said how the job starts."""
    has_command = command is not None
    if script.suffix == ".ipynb" and not has_command:
        raise UsageError(f"a notebook cannot be run; export it first: `jupyter nbconvert --to script {script.name}`")
    root = find_root([script], root)
    settings = load_settings(root)
    # A silenced finding must still claim what the run sees of it, or that would be reported in its place.
    audit = scan([script], root=root, suppress=False, merge=False)
    name = relative_name(script, root)
    if unread := next((skipped for skipped in audit.files.skipped if skipped.named), None):
        raise UsageError(f"cannot run {unread.path}: {unread.reason}")
    project, recipe, notes = Project(root, settings), None, list[str]()
    if is_shell_script(script) and not has_command:
        recipe = recipe_in(project, script, arguments, audit.jobs)
        name = recipe.launch.script
    elif follow_launch and not arguments and not has_command:
        recipe, notes = recipe_for(project, script)
    job = next((job for job in audit.jobs if job.path == name), Job(path=name))
    launch = recipe.launch if recipe else None
    if command is not None:
        launch = next((one for one in launches_in_command(project, command, arguments) if one.script == name), None)
    if launch and not recipe:
        # The count of the project's other commands says nothing of this one.
        job = as_launched(job if job.launcher in STARTS_ITS_OWN else structs.replace(job, devices=None), launch)
    return Scanned(audit, root, settings, job, recipe, notes, launch)


def launches_in_command(project: Project, command: str, arguments: Sequence[str] = ()) -> list[Launch]:
    reading = read_command(project, f"{command.rstrip()} {shlex.join(arguments)}", Path.cwd(), Caller((), os.environ))
    return [launch for script, launch in reading.launches if script]


def recipe_in(project: Project, shell_script: Path, arguments: Sequence[str], jobs: Sequence[Job]) -> Recipe:
    """The first command that trains. `arguments` go to the shell script, or if it takes none, to that command."""
    launches = _launches_of(project, shell_script, arguments)
    if not launches:
        raise UsageError(
            f"{project.relative(shell_script)} starts no Python script that the scan can find in the project; "
            "name the script itself, or run the command as it is with `--command`"
        )
    training = {job.path for job in jobs if job.trains}
    launch = next((launch for launch in launches if launch.script in training), launches[0])
    recipe = recipe_of(launch, project.root, Path.cwd())
    if arguments and launches == _launches_of(project, shell_script, ()):
        recipe = replace(recipe, arguments=[*recipe.arguments, *arguments])
    if others := [other for other in launches if other is not launch]:
        recipe = replace(recipe, notes=[*recipe.notes, f"Its other Python commands did not run: {_places(others)}."])
    return recipe


def recipe_for(project: Project, script: Path) -> tuple[Recipe | None, list[str]]:
    """The one way in which the project starts a script. If there are several, a note says so instead."""
    launches = [one for one in find_launches(project, [script], plain=True)[script] if not is_documented(one)]
    if len({tuple(word.text for word in launch.arguments) for launch in launches}) > 1:
        return None, [
            f"The script got no arguments, since the project starts it in several ways: {_places(launches)}. "
            "Name a shell script to follow its command."
        ]
    if not launches:
        return None, []
    launch = next((launch for launch in launches if launch.starts_ranks), launches[0])
    if is_shell_script(origin := project.root / launch.origin):
        launch = next((one for one in _launches_of(project, origin, ()) if one.location == launch.location), launch)
    return recipe_of(launch, project.root, Path.cwd()), []


def _launches_of(project: Project, shell_script: Path, arguments: Sequence[str]) -> list[Launch]:
    reading = read_shell_script(project, shell_script, Caller(arguments, os.environ))
    return [launch for script, launch in reading.launches if script]


def _places(launches: Sequence[Launch]) -> str:
    places = list(dict.fromkeys(f"{launch.location.path}:{launch.location.line}" for launch in launches))
    more = f" and {len(places) - _MOST_LISTED} more" if len(places) > _MOST_LISTED else ""
    return ", ".join(places[:_MOST_LISTED]) + more
