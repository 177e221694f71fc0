"""What a job does with its environment variables."""

from auditor.analysis.timeline.events.base import Event


class VariableRead(Event):
    """The project's code asked for a variable that it has not set itself."""

    name: str


class VariableRemoved(Event):
    # None where the scan does not know which.
    name: str | None


class SlurmSetAside(Event):
    """Lightning was given another cluster environment, or SLURM's variables were hidden from it."""
