"""Training loaders that give every rank, or every worker, the same samples."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import ALWAYS, RANK_ZERO, Condition, any_of
from auditor.analysis.domain.values import External, Instance, instances_in, options
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.process.averaging import gradient_averaging
from auditor.analysis.queries.process.samples import Kind, Samples
from auditor.analysis.queries.process.seeding import seeding
from auditor.analysis.queries.process.training_loaders import is_in_the_pass, makes_an_iterator, training_reads
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.data import DataParallel, LoaderRead
from auditor.analysis.timeline.events.models import Backward, Wrapped
from auditor.analysis.timeline.events.ranks import LeftEarly
from auditor.analysis.timeline.timeline import Scenario, Timeline
from auditor.model.finding import Doubt, Harm
from auditor.sources.python import ir


class Unsplit(Struct, frozen=True):
    read: LoaderRead
    kind: Kind
    when: Condition
    # None if the wrapper is the only evidence of several ranks.
    scenario: Scenario | None
    # None if the framework that reads the loader does the wrapping.
    wrapped: DataParallel | None
    is_left_out_of_prepare: bool
    # The ranks read the samples in the same order, too.
    identical: bool
    harm: Harm
    doubts: set[Doubt]


class RepeatedByWorkers(Struct, frozen=True):
    read: LoaderRead
    dataset: Instance
    when: Condition
    doubts: set[Doubt]


def unsplit_loaders(timeline: Timeline) -> Iterator[Unsplit]:
    if not any(gradient_averaging(timeline)) and not any(read.reader for read in timeline.of(LoaderRead)):
        return
    reads = list(training_reads(timeline))
    by_sampler = [read for read in reads if Samples(timeline, read).are_split_by_sampler]
    split = [read for read in reads if read.split_indexed or read in by_sampler]
    for read in reads:
        # A job that has a sampler for some settings has thought of it, and the scan may misread which those are.
        if any(other.at == read.at for other in by_sampler) or _only_fills_a_cache(timeline, read, split):
            continue
        if unsplit := _unsplit(timeline, read):
            yield unsplit


def streams_repeated_by_workers(timeline: Timeline) -> Iterator[RepeatedByWorkers]:
    """Each worker runs an iterable data set's `__iter__` in full, unless that asks which worker it is."""
    for read in training_reads(timeline):
        built, samples = read.built, Samples(timeline, read)
        if built.workers.guessed or (built.workers.usual or 0) < 2:
            continue
        for when, dataset in options(built.dataset):
            guard = when & read.guard & built.workers.several
            if not (guard and isinstance(dataset, Instance) and samples.is_own_stream(dataset)):
                continue
            if not (samples.take_random_numbers or samples.pass_on_a_hub_stream or _asks_which_worker(timeline)):
                doubts = reach(timeline, read, guard) | _doubts_about_samples(timeline, read, samples)
                yield RepeatedByWorkers(read, dataset, guard, doubts)


def _asks_which_worker(timeline: Timeline) -> bool:
    callees = (call.callee for call in timeline.calls)
    return any(isinstance(callee, External) and callee.name.endswith(".get_worker_info") for callee in callees)


def _only_fills_a_cache(timeline: Timeline, read: LoaderRead, split: list[LoaderRead]) -> bool:
    """Its loop ends before training starts, and training then reads a loader that is split."""
    later = (one for one in split if read.precedes(one) and one.at != read.at and not is_in_the_pass(one.context, read))
    again = None if read.reader or makes_an_iterator(timeline, read) else next(later, None)
    return again is not None and not any(read.precedes(step) and step.precedes(again) for step in timeline.of(Backward))


def _unsplit(timeline: Timeline, read: LoaderRead) -> Unsplit | None:
    wrappers = [each for each in gradient_averaging(timeline) if each.guard & read.guard]
    wrapped = next((each for each in wrappers if timeline.share_a_process(read, each)), None)
    samples = Samples(timeline, read)
    if samples.kind is None or not (wrapped or read.reader):
        return None
    when = read.guard & ~(read.split_streams if samples.kind == "stream" else read.split_indexed)
    when &= ALWAYS if read.reader else any_of(each.guard for each in wrappers)
    scenario = timeline.on_several_ranks(read, when & ~RANK_ZERO)
    if scenario and not scenario.hypothetical:
        doubts = reach(timeline, read, scenario)
    elif wrapped and wrapped.implies_ranks and when & ~RANK_ZERO:
        doubts = reach(timeline, read, when) | {"ranks-implied"}
    else:
        return None
    if "one-process" in doubts or samples.are_split_by_hand or samples.are_made_of_batches:
        return None
    seeded = seeding(timeline, read, when)
    if seeded != "equal" and samples.are_drawn_at_random:
        return None
    if seeded == "by rank" and samples.kind == "stream" and samples.are_shuffled_as_a_stream:
        return None
    identical = seeded == "equal" or samples.are_in_order
    # Ranks that shuffle apart sample independently, which costs nothing unless the job counts epochs.
    harm: Harm = "real" if identical or _counts_epochs(timeline, read) else "slight"
    doubts |= _doubts_about_samples(timeline, read, samples)
    doubts |= doubt("may-be-meant", seeded == "by rank" and not identical)
    prepares = any(wrapped and one.kind == "prepared" and one.at == wrapped.at for one in timeline.of(Wrapped))
    return Unsplit(read, samples.kind, when, scenario, wrapped, prepares, identical, harm, doubts)


def _doubts_about_samples(timeline: Timeline, read: LoaderRead, samples: Samples) -> set[Doubt]:
    unfollowed = any(
        unfollowed_that_may(timeline, "splits-data", read.guard, before=read, on=dataset)
        for dataset in instances_in(read.built.dataset)
    )
    return (
        doubt("unfollowed", unfollowed)
        | doubt("unknown-value", samples.have_a_lost_part)
        | doubt("needs-a-run", read.built.ignores_index or samples.are_drawn_as_they_are_read)
        | doubt("guessed", not (read.reader or timeline.trains))
    )


def _counts_epochs(timeline: Timeline, read: LoaderRead) -> bool:
    """Whether each pass is seen to run to its end, in a loop that is not endless."""
    steps = [step for step in timeline.of(Backward) if is_in_the_pass(step.context, read)]
    loops = {loop for step in steps for loop in step.context.enclosing("loop")}
    is_capped = any(left.context.nearest("loop") in loops for left in timeline.of(LeftEarly))
    return bool(loops) and not is_capped and not any(isinstance(loop.site.node, ir.While) for loop in loops)
