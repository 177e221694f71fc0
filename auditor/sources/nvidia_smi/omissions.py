"""What is left out of saved `nvidia-smi` output, so that no process goes missing unremarked."""

from collections import Counter
from collections.abc import Sequence

from auditor.model.gpu_recording import GpuListing, GpuState

_MOST_QUOTED = 3


def last_of(readings: Sequence[list[GpuState]]) -> GpuListing:
    """An earlier one may be of another machine. Only a process on several GPUs can have hidden a stray there."""
    *earlier, last = readings
    present = {holder.pid for gpu in last for holder in gpu.holders}
    gone: set[int] = set()
    for reading in earlier:
        rows = Counter(holder.pid for gpu in reading for holder in gpu.holders if holder.computes)
        gone.update(pid for pid, count in rows.items() if count > 1 and pid not in present)
    if gone:
        pids = _some([str(pid) for pid in sorted(gone)])
        _mark(last, f"only an earlier reading, which was not judged, lists PID {pids} on several GPUs")
    return GpuListing(last, [f"The file holds {len(readings):,} readings. This is the last."] if earlier else [])


def mark_unread(gpus: Sequence[GpuState], rows: Sequence[str]) -> None:
    if rows := list(dict.fromkeys(rows)):
        quoted = _some([f"`{row}`" for row in rows])
        _mark(
            gpus, f"the row {quoted} was not understood" if len(rows) == 1 else f"the rows {quoted} were not understood"
        )


def _mark(gpus: Sequence[GpuState], reason: str) -> None:
    for gpu in gpus:
        gpu.unreadable = f"{gpu.unreadable}, and {reason}" if gpu.unreadable else reason


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_QUOTED:,} more" if len(items) > _MOST_QUOTED else ""
    return ", ".join(items[:_MOST_QUOTED]) + more
