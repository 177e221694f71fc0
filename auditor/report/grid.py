"""The rank x GPU grid: which process holds a context on which GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from auditor.model.gpu_recording import GpuRecording
from auditor.model.run import DeviceUse, Gpu, Process, Run
from auditor.report.wording import NOT_MEASURED, count, numbered, size


@dataclass(frozen=True)
class Grid:
    gpus: list[Gpu]
    # A cell is None where the process has no context.
    rows: list[tuple[Process, list[DeviceUse | None]]]
    # GPUs that were seen, but that none of these processes uses.
    unused: list[Gpu]
    simulated: bool = False

    @property
    def nodes(self) -> list[tuple[int | None, int]]:
        """Each with its number of columns. Empty unless several were played."""
        runs = [(node, len(list(gpus))) for node, gpus in groupby(self.gpus, lambda gpu: gpu.node)]
        return runs if any(node is not None for node, _ in runs) else []

    def strays(self, gpu: Gpu | None = None) -> list[DeviceUse]:
        uses = (use for _, cells in self.rows for use in cells if use and not use.own)
        return [use for use in uses if gpu is None or _place(use) == _place(gpu)]

    def lost(self, gpu: Gpu | None = None) -> str:
        """The memory that stray contexts hold. A total with a figure missing is only a lower bound."""
        strays = self.strays(gpu)
        known = [use.driver_bytes for use in strays if use.driver_bytes is not None]
        if not strays:
            return "none"
        if self.simulated:
            tensors = sum(use.peak_allocated_bytes or 0 for use in strays)
            return GpuRecording.simulated_loss(len(strays), tensors)
        if not known:
            return NOT_MEASURED
        return size(sum(known)) if len(known) == len(strays) else f"at least {size(sum(known))}"

    @property
    def stray_places(self) -> str:
        strays = self.strays()
        return f"{count(len(strays), 'stray context')} on {_named(strays)}"

    @property
    def conclusion(self) -> str:
        if not self.strays():
            text = "No stray context was seen."
        elif self.lost() == NOT_MEASURED:
            text = f"{self.stray_places}; the size was not measured."
        else:
            text = f"{self.stray_places}: {self.lost()} {'would be lost' if self.simulated else 'lost'}."
        if self.simulated:
            text += " The figures are peaks of tensor bytes. A context comes on top, and is not measured."
        return text + (f" None of these processes uses {_named(self.unused)}." if self.unused else "")


def grid_of(run: Run) -> Grid | None:
    """None when no context was seen at all."""
    used = sorted({_place(use) for process in run.processes for use in process.devices})
    if not used:
        return None
    known = {_place(gpu): gpu for gpu in run.gpus}
    holders = [process for process in run.processes if process.devices or process.role == "rank"]
    rows = []
    for process in sorted(holders, key=lambda p: (p.rank is None, p.rank or 0, p.role != "rank", p.pid)):
        uses = {_place(use): use for use in process.devices}
        rows.append((process, [uses.get(place) for place in used]))
    gpus = [known.get(place, Gpu(index=place[1])) for place in used]
    return Grid(gpus, rows, [known[place] for place in sorted(known.keys() - used)], simulated=run.backend == "virtual")


def _place(gpu: Gpu | DeviceUse) -> tuple[int, int]:
    return gpu.node or 0, gpu.index


def _named(gpus: Sequence[Gpu | DeviceUse]) -> str:
    """`GPUs 0, 1`, or `GPU 0 of node 0 and GPU 0 of node 1`."""
    nodes = groupby(sorted(gpus, key=_place), lambda gpu: gpu.node)
    return " and ".join(
        numbered("GPU", (gpu.index for gpu in own)) + ("" if node is None else f" of node {node}")
        for node, own in nodes
    )


def heading_of(gpu: Gpu) -> str:
    return ("" if gpu.node is None else f"node {gpu.node}, ") + f"GPU {gpu.index}"


def is_out_of_reach(process: Process, gpu: Gpu) -> bool:
    return None not in (process.node, gpu.node) and process.node != gpu.node


def simulated_content(use: DeviceUse) -> str:
    return size(use.peak_allocated_bytes) if use.peak_allocated_bytes else "bare context"


def why_no_grid(run: Run) -> str:
    if run.backend == "cpu":
        return "Not measured: the job ran on the CPU, so this run cannot show a stray context."
    return "No process was seen to hold GPU memory."
