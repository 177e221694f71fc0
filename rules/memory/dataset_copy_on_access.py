"""A corpus held as Python objects, which each of a loader's workers comes to copy."""

from collections.abc import Iterator

from auditor.rule import Evidence, Fault, Finding, Judgement, Link, Recording, Rule, Sighting, Timeline, format_bytes
from auditor.rule.data import held_corpora

# Below this, the copies of all of a rank's workers together are not worth a change.
HARMFUL_BYTES = 256 << 20


def check(timeline: Timeline) -> Iterator[Fault]:
    for corpus in {each.holder: each for each in reversed(list(held_corpora(timeline)))}.values():
        built, count = corpus.built, corpus.built.workers.usual
        yield Fault(
            at=corpus.read_at,
            harm="real",
            doubts=corpus.doubts,
            message=f"`{corpus.holder}` holds every record as Python objects, and each worker comes to own a copy",
            cost=f"Host memory grows during an epoch, up to {f'{count} more copies' if count else 'a copy per worker'} "
            "of the records on each rank. That matters only if they are many.",
            subject=corpus.holder,
            chain=timeline.chain(
                Link(built, "reads the records", at=corpus.read_at, first=True),
                Link(built, "gives the data set to its workers", at=built.argument("num_workers")),
            ),
            conditions=timeline.conditions(corpus.when, built),
        )


class HeldRecords(Sighting, frozen=True):
    """A list or dict of a data set, as its loader's workers started."""

    # `Class.attribute`
    holder: str
    records: int
    # Of the Python objects alone, without the buffers of arrays, estimated from a sample of the records.
    bytes: int
    workers: int


def confirm(finding: Finding, recording: Recording) -> Judgement:
    seen = [each for each in recording.sightings(HeldRecords) if each.holder == finding.subject]
    if not seen:
        return Judgement.not_exercised(f"No loader with workers read a list or dict in `{finding.subject}`.")
    held = max(seen, key=lambda each: each.bytes * each.workers)
    copies = held.bytes * held.workers
    text = (
        f"`{held.holder}` has {held.records:,} records, about {format_bytes(held.bytes)} of Python objects. "
        f"{held.workers} workers can copy up to {format_bytes(copies)}."
    )
    return Judgement("confirmed" if copies >= HARMFUL_BYTES else "not-reproduced", [Evidence(text, rank=held.rank)])


RULE = Rule(
    id="dataset-copy-on-access",
    family="memory",
    summary="A data set's Python lists are copied into each of a loader's workers",
    explanation="""
        Forked workers share their parent's memory until they write to it. Reading a Python object writes its reference
        count, so page by page each worker of each rank gets its own copy of the records. It looks like a slow leak.

        The scan cannot see how large a file is, so this rule gives notes.
    """,
    silent="""
        Arrays, tensors, Arrow tables and memory maps; fewer than four workers; lists of the files that `__getitem__`
        opens; tables that are not indexed by sample.
    """,
    fix="Keep the records in flat arrays, an Arrow table, or one serialised buffer with an array of offsets.",
    bad="""
        class Corpus(torch.utils.data.Dataset):
            def __init__(self):
                self.lines = open("corpus.txt").readlines()

            def __getitem__(self, index):
                return self.lines[index]

        loader = torch.utils.data.DataLoader(Corpus(), num_workers=8)
    """,
    good="""
        class Corpus(torch.utils.data.Dataset):
            def __init__(self):
                self.lines = numpy.array(open("corpus.txt", "rb").readlines())

            def __getitem__(self, index):
                return self.lines[index].decode()

        loader = torch.utils.data.DataLoader(Corpus(), num_workers=8)
    """,
    confirmation="""
        A few steps touch too few records to show the growth, so a dry run sizes a sample of them. It confirms the note
        when the workers of one rank can copy 256 MiB or more.
    """,
    sources=("https://github.com/tier4/autoware-ml/pull/78",),
    advisory=True,
    check=check,
    confirm=confirm,
)
