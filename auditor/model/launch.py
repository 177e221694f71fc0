"""A command in the project that starts a script."""

from typing import Literal

from msgspec import Struct

from auditor.model.finding import Location

# `plain` starts no ranks; `lightning` and `spawn` start their own; the rest need that external launcher.
Launcher = Literal["plain", "lightning", "spawn", "torchrun", "accelerate", "deepspeed", "fabric"]


class Argument(Struct, frozen=True):
    """One word of a command, after expansion. What cannot be known stands in it as `shell.UNKNOWN`."""

    text: str
    location: Location


class Launch(Struct, frozen=True):
    """A command in the project that starts a script under a multi-process launcher."""

    launcher: Launcher
    script: str
    location: Location
    # None when the command leaves the count open, or takes it from a variable.
    processes: int | None = None
    # The command shows each process one GPU. It needs no launcher for that.
    one_gpu_each: bool = False
    several_nodes: bool = False
    # The words after the script.
    arguments: tuple[Argument, ...] = ()
    # The launcher's own options, by their names with underscores: `config_file`, `nproc_per_node`.
    options: tuple[tuple[str, Argument], ...] = ()
    # The folder that it runs in, relative to the root, where that is known.
    folder: str | None = None

    def option(self, name: str) -> Argument | None:
        return dict(self.options).get(name)
