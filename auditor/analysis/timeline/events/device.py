"""The events that only the device rules read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.values import Value
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.ranks import MultiProcess
from auditor.frameworks.cuda_calls import Reprieve
from auditor.model.finding import Location


class DeviceNamed(Event):
    """A GPU was named for work that the scan may not see: in a `torch.device`, a scope or a library's argument."""

    device: Value
    # A `torch.device`, which may never be used.
    only_built: bool = False


class RankDeclared(Event):
    """What the script tells the process group that its rank among all nodes is."""

    rank: Value
    # Where the ranks meet, if that is spelled out.
    address: Value


class RanksNearby(MultiProcess):
    """Another file of the same package starts ranks or works with them. Too weak for `on_several_ranks`."""


class NoSelectionNearby(Event):
    """No file of the package, and no script beside it, mentions a way to select a device."""


class DriverImported(Event):
    """A library was imported that starts the driver as it loads."""

    what: str


class MaskSet(Event):
    """`CUDA_VISIBLE_DEVICES` was assigned."""

    mask: Value


class ProgramStarted(Event):
    """A child that inherits the environment, and may use a GPU."""


class DeviceSelected(Event):
    by: str
    # The process sees one GPU only, so every thread and every saved index lands on it.
    isolates: bool = False
    # It lasts for one `with` block.
    temporary: bool = False
    # What the script itself selected.
    device: Value | None = None
    # Lightning makes it, inside `fit` or `launch`.
    by_lightning: bool = False


class SelectionHidden(Event):
    """A framework selects the device in a place that the scan did not see."""


class DeviceScopeMade(Event):
    """`torch.cuda.device(i)` was built, which selects nothing until a `with` enters it."""


class CudaUsed(Event):
    what: str
    effect: Literal["driver", "context"]
    device: Value
    # A clause, if the effect occurs on some cards or in some states only.
    only: str | None = None
    # What spares the job that effect, where the scan can reason about it.
    unless: Reprieve | Literal["other-release"] | None = None
    # Torch's function by its dotted name, if the job calls one of those in the table.
    call: str = ""

    @property
    def allocates(self) -> bool:
        """Whether it is sure to open a context."""
        return self.effect == "context" and not self.only

    @property
    def depends_on_the_machine(self) -> bool:
        return self.unless in ("ampere", "other-release")


class GpusProbed(Event):
    """`auto_select_gpus` was passed, or `find_usable_cuda_devices` was called."""

    by: Literal["auto_select_gpus", "find_usable_cuda_devices"]
    enabled: Condition
    count: Value


class CheckpointLoaded(Event):
    what: str
    path: Value
    map_location: Value
    result: Value
    # The first place in the project's Python files that matches a pattern.
    search_project: Callable[[str], Location | None]
    # The call returns a model, as Lightning's does, and not what the file holds.
    builds_a_model: bool


class CheckpointSaved(Event):
    path: Value
    saved: Value
    # A converter writes it, from tensors that it read onto the CPU.
    on_host: bool = False


class StateRestored(Event):
    state: Value
    # The model, where it is an argument and not the receiver.
    into: Value | None = None
