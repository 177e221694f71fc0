"""A corpus held as Python objects, which each of a loader's workers comes to copy."""

from collections.abc import Iterator

from auditor.rule import (
    Evidence,
    Fault,
    Finding,
    Judgement,
    Link,
    Recording,
    Rule,
    Sighting,
    SourceLine,
    Timeline,
    format_bytes,
)
from auditor.rule.data import held_corpora

from .._wording import counted

# Below this, the copies of all of a rank's workers together are not worth a change.
HARMFUL_BYTES = 256 << 20


def check(timeline: Timeline) -> Iterator[Fault]:
    for corpus in {each.holder: each for each in reversed(list(held_corpora(timeline)))}.values():
        built, count = corpus.built, corpus.built.workers.usual
        yield Fault(
            at=corpus.read_at,
            harm="real",
            doubts=corpus.doubts,
            message=_message(corpus.holder),
            cost=f"Host memory grows during an epoch, up to {f'{count} more copies' if count else 'a copy per worker'} "
            "of the records on each rank. That matters only if they are many.",
            subject=corpus.holder,
            chain=timeline.chain(
                Link(built, "reads the records", at=corpus.read_at, first=True),
                Link(built, "gives the data set to its workers", at=built.argument("num_workers")),
            ),
            conditions=timeline.conditions(corpus.when, built),
        )


def _message(holder: str) -> str:
    return f"`{holder}` holds every record as Python objects, and each worker comes to own a copy"


class HeldRecords(Sighting, frozen=True):
    """A list or dict of a data set, as its loader's workers started."""

    # `Class.attribute`
    holder: str
    records: int
    # Of the Python objects alone, without the buffers of arrays, estimated from a sample of the records.
    bytes: int
    workers: int
    # The lines of its class that assign it.
    set_at: tuple[SourceLine, ...]

    @property
    def copies(self) -> int:
        return self.bytes * self.workers

    @property
    def evidence(self) -> Evidence:
        text = (
            f"`{self.holder}` has {self.records:,} records, about {format_bytes(self.bytes)} of Python objects. "
            f"{counted(self.workers, 'worker')} can copy up to {format_bytes(self.copies)}."
        )
        return Evidence(text, rank=self.rank)


def _largest(recording: Recording) -> dict[str, HeldRecords]:
    return {each.holder: each for each in sorted(recording.sightings(HeldRecords), key=lambda each: each.copies)}


def confirm(finding: Finding, recording: Recording) -> Judgement:
    held = _largest(recording).get(finding.subject or "")
    if held is None:
        return Judgement.not_exercised(f"No loader with workers read a list or dict in `{finding.subject}`.")
    return Judgement("confirmed" if held.copies >= HARMFUL_BYTES else "not-reproduced", [held.evidence])


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    # The scan's finding is where the records are read, which may be far from the data set.
    known = {finding.subject for finding in findings if finding.rule == RULE.id}
    for held in _largest(recording).values():
        if held.copies >= HARMFUL_BYTES and held.holder not in known:
            yield Fault(
                at=recording.innermost(held.set_at[:1] or held.stack),
                harm="slight",
                message=_message(held.holder),
                cost=f"Host memory grows during an epoch, by up to {format_bytes(held.copies)} on each rank.",
                subject=held.holder,
                chain=recording.link(held.stack, "starts the workers"),
                evidence=[held.evidence],
            )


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
        A few steps touch too few records to show the growth, so a dry run sizes a sample of them. It confirms the note,
        or gives it by itself, when the workers of one rank can copy 256 MiB or more.
    """,
    sources=("https://github.com/tier4/autoware-ml/pull/78",),
    advisory=True,
    check=check,
    confirm=confirm,
    observe=observe,
    rests_on=("data",),
)
