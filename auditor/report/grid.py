"""The rank x GPU grid: which process holds a context on which GPU."""

from dataclasses import dataclass

from auditor.model.gpu_recording import GpuRecording
from auditor.model.run import DeviceUse, Gpu, Process, Run
from auditor.report.wording import NOT_MEASURED, count, numbered, size


@dataclass(frozen=True)
class Grid:
    gpus: list[Gpu]
    # A cell is None where the process has no context.
    rows: list[tuple[Process, list[DeviceUse | None]]]
    # GPUs that were seen, but that none of these processes uses.
    unused: list[int]
    simulated: bool = False

    def strays(self, gpu: Gpu | None = None) -> list[DeviceUse]:
        uses = (use for _, cells in self.rows for use in cells if use and not use.own)
        return [use for use in uses if gpu is None or use.index == gpu.index]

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
        return f"{count(len(strays), 'stray context')} on {numbered('GPU', (use.index for use in strays))}"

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
        return text + (f" None of these processes uses {numbered('GPU', self.unused)}." if self.unused else "")


def grid_of(run: Run) -> Grid | None:
    """None when no context was seen at all."""
    used = sorted({use.index for process in run.processes for use in process.devices})
    if not used:
        return None
    known = {gpu.index: gpu for gpu in run.gpus}
    holders = [process for process in run.processes if process.devices or process.role == "rank"]
    rows = []
    for process in sorted(holders, key=lambda p: (p.rank is None, p.rank or 0, p.role != "rank", p.pid)):
        uses = {use.index: use for use in process.devices}
        rows.append((process, [uses.get(index) for index in used]))
    gpus = [known.get(index, Gpu(index=index)) for index in used]
    return Grid(gpus, rows, sorted(known.keys() - used), simulated=run.backend == "virtual")


def simulated_content(use: DeviceUse) -> str:
    return size(use.peak_allocated_bytes) if use.peak_allocated_bytes else "bare context"


def why_no_grid(run: Run) -> str:
    if run.backend == "cpu":
        return "Not measured: the job ran on the CPU, so this run cannot show a stray context."
    return "No process was seen to hold GPU memory."
