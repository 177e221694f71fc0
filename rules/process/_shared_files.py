"""Finds in a run the files that several ranks write at once, and says what that risks."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from auditor.rule import Recording
from auditor.rule.data import NODE_LOCAL

from ._files import FileUsed, files_used, on_several_ranks

# The library calls that write where they are told to. Others keep caches and logs, and see to their own safety.
_WRITES_ON_REQUEST = re.compile(r"save|dump|write|im(save|write)|to_|export|copy|open|make_archive")
# All ranks must call their saves, in which they agree on who writes what.
_COORDINATED = ("deepspeed", "lightning", "pytorch_lightning", "lightning_fabric", "accelerate")


class SharedFile(NamedTuple):
    # One for each rank.
    writes: list[FileUsed]
    hazard: str

    @property
    def is_slight(self) -> bool:
        return self.hazard in ("log", "early")


def shared_files(recording: Recording) -> Iterator[SharedFile]:
    uses = [used for used in files_used(recording) if used.role == "rank"]
    locks = {used.path for used in uses if used.use == "lock"}
    writes = [used for used in uses if _is_the_jobs_own(used) and not used.locked and used.path not in locks]
    # Ranks that take turns have a collective between their writes.
    for group in on_several_ranks(writes, lambda used: (used.path, used.stack[-1], used.step, used.collectives)):
        if (hazard := _hazard(recording, group, uses)) and not _is_each_nodes_own(recording, group):
            yield SharedFile(group, hazard)


def is_on_local_disks(recording: Recording, writes: list[FileUsed]) -> bool:
    """Nodes that are played share the folders that real ones each have their own of."""
    return recording.on_different_nodes(used.rank for used in writes) and bool(NODE_LOCAL.search(writes[0].path))


def _is_each_nodes_own(recording: Recording, writes: list[FileUsed]) -> bool:
    """Before the first step, one rank on each node prepares that node's data."""
    prepares = not writes[0].step and recording.on_different_nodes(used.rank for used in writes)
    return prepares or is_on_local_disks(recording, writes)


def _is_the_jobs_own(used: FileUsed) -> bool:
    if not used.stack or not (used.overwrites or used.use == "append"):
        return False
    function = used.library.function.rpartition(".")[2] if used.library else "open"
    return used.package not in _COORDINATED and bool(_WRITES_ON_REQUEST.match(function))


def _hazard(recording: Recording, writes: list[FileUsed], uses: list[FileUsed]) -> str | None:
    first = writes[0]
    trains = any(rank.snapshots for rank in recording.by_rank.values())
    if first.use == "append":
        return "log" if first.step else None
    if first.holds_tensors and first.step:
        return "checkpoint"
    if any(write.was_missing for write in writes):
        return None
    if any(_is_read_meanwhile(write, uses) for write in writes):
        return "read back"
    if first.package == "transformers":
        # A tokenizer or a config.
        return "early"
    return "results" if first.step or (first.batches and recording.completed and not trains) else "early"


def _is_read_meanwhile(write: FileUsed, uses: list[FileUsed]) -> bool:
    """With no collective in between, which would make the ranks wait for each other."""
    later = (used for used in uses[uses.index(write) :] if used.use in ("read", "move"))
    return any((used.pid, used.path, used.collectives) == (write.pid, write.path, write.collectives) for used in later)
