"""Chooses the command of the project that a dry run follows."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from auditor.dryrun.recipes import Recipe, recipe_of
from auditor.model.errors import UsageError
from auditor.model.job import Job
from auditor.model.launch import Launch
from auditor.sources.bash.reader import Caller
from auditor.sources.launches import find_launches, is_documented, is_shell_script, read_shell_script
from auditor.sources.project import Project

_MOST_LISTED = 5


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
