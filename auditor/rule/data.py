"""What a rule may ask about loaders, their workers, child processes, files and a Trainer's evaluation."""

from auditor.analysis.queries.memory.dataset_copies import held_corpora
from auditor.analysis.queries.process.shared_writes import SharedWrite, shared_writes
from auditor.analysis.queries.process.shuffling import RepeatedOrder
from auditor.analysis.queries.process.spawning import guard_edit, unguarded_start
from auditor.analysis.queries.process.splitting import (
    RepeatedByWorkers,
    Unsplit,
    streams_repeated_by_workers,
    unsplit_loaders,
)
from auditor.analysis.queries.process.workers import CudaInWorker, cuda_in_workers
from auditor.analysis.timeline.events.memory import LogitsKept
from auditor.frameworks.writers import NODE_LOCAL

__all__ = [
    "NODE_LOCAL",
    "CudaInWorker",
    "LogitsKept",
    "RepeatedByWorkers",
    "RepeatedOrder",
    "SharedWrite",
    "Unsplit",
    "cuda_in_workers",
    "guard_edit",
    "held_corpora",
    "shared_writes",
    "streams_repeated_by_workers",
    "unguarded_start",
    "unsplit_loaders",
]
