"""What a command does with its arguments, by its name."""

import re
from pathlib import Path

from auditor.sources.files.kinds import kind_of
from auditor.sources.launch.bash.text import Text
from auditor.sources.launch.words import UNKNOWN

PYTHON_PROGRAM = re.compile(r"python[\d.]*|torchrun|accelerate(?:-launch)?|deepspeed|fabric|lightning|.+\.py")
SHELLS = ("bash", "sh", "zsh", "dash")
MPI = ("mpirun", "mpiexec", "mpiexec.hydra", "horovodrun", "aprun", "ibrun")
# They run the rest of their command once, on the same machine.
TRANSPARENT = frozenset({
    "env", "exec", "time", "nohup", "timeout", "command", "sudo", "nice", "stdbuf", "setsid", "numactl", "taskset",
    "uv", "poetry", "pixi", "pipenv", "pdm", "conda", "mamba", "micromamba", "nsys",
})  # fmt: skip
# They run none of their arguments.
INERT = frozenset({
    "echo", "printf", "pip", "pip3", "grep", "pkill", "pgrep", "killall", "which", "type", "cp", "mv", "rm", "ls", "ln",
    "cat", "chmod", "sed", "awk", "git", "wget", "curl", "module", "ml", "apt", "apt-get", "pytest", "ruff", "black",
    "flake8", "mypy", "isort", "pylint", "touch", "vim", "vi", "nano", "scp", "rsync", "tar", "diff", "tee", "mkdir",
})  # fmt: skip
CONTAINER = re.compile(r"singularity|apptainer|shifter|enroot")


def program_name(word: Text) -> str:
    return word.chars.rpartition("/")[2]


def is_program(word: Text) -> bool:
    name = program_name(word)
    if word.chars.startswith("-") or "=" in word.chars or " " in word.chars:
        return False
    is_shell = name in (*SHELLS, *MPI, "srun", "sbatch") or kind_of(Path(name)) == "shell"
    return is_shell or bool(PYTHON_PROGRAM.fullmatch(name))


def is_unknown_python(words: list[Text]) -> bool:
    """`$PYTHON train.py`."""
    following = [word.chars for word in words[1:3] if word.chars != "-u"]
    return words[0].chars.endswith(UNKNOWN) and bool(following) and (following[0] == "-m" or following[0][-3:] == ".py")
