"""Of all that a scan left unread or cut short, what belongs to a job."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from auditor.model.units import MIB
from auditor.pipeline.results import Checked
from auditor.sources.files.exclusions import Ignores
from auditor.sources.files.kinds import kind_of
from auditor.sources.files.reading import is_file, is_folder, read_text
from auditor.sources.launch.bash.saved_form import why_bash_would_fail
from auditor.sources.launch.finding import NAMES_A_LAUNCHER
from auditor.sources.project import Project

_LARGEST_SEARCHED = 256 * MIB
_STARTS_TRAINING = re.compile(r"(?:backward|\.step|\.fit|train|LightningCLI) *\(")


def unfinished(
    project: Project,
    jobs: Sequence[Checked],
    libraries: Sequence[Checked],
    alone: Sequence[Checked],
    left_out: Iterable[str],
) -> list[str]:
    """`alone` are the shell scripts and configs, and `left_out` the files of which some part was not read."""
    unread = {project.root / path for path in left_out}
    # A job that was cut short may train further on.
    found = {one.path for one in jobs if one.failure or one.gaps}
    for one in (one for one in jobs if one.job and (one.job.trains or one.job.frameworks)):
        found |= {project.root / path for path in one.unreadable} | ({one.path} & unread)
    # That bash would refuse a script is one gap, but the scan has read all of it.
    found |= {one.path for one in alone if len(one.gaps) > bool(one.gaps and why_bash_would_fail(one.path))}
    if others := unread - found:
        training = [one.path for one in (*jobs, *libraries) if one.job and one.job.trains]
        users = project.importers(training, len(project.all_files())) if training else []
        found |= {file for file in others if file in users or _may_start_training(file, training)}
    return sorted(project.relative(file) for file in found if not _is_excluded(project, file))


def _may_start_training(file: Path, training: list[Path]) -> bool:
    """By its text, since it could not be read as code."""
    if is_file(file) and (text := read_text(file, _LARGEST_SEARCHED)):
        if kind_of(file) == "shell":
            return bool(NAMES_A_LAUNCHER.search(text)) or any(job.name in text for job in training)
        return kind_of(file) == "code" and bool(_STARTS_TRAINING.search(text))
    # With only its name to go by, it is not taken for a job beside one that was found.
    may_hold_code = is_folder(file) or (is_file(file) and kind_of(file) == "code")
    return may_hold_code and (not training or "train" in file.name.lower())


def _is_excluded(project: Project, file: Path) -> bool:
    """A job is followed into excluded files too, but the user has said that they are not to be checked."""
    excluded = Ignores.excluding(project.root, project.settings.exclude)
    return any(excluded.hide(path, is_folder=path is not file) for path in (file, *file.parents))
