"""Writes a rank's memory at the end of each step: live tensors by line, their holders, and PSS."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..state import Probe
from ..tracing.frames import as_source_line
from .garbage_collection import LiveStorages, bytes_by_line
from .holders import find_holders
from .storages import Origin, StorageLedger, track_storages


def install(probe: Probe) -> None:
    def start(torch: Any) -> None:
        ledger = track_storages(probe, torch)
        storages = LiveStorages(ledger)
        probe.after_step["measure memory"] = lambda: _snapshot(probe, torch, ledger, storages.after_step(probe.step))

    probe.imports.after("torch", start)


def _snapshot(probe: Probe, torch: Any, ledger: StorageLedger, live: list[tuple[Origin, int]]) -> None:
    sizes = bytes_by_line(live)
    counts = Counter(origin.at for origin, _ in live)
    holders: list[dict[str, Any]] = []
    searched_all = False
    with probe.journal.attempt("search for the holders of tensors"):
        holders, searched_all = find_holders(probe, torch, ledger)
    lines = [
        {"at": as_source_line(at), "bytes": size, "tensors": counts[at], "extends_itself": at in ledger.self_extending}
        for at, size in sizes.items()
    ]
    memory = {
        "step": probe.step,
        "tensor_bytes": sum(sizes.values()),
        "pss_bytes": _own_pss(),
        "lines": lines,
        "holders": holders,
        "searched_all": searched_all,
    }
    probe.journal.write("memory", snapshot=memory, project_files=sorted(probe.files.loaded_modules()))


def _own_pss() -> int | None:
    try:
        with open("/proc/self/smaps_rollup", encoding="ascii", errors="replace") as rollup:
            return next((int(line.split()[1]) * 1024 for line in rollup if line.startswith("Pss:")), None)
    except OSError:
        return None
