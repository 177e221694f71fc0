"""A cache of samples that each of a loader's workers fills for itself."""

from collections.abc import Iterator
from dataclasses import dataclass

from auditor.rule import Evidence, Fault, Finding, Invariant, Recording, Rule, Tested, doubt, format_bytes

from .._loaders import Kept, WorkerBatch, by_process
from .._wording import counted

# Below this, the copies of all of a rank's workers together are not worth a change.
_HARMFUL_BYTES = 64 << 20
# A stream's length is not known, so there a sample must be more than a name or a number.
_HARMFUL_SAMPLE_BYTES = 1 << 10
# A table of a few templates or open shards soon stops gaining an entry for each sample.
_LEAST_SHARE = 0.75


@dataclass(frozen=True)
class _Cache:
    """What one container gained in each of one worker's first batches."""

    batches: list[WorkerBatch]
    gains: list[Kept]

    @property
    def worker(self) -> WorkerBatch:
        return self.batches[0]

    @property
    def entries(self) -> int:
        return sum(each.entries for each in self.gains)

    @property
    def sample_bytes(self) -> int:
        asked = sum(each.asked for each in self.batches)
        return sum(each.bytes for each in self.gains) // min(self.entries, asked)

    @property
    def grows_with_the_data(self) -> bool:
        looked_at = sum(each.checked or each.asked for each in self.batches)
        if len(self.gains) < 2 or self.entries < _LEAST_SHARE * looked_at:
            return False
        gain, samples = self.gains[0], self.worker.samples
        return not gain.bounded and (gain.limit is None or (samples is not None and gain.limit >= samples))

    @property
    def is_harmful(self) -> bool:
        worker = self.worker
        # Such a worker gets the same share in every epoch, so all of them together hold one copy.
        if not self.grows_with_the_data or (worker.persistent and all(each.in_order for each in self.batches)):
            return False
        if worker.samples is None:
            return self.sample_bytes >= _HARMFUL_SAMPLE_BYTES
        return self.sample_bytes * worker.samples * worker.workers >= _HARMFUL_BYTES


def _caches(recording: Recording) -> Iterator[_Cache]:
    for batches in by_process(recording.sightings(WorkerBatch)):
        gains = [gain for batch in batches for gain in batch.kept]
        for holder in dict.fromkeys(gain.holder for gain in gains):
            yield _Cache(batches, [gain for gain in gains if gain.holder == holder])


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    harmful = {cache.gains[0].holder: cache for cache in _caches(recording) if cache.is_harmful}
    for holder, cache in harmful.items():
        worker, filled_at = cache.worker, cache.gains[0].filled_at
        size = sum(each.bytes for each in cache.gains)
        text = (
            f"In the first two batches of one worker, `{holder}` gained {counted(cache.entries, 'item')} that keep "
            f"{format_bytes(size)}."
        )
        yield Fault(
            at=recording.innermost(filled_at[:1] or worker.stack),
            harm="real",
            # The code that fills it was not found, and may bound it.
            doubts=doubt("unfollowed", not filled_at),
            message=f"`{holder}` keeps each sample that is loaded, and each of {worker.workers} workers fills a copy "
            "of its own",
            cost=_cost(cache),
            subject=holder,
            witnesses=recording.places(filled_at),
            evidence=[Evidence(text, rank=worker.rank, bytes=size)],
        )


def _cost(cache: _Cache) -> str:
    worker = cache.worker
    if worker.samples is None:
        return f"Each worker's memory grows by {format_bytes(cache.sample_bytes)} for every sample of the stream."
    whole = cache.sample_bytes * worker.samples
    if worker.persistent:
        return (
            f"Over the epochs each worker comes to hold all {worker.samples:,} samples: at this rate up to "
            f"{format_bytes(whole)}, or {format_bytes(whole * worker.workers)} of host memory for each rank."
        )
    return (
        f"At this rate a rank's workers take up to {format_bytes(whole)} of host memory in an epoch. They end with the "
        "epoch, and the cache is lost with them."
    )


def test(recording: Recording) -> Tested:
    watched = [batches for batches in by_process(recording.sightings(WorkerBatch)) if len(batches) > 1]
    if not watched:
        return Tested.not_exercised("no loader had several workers that made two batches")
    return Tested.held(
        f"no large, unbounded container grew with the first batches of {counted(len(watched), 'worker')}"
    )


RULE = Rule(
    id="per-worker-cache",
    family="memory",
    summary="Each of a loader's workers fills its own copy of a cache",
    explanation="""
        A worker is a process with its own copy of the data set and of every global. What it stores there, neither the
        other workers nor the main process can see. Persistent workers each end up with all of the data. Others end with
        the epoch, so the cache takes memory and never serves a second one.
    """,
    silent="""
        Fewer than two workers; a cache that is filled before they start; shared memory, memory maps and open files; a
        cache that evicts or stops at a limit; a table that does not grow with each sample; persistent workers that read
        in order; copies that come to less than 64 MiB; the caches inside a library's objects.
    """,
    fix="""
        Drop the cache, or bound it. If the data fits in memory, load it once before the workers start, into one array
        or a tensor with `share_memory_()`.
    """,
    bad="""
        def __getitem__(self, index):
            if index not in self.images:
                self.images[index] = decode(self.paths[index])
            return self.images[index]
    """,
    good="""
        def __getitem__(self, index):
            return decode(self.paths[index])
    """,
    confirmation="""
        Only a run raises it. Around each worker's first two batches, a dry run weighs the lists, dicts, arrays and
        `lru_cache`s of the data set and of the project's modules.
    """,
    sources=("https://github.com/ultralytics/yolov3/issues/642",),
    observe=observe,
    invariant=Invariant(statement="Loader workers do not each grow a copy of the data", test=test),
    rests_on=("data",),
)
