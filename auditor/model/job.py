"""What the scan learned about an entry point."""

from typing import Literal

from msgspec import Struct

from auditor.model.finding import Location, Related

# `plain` starts no ranks; `lightning` and `spawn` start their own; the rest need that external launcher.
Launcher = Literal["plain", "lightning", "spawn", "torchrun", "accelerate", "deepspeed", "fabric"]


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


class Job(Struct, kw_only=True):
    path: str
    # Whether a backward pass or an optimizer step was reached.
    trains: bool = False
    frameworks: list[str] = []
    launcher: Launcher = "plain"
    multi_process: Literal["firm", "weak", "none"] = "none"
    # Why it counts as multi-process.
    evidence: list[Related] = []
    # Whether it uses CUDA on a machine that has it.
    uses_cuda: bool = False
    # The number of devices or ranks that the script itself asks for, if it is a literal.
    devices: int | None = None
    # Where each rank's device is selected.
    selections: list[Related] = []
    # Versions that were assumed, and where each came from.
    assumptions: list[str] = []
    # Flags and environment variables that the job tests and the scan left free.
    inputs: list[str] = []
    # Calls that the scan could not follow.
    unresolved: list[Related] = []
    # Budgets that ran out: part of the job was not analysed.
    limits: list[str] = []
