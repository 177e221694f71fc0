"""A command in the project that starts a script."""

from typing import Literal

from msgspec import Struct

from auditor.model.finding import Location

# `plain` starts no ranks; `lightning` and `spawn` start their own; the rest need that external launcher.
Launcher = Literal["plain", "lightning", "spawn", "torchrun", "accelerate", "deepspeed", "fabric"]

STARTS_ITS_OWN: tuple[Launcher, ...] = ("lightning", "spawn")


class Argument(Struct, frozen=True):
    """One word of a command, after expansion. What cannot be known stands in it as `shell.UNKNOWN`."""

    text: str
    # Where its value is written, which for a variable is the assignment.
    location: Location
    # It is the default of a variable that the caller may set, as in `${GPUS:-8}`.
    is_default: bool = False
    # The variable from outside the script that it ends with.
    variable: str | None = None
    # That variable was expanded before any `srun` or `mpirun`, so it is the same in all their tasks.
    expanded_once: bool = False
    # Each task's shell reads the word again, so an escaped variable would be expanded there.
    read_again: bool = False

    @property
    def count(self) -> int | None:
        return int(self.text) or None if self.text.isascii() and self.text.isdecimal() and len(self.text) < 8 else None


# By their long names with underscores. The name `shell.UNKNOWN` stands for a variable that may hold more of them.
Options = tuple[tuple[str, Argument], ...]


class Starter(Struct, frozen=True):
    """`srun` or `mpirun`, which starts the rest of its command once for each task."""

    program: Literal["srun", "mpirun"]
    location: Location
    options: Options = ()


class Launch(Struct, frozen=True):
    """A command in the project that starts a script."""

    launcher: Launcher
    script: str
    location: Location
    # On all nodes. None when the command leaves the count open.
    processes: int | None = None
    # The command shows each process one GPU. It needs no launcher for that.
    one_gpu_each: bool = False
    several_nodes: bool = False
    # The words after the script.
    arguments: tuple[Argument, ...] = ()
    # The launcher's own options, by their names with underscores: `config_file`, `nproc_per_node`.
    options: Options = ()
    # The folder that it runs in, relative to the root, where that is known.
    folder: str | None = None
    # The variables that the shell script exports to it.
    environment: Options = ()
    # The folders that `mkdir` has made by then.
    made_folders: tuple[Argument, ...] = ()
    # The `#SBATCH` options. None outside a batch script.
    batch: Options | None = None
    starter: Starter | None = None
    # Something that the scan does not know runs the command, and may run it several times.
    wrapped: bool = False
    # It passes on the shell script's own arguments, `"$@"`, which are taken to be none.
    forwards: bool = False
    # The file that the user runs or reads: a shell script, a Makefile, a document or the script itself.
    origin: str = ""
    # The module, if it is run with `-m`.
    module: str | None = None
    # The name of the project's own command, if that is what runs.
    command: str | None = None
    # It is spelled out at `location`, and is not the argument of another command.
    stands_alone: bool = False
    # Elsewhere the shell script uses `srun`, `ssh` or the like, and may start the other processes there.
    beside_others: bool = False
    # A document shows the command with a placeholder, for the scripts of a folder.
    presumed: bool = False
    # What Accelerate's config file says about machines and processes, where `options` does not.
    configured: Options = ()

    def option(self, name: str) -> Argument | None:
        return dict(self.options).get(name)

    def setting(self, name: str) -> Argument | None:
        return self.option(name) or dict(self.configured).get(name)

    def variable(self, name: str) -> Argument | None:
        return dict(self.environment).get(name)

    @property
    def starts_ranks(self) -> bool:
        """Whether the command itself makes several processes of the script, as far as it says."""
        if self.launcher == "plain":
            return self.starter is not None and (self.several_nodes or (self.processes or 0) > 1)
        return self.processes != 1
