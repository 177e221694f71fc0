"""The events that only the device rules read."""

from auditor.analysis.events import Event, MultiProcess
from auditor.analysis.values import Value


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
