"""The machine that the stand-in NVML library reports, and helpers that the NVML tests share."""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pynvml

MIB = 1 << 20
NOT_AVAILABLE = 2**64 - 1
# Above Linux's largest PID, so never a live process.
HOST_PID = 5_000_000
INCIDENT_TABLE = Path(__file__).parents[2] / "fixtures/incidents/5-loader-thread/nvidia-smi.txt"
INCIDENT_ROWS = [
    (5, 31955, 6543),
    (5, 31956, 799),
    (5, 31957, 799),
    (5, 31958, 799),
    (6, 31956, 6547),
    (7, 31957, 6547),
    (8, 31958, 6527),
]


def uuid_of(number):
    return f"GPU-{number:02x}c0ffee-1111-2222-3333-444444444444"


@dataclass
class Card:
    uuid: str
    bus: int
    name: str = "Tesla V100-SXM2-32GB"
    mode: int = 0
    mig: bool = False
    parent: int = -1
    # Memory of processes that the driver does not list.
    hidden_mib: int = 0
    # (list, PID, MiB or None)
    processes: list = field(default_factory=list)


class Machine:
    def __init__(self, path, library):
        self._path = path
        self.environment = {"STAND_IN_MACHINE": str(path), "LD_LIBRARY_PATH": str(library.parent)}
        self.cards = []
        self._extra = []
        self.save()

    def with_cards(self, count):
        self.cards = [Card(uuid_of(number), bus=number + 1) for number in range(count)]
        self.save()
        return self

    def hold(self, *rows, kind="Compute"):
        """Each row is (GPU, PID, MiB)."""
        for gpu, pid, mib in rows:
            self.cards[gpu].processes.append((kind, pid, mib))
        self.save()

    def release(self):
        for card in self.cards:
            card.processes.clear()
        self.save()

    def fail(self, query, error, gpu=-1):
        self._extra.append(f"fail {gpu} {query} {getattr(pynvml, f'NVML_ERROR_{error}')}")
        self.save()

    def keep_growing(self, calls):
        self._extra.append(f"growing {calls}")
        self.save()

    def save(self):
        lines = list(self._extra)
        for number, card in enumerate(self.cards):
            used = (card.hidden_mib + sum(mib or 0 for _, _, mib in card.processes)) * MIB
            lines.append(
                f"gpu {card.parent} {card.uuid} 00000000:{card.bus:02X}:00.0 {32768 * MIB} {used} "
                f"{card.mode} {card.mig:d} {card.name}"
            )
            for kind, pid, mib in card.processes:
                lines.append(f"process {number} {kind} {pid} {NOT_AVAILABLE if mib is None else mib * MIB}")
        draft = self._path.with_suffix(".draft")
        draft.write_text("\n".join(lines) + "\n")
        draft.replace(self._path)


def run_audit(*arguments, environment=None, **options):
    return subprocess.run(
        [sys.executable, "-m", "auditor", *map(str, arguments)],
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )


def strays_in(run):
    """(GPU, PID, MiB) for each stray context of a `Run`."""
    uses = [(process.pid, use) for process in run.processes for use in process.devices if not use.own]
    return sorted((use.index, pid, use.driver_bytes and use.driver_bytes // MIB) for pid, use in uses)
