"""What a rule may ask about loaders, their workers, child processes and a Trainer's evaluation."""

from auditor.analysis.corpora import HeldCorpus, held_corpora
from auditor.analysis.data_events import LoaderBuilt, LoaderRead, ProcessesStarted
from auditor.analysis.logits import LogitsKept
from auditor.analysis.shuffling import RepeatedOrder
from auditor.analysis.spawning import UnguardedStart, guard_edit, unguarded_start
from auditor.analysis.splitting import RepeatedByWorkers, Unsplit, streams_repeated_by_workers, unsplit_loaders
from auditor.analysis.workers import CudaInWorker, cuda_in_workers

__all__ = [
    "CudaInWorker",
    "HeldCorpus",
    "LoaderBuilt",
    "LoaderRead",
    "LogitsKept",
    "ProcessesStarted",
    "RepeatedByWorkers",
    "RepeatedOrder",
    "UnguardedStart",
    "Unsplit",
    "cuda_in_workers",
    "guard_edit",
    "held_corpora",
    "streams_repeated_by_workers",
    "unguarded_start",
    "unsplit_loaders",
]
