"""What the scan learned about an entry point."""

from typing import Literal

from msgspec import Struct

from auditor.model.finding import Related
from auditor.model.launch import Launch, Launcher

__all__ = ["Effect", "GaveUp", "Job", "Launch", "Launcher", "NotFollowed"]

# What code may do that bears on a finding. `releases` is resetting a metric or removing a hook, and
# `checkpoints` is gradient checkpointing.
Effect = Literal[
    "selects-device", "collective", "reads-rank", "splits-data", "sets-epoch", "backward", "empties", "releases",
    "checkpoints",
]  # fmt: skip
# Why code was not followed. `unresolved` is not there to read. `lost` is a callee that became unknown. `handed-over`
# is the project's own function, given to a library. `too-many` is a table or a name with more options than are kept.
# A `hook` is a method that a framework may call, and `uncalled` any other function of which no call was seen.
GaveUp = Literal[
    "unresolved", "lost", "lost-receiver", "handed-over", "decorator", "too-many", "recursion", "costly", "budget",
    "hook", "uncalled",
]  # fmt: skip


class NotFollowed(Related, frozen=True, kw_only=True):
    """The first place at which the scan gave up on some code. The message names that code."""

    why: GaveUp
    may: list[Effect]


class Job(Struct, kw_only=True):
    path: str
    # Whether a backward pass or an optimizer step was reached.
    trains: bool = False
    frameworks: list[str] = []
    launcher: Launcher = "plain"
    # With all of these flags the script spawns its own ranks, and needs no launcher.
    spawning_flags: list[str] = []
    # The project's commands that call into this file, and whether it also does its work when it is run.
    commands: list[str] = []
    is_script: bool = True
    # Its name for `python -m`, if its relative imports need that.
    module: str | None = None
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
    # Calls that the scan could not follow, since their code is not there to read.
    unresolved: list[Related] = []
    # The other places at which it gave up, where what it left out may bear on a finding.
    unfollowed: list[NotFollowed] = []
    # How many more there are like those, and how many that cannot have such an effect.
    unfollowed_unlisted: int = 0
    unfollowed_harmless: int = 0
    # Budgets that ran out: part of the job was not analysed.
    limits: list[str] = []

    @property
    def is_front_end(self) -> bool:
        """A command in which no training was seen. It may well pick a script by its arguments, and launch that."""
        return bool(self.commands) and not self.trains
