"""The programs that go first on the job's `PATH`: the project's own commands, and ways back to the probe."""

import os
import shlex
from pathlib import Path

import auditor.probe
from auditor.dryrun.plan import Plan
from auditor.sources.python.console_scripts import ConsoleScript, console_scripts
from auditor.sources.python.packages import import_folder

PROBE_BOOT = Path(auditor.probe.__file__).parent / "boot"
_OF_PYTHON = ("python", "python3", "torchrun", "accelerate", "deepspeed", "fabric", "lightning")
# Launchers and Lightning hand such a file to Python, so it is both a shell script and a Python one.
_PROGRAM = """#!/bin/sh
# coding: latin-1
''':'
{shell}
'''
{python}
"""


def program_folder(scratch: Path) -> Path:
    return scratch / "bin"


def write_programs(plan: Plan, scratch: Path) -> list[Path]:
    """The folders to add to `PATH`."""
    if plan.request.command is None and not plan.job.commands:
        return []
    python = plan.interpreter.executable
    installed = (Path(python).with_name(name) for name in _OF_PYTHON)
    programs = {real.name: _passing_on(real) for real in installed if os.access(real, os.X_OK)}
    # An installed command may run an older copy of the files that were scanned.
    programs |= {name: _calling(script, python) for name, script in console_scripts(plan.root).items()}
    (folder := program_folder(scratch)).mkdir(exist_ok=True)
    for name, text in programs.items():
        (folder / name).write_bytes(os.fsencode(text))
        (folder / name).chmod(0o755)
    return [folder]


def _passing_on(real: Path) -> str:
    python = f"import runpy\nrunpy.run_path({str(real)!a}, run_name='__main__')"
    return _PROGRAM.format(shell=_with_the_probe(shlex.quote(str(real))), python=python)


def _calling(script: ConsoleScript, executable: str) -> str:
    """What an installer would write. The variable is for the ranks that the command starts."""
    python = f"""
import os, sys
folder = {str(import_folder(script.module, script.file))!a}
sys.path.insert(1, folder)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), folder]))
from {script.module} import {script.function.partition(".")[0]}
if __name__ == "__main__":
    sys.exit({script.function}())"""
    return _PROGRAM.format(shell=_with_the_probe(f'{shlex.quote(executable)} "$0"'), python=python)


def _with_the_probe(command: str) -> str:
    """`PYTHONPATH=. python train.py` has dropped its folder."""
    return f"""probe={shlex.quote(str(PROBE_BOOT))}
case "$PYTHONPATH:" in "$probe":*) ;; *) export PYTHONPATH="$probe${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac
exec {command} "$@\""""
