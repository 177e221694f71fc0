"""Chooses the Python that runs the job."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from auditor.model.errors import UsageError
from auditor.probe.file_names import native
from auditor.sources.files.reading import describe_os_error, is_file

OLDEST = (3, 10)
# Importing `importlib.metadata` takes longer than starting Python, and a wheel's version is in its folder's name.
_QUESTION = """
import json, os, re, sys

def torch_version():
    for folder in sys.path:
        entries = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
        names = [name for name in entries if re.match(r"torch(-.*)?[.](dist-info|egg-info)$", name)]
        if names:
            wheel = re.match(r"torch-([0-9a-z.+]+)[.]dist-info$", names[0])
            if wheel and len(names) == 1:
                return wheel.group(1)
            break
    from importlib.metadata import version
    return version("torch")

try:
    torch = torch_version()
except Exception:
    torch = None
path = os.fsencode(sys.executable).decode("utf-8", "surrogateescape") if sys.version_info[0] > 2 else ""
print(json.dumps([sys.version_info[:3], torch, path]))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: str
    torch_version: str | None


def find_interpreter(asked: str | None, root: Path, environ: Mapping[str, str]) -> Interpreter:
    """The one asked for, else the first of the user's environments that has torch."""
    if asked is not None:
        found = shutil.which(os.path.expanduser(asked), path=environ.get("PATH"))  # noqa: PTH111
        if found is None:
            raise UsageError(f"`--python {asked}` is not a program that can be run")
        return _examine(found, environ)
    homes = [environ.get("VIRTUAL_ENV"), root / ".venv", environ.get("CONDA_PREFIX")]
    candidates = [str(Path(home, "bin", "python")) for home in homes if home]
    candidates += [sys.executable, shutil.which("python3", path=environ.get("PATH")) or ""]
    usable = []
    for candidate in filter(lambda path: is_file(Path(path)), dict.fromkeys(candidates)):
        try:
            usable.append(_examine(candidate, environ))
        except UsageError:
            continue
        if usable[-1].torch_version:
            return usable[-1]
    # Torch may be importable without being installed. If it is not, the job's own error says so.
    return usable[0] if usable else _examine(sys.executable, environ)


def _examine(executable: str, environ: Mapping[str, str]) -> Interpreter:
    try:
        # `-c` puts the current folder on the path, and the question must not import the user's modules.
        answer = subprocess.run(
            [Path(executable).absolute(), "-c", _QUESTION],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",
            env=environ,
            timeout=60,
            check=False,
        )
        numbers, torch_version, own_path = json.loads(answer.stdout.splitlines()[-1])
        version = ".".join(map(str, numbers))
    except OSError as error:
        raise UsageError(f"cannot run {executable}: {describe_os_error(error)}") from None
    except (subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        raise UsageError(f"{executable} does not answer as a Python interpreter does") from None
    if tuple(numbers) < OLDEST:
        raise UsageError(f"{executable} is Python {version}, and a dry run needs 3.10 or later")
    return Interpreter(native(own_path), version, torch_version)
