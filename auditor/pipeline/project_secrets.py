"""The files of a project that may hold its secrets. A job may print one without the name that gives it away."""

from collections.abc import Iterator
from pathlib import Path

from auditor.model.audit import Audit
from auditor.sources.files.kinds import is_makefile, kind_of
from auditor.sources.files.reading import DEFAULT_MAX_FILE_BYTES, read_text
from auditor.sources.project import Project
from auditor.sources.settings import Settings

# A larger one is data.
_LARGEST_CONFIG = 100_000
_MOST_CHARACTERS = 20_000_000
_ORDER = (None, "shell", "config", "code")


def texts_with_secrets(audit: Audit, root: Path) -> Iterator[str]:
    """The likeliest come first."""
    room = _MOST_CHARACTERS
    for file in dict.fromkeys(_files(audit, root)):
        yield (text := read_text(file, _LARGEST_CONFIG if kind_of(file) == "config" else DEFAULT_MAX_FILE_BYTES))
        if (room := room - len(text)) < 0:
            return


def _files(audit: Audit, root: Path) -> Iterator[Path]:
    yield from (root / excerpt.path for excerpt in audit.excerpts)
    for script in dict.fromkeys(root / run.script for run in audit.all_runs if run.script):
        yield script
        for folder in (root, script.parent, Path.cwd()):
            yield from (*folder.glob(".env*"), *folder.glob("*.env"))
        project = Project(root, Settings())
        # Git often ignores the very files that hold secrets.
        files = [*project.all_files(), *root.glob("*.*"), *script.parent.glob("*.*")]
        files = [file for file in files if kind_of(file) or is_makefile(file)]
        yield from sorted(files, key=lambda file: _ORDER.index(kind_of(file)))
