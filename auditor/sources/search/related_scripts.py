"""Finds the scripts that a shell script may start, or that may use a config, by searching text."""

from collections.abc import Sequence
from pathlib import Path

from auditor.sources.files.kinds import kind_of
from auditor.sources.files.reading import folders_apart, read_text
from auditor.sources.launch.finding import launches_in
from auditor.sources.project import Project


def scripts_started_by(project: Project, shell_scripts: Sequence[Path]) -> list[Path]:
    return sorted({script for file in shell_scripts for script, _ in launches_in(project, file) if script})


def scripts_that_may_use(project: Project, files: Sequence[Path]) -> list[Path]:
    """For shell scripts and configs. The nearest come first."""
    names = {file.name for file in files if kind_of(file) == "config"}
    # Hydra finds its files by their folder.
    names |= {"hydra.main" for file in files if file.suffix in (".yaml", ".yml")}
    mentioning = [
        file
        for file in (project.all_files() if names else ())
        if file.suffix == ".py" or kind_of(file) == "shell"
        if (text := _text(project, file)) and any(name in text for name in names)
    ]
    shell_scripts = [file for file in (*files, *mentioning) if kind_of(file) == "shell"]
    scripts = {*scripts_started_by(project, shell_scripts), *(file for file in mentioning if file.suffix == ".py")}
    folders = {file.parent for file in files}
    return sorted(scripts, key=lambda script: (min(folders_apart(script.parent, one) for one in folders), script))


def _text(project: Project, file: Path) -> str:
    return read_text(file, project.settings.max_file_bytes)
