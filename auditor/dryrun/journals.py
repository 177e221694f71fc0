"""Follows the files that the probe writes, one for each process."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from auditor.model.gpu_recording import RankIdentity
from auditor.model.probe_events import GPU_KIND_PREFIX, Event, PackageLoaded, RankKnown, Spawning, Started, StepEnded
from auditor.probe.file_names import printable

E = TypeVar("E", bound=Event)


@dataclass
class Journal:
    pid: int
    events: list[Event] = field(default_factory=list)
    gpu_records: list[dict[str, Any]] = field(default_factory=list)
    steps: int = 0
    claim: RankKnown | None = None
    read_bytes: int = 0
    # A sharded job writes thousands of collectives, and the rare kinds are looked up at each poll.
    _by_kind: dict[type, list[Any]] = field(default_factory=dict)

    def add(self, event: Event) -> None:
        self.events.append(event)
        self._by_kind.setdefault(type(event), []).append(event)
        if isinstance(event, StepEnded):
            self.steps = event.step
        elif isinstance(event, RankKnown):
            self.claim = event

    def all(self, kind: type[E]) -> list[E]:
        return list(self._by_kind.get(kind, ()))

    def last(self, kind: type[E]) -> E | None:
        return next(reversed(self._by_kind.get(kind, [])), None)

    @property
    def loaded_torch(self) -> bool:
        return any(package.name == "torch" for package in self.all(PackageLoaded))


class Journals:
    def __init__(self, folder: Path, *, one_rank: bool = False) -> None:
        """With `one_rank`, the other ranks of its group are never started."""
        self._folder = folder
        self._one_rank = one_rank
        self.by_pid: dict[int, Journal] = {}
        # Lines that were cut short or not understood.
        self.damaged = 0

    def __iter__(self) -> Iterator[Journal]:
        return iter(self.by_pid.values())

    def all(self, kind: type[E]) -> list[E]:
        """From every process, oldest first."""
        return sorted((event for journal in self for event in journal.all(kind)), key=lambda event: event.time)

    def refresh(self) -> None:
        for path in self._folder.glob("*.jsonl"):
            journal = self.by_pid.setdefault(int(path.stem), Journal(int(path.stem)))
            if path.stat().st_size > journal.read_bytes:
                with path.open("rb") as file:
                    file.seek(journal.read_bytes)
                    *lines, _unfinished = file.read().split(b"\n")
                for line in lines:
                    journal.read_bytes += len(line) + 1
                    self._take(journal, line)

    def _take(self, journal: Journal, line: bytes) -> None:
        try:
            record = json.loads(line)
            if b"\\udc" in line:
                record = json.loads(printable(json.dumps(record, ensure_ascii=False)))
            if record["kind"].startswith(GPU_KIND_PREFIX):
                journal.gpu_records.append(record)
                return
            event = msgspec.convert(record, Event)
        except (ValueError, KeyError, TypeError, msgspec.ValidationError):
            self.damaged += 1
            return
        journal.add(event)

    def ranks(self) -> dict[int, RankIdentity]:
        """By PID. Where two processes took one number in turn, the one that trained is the rank."""
        ranks: dict[int, RankIdentity] = {}
        taken: set[int] = set()
        for journal in sorted(self, key=lambda each: (-each.steps, each.claim is None, -_claimed_at(each), each.pid)):
            if journal.claim and journal.claim.rank not in taken:
                ranks[journal.pid] = RankIdentity(journal.claim.rank, journal.claim.local_rank)
            elif journal.steps:
                ranks[journal.pid] = RankIdentity(min(set(range(len(taken) + 1)) - taken))
            else:
                continue
            taken.add(ranks[journal.pid].rank)
        return ranks

    def expected_ranks(self) -> int:
        sizes = [journal.claim.world_size or 1 for journal in self if journal.claim]
        return 1 if self._one_rank else max([1, *sizes, *(spawn.ranks for spawn in self.all(Spawning)[-1:])])

    def parent_of(self, pid: int) -> int | None:
        starts = self.by_pid[pid].all(Started) if pid in self.by_pid else []
        return starts[0].parent if starts else None


def _claimed_at(journal: Journal) -> float:
    return journal.claim.time if journal.claim else 0
