"""Whether a project says that it runs where `fork` is not how processes start: Windows, macOS, or Python from 3.14."""

import re
from pathlib import Path

from auditor.sources.files.reading import read_text, relative_name

_FIRST_WITHOUT_FORK = 14
# The oldest Python 3 that a file allows.
_PYTHON = re.compile(
    r"""(?:requires-python|python_requires|\bpython)\s*+[=:]++\s*+["']?[>=~^ ]*+3\.(\d\d?)|\A3\.(\d\d?)"""
)
_SYSTEM = re.compile(r"Operating System :: (?:Microsoft :: (Windows)|(MacOS))")
_IN_SCRIPT = {"macOS": re.compile(r"\bbackends\.mps\b"), "Windows": re.compile(r"\bfreeze_support\(")}
_FILES = (".python-version", "pyproject.toml", "setup.py", "setup.cfg", "environment.yml", "environment.yaml")


def spawning_platform(root: Path, script: Path, *, only_python: bool = False) -> str | None:
    """A phrase that names the platform, and the file that shows it."""
    for folder in (folder for folder in script.parents if folder.is_relative_to(root)):
        for path in (folder / name for name in _FILES):
            text, shown = read_text(path), relative_name(path, root)
            python, system = _PYTHON.search(text), _SYSTEM.search(text)
            if python and int(minor := python[1] or python[2]) >= _FIRST_WITHOUT_FORK:
                return f"Python 3.{minor}, which {shown} asks for"
            if system and not only_python:
                return f"{system[1] or 'macOS'}, which {shown} lists"
    source = "" if only_python else read_text(script)
    return next(
        (f"{name}, which the script provides for" for name, sign in _IN_SCRIPT.items() if sign.search(source)), None
    )
