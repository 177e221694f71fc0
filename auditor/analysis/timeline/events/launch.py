"""The commands that start a job, and the machines that it asks for."""

from collections.abc import Callable

from auditor.analysis.domain.conditions import ALWAYS, Condition
from auditor.analysis.domain.values import Value
from auditor.analysis.timeline.events.base import Event
from auditor.model.launch import Argument, Launch


class Launched(Event):
    """A command that the project really runs."""

    launch: Launch
    # The script is in the project, and whether this is the analysis of it.
    has_job: bool
    in_job: bool
    # How the job's tests of its inputs come out under the command.
    settles: Callable[[], Condition]
    # Whether the text of one of the job's files matches a pattern.
    job_mentions: Callable[[str], bool]
    # What the script itself sets `CUDA_VISIBLE_DEVICES` to.
    gpus_chosen: Argument | None = None
    # The variant of the job's configs, and the named choices of its options, that it picks.
    picks: Callable[[], Condition] = lambda: ALWAYS


class Documented(Launched):
    """A command that a document or a docstring shows."""


class HardwareChosen(Event):
    """A Lightning Trainer or Fabric was built."""

    owner: str
    accelerator: Value
    strategy: Value
    devices: Value
    nodes: Value
