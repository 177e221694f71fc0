"""Decisions that ranks may take differently, where the ranks that go one way wait for those that go the other."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.conditions import Condition
from auditor.analysis.domain.graphs import ancestors
from auditor.analysis.domain.rank_conditions import on_first, on_others
from auditor.analysis.domain.rank_variation import Origin, origin_of
from auditor.analysis.domain.values import Unknown
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.process.averaging import gradient_averaging
from auditor.analysis.queries.process.lockstep import may_let_the_others_stay, side_of, syncs
from auditor.analysis.queries.process.samples import Samples
from auditor.analysis.queries.reach import reach
from auditor.analysis.queries.unfollowed import unfollowed_that_may
from auditor.analysis.timeline.events.base import Context, Event
from auditor.analysis.timeline.events.data import LoaderRead
from auditor.analysis.timeline.events.language import Assigned
from auditor.analysis.timeline.events.models import Backward
from auditor.analysis.timeline.events.ranks import (
    SPLIT,
    Cause,
    CollectiveCalled,
    Decided,
    MayBeCollective,
    StopAsked,
    UnevenInputsAllowed,
)
from auditor.analysis.timeline.timeline import Scenario, Timeline, asked_once
from auditor.model.finding import Doubt

_BACKWARD = "The backward pass, which reduces the gradients,"
_OWN_DATA: tuple[Cause, ...] = ("non-finite", "record", "data", "emptiness")
_CAUGHT: tuple[Cause, ...] = ("memory", "error")
# Losses overflow, memory runs out and scores cross in ordinary runs. Other guards may never be needed.
_DOUBTS: dict[Cause, Doubt] = {
    "non-finite": "conditional",
    "record": "conditional",
    "memory": "conditional",
    "data": "needs-a-run",
    "emptiness": "needs-a-run",
    "error": "unknown-value",
}
_WRAPPING = ("lightning", "fabric", "accelerate", "deepspeed")


class Wait(Struct, frozen=True):
    """Where a rank waits for the rest."""

    event: Event
    when: Condition
    what: str
    operation: str


class Divergence(Struct, frozen=True):
    decision: Decided | StopAsked
    cause: Cause
    # What some ranks leave out.
    missed: Wait
    scenario: Scenario
    doubts: set[Doubt]

    @property
    def update(self) -> Assigned | None:
        """For the cause `state`, the assignment that only some ranks make."""
        return self.decision.update if isinstance(self.decision, Decided) else None

    @property
    def is_a_guarded_collective(self) -> bool:
        """One rank's state decides on one call, and not on the loop's control or a backward pass."""
        is_a_branch = isinstance(self.decision, Decided) and self.decision.jump is None
        return self.cause == "state" and is_a_branch and self.missed.operation != "backward"


def divergences(timeline: Timeline) -> list[Divergence]:
    return list(_divergences(timeline)) if timeline.when_several_ranks else []


@asked_once
def _divergences(timeline: Timeline) -> Iterator[Divergence]:
    search = _Search(timeline)
    by_place: dict[object, Divergence] = {}
    every = (*search.decisions(), *search.stop_flags())
    for found in sorted(every, key=lambda found: "needs-a-run" in found.doubts):
        decision = found.decision
        runs_alone = "one-process" in found.doubts and not found.scenario.hypothetical
        if runs_alone or (found.cause == "error" and "uncalled" in found.doubts):
            continue
        # Of nested tests around one jump or one call, the outermost is reported.
        place = decision.at if isinstance(decision, StopAsked) else decision.jump.at if decision.jump else found.missed
        by_place.setdefault(place, found)
    return iter(by_place.values())


class _Search:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        waits = [Wait(sync.event, sync.when, sync.event.what, sync.event.operation) for sync in syncs(timeline)]
        waits += [Wait(event, event.guard, _BACKWARD, "backward") for event in timeline.of(Backward)]
        self._waits = sorted(waits, key=lambda wait: wait.event.moment.order)
        self._own_data = {*ancestors(event.root for event in timeline.of(Backward)), *_split_batches(timeline)}

    def decisions(self) -> Iterator[Divergence]:
        for decided in self._timeline.of(Decided):
            if decided.cause == "rank" and decided.jump is None:
                continue
            if not self._may_differ(decided, decided.cause, decided.origin) or self._side(decided.guard) != "both":
                continue
            if decided.reads_a_message or self._was_broadcast(decided):
                continue
            missed = self._cut_short(decided) if decided.cause in _CAUGHT else self._missed(decided)
            if missed and (scenario := self._timeline.on_several_ranks(decided, self._when(decided, missed))):
                doubts = self._doubts(decided, decided.cause, missed, scenario) | self._doubts_about_test(decided)
                yield Divergence(decided, decided.cause, missed, scenario, doubts)

    def stop_flags(self) -> Iterator[Divergence]:
        asked = self._timeline.of(StopAsked)
        for stop in asked:
            cause = self._cause_of_stop(stop)
            shared_later = any(
                stop.precedes(other) and other.at != stop.at and self._shares(other, stop) for other in asked
            )
            backward = next((wait for wait in self._waits if wait.operation == "backward"), None)
            scenario = self._timeline.on_several_ranks(stop, stop.when)
            if cause and backward and scenario and not shared_later:
                yield Divergence(stop, cause, backward, scenario, self._doubts(stop, cause, backward, scenario))

    def _doubts(self, decision: Event, cause: Cause, missed: Wait, scenario: Scenario) -> set[Doubt]:
        # A backward pass waits for no one unless the model is wrapped, which these frameworks do by themselves.
        is_wrapped = scenario.evidence.launcher in _WRAPPING or any(gradient_averaging(self._timeline))
        return (
            reach(self._timeline, decision, scenario)
            | ({_DOUBTS[cause]} if cause in _DOUBTS else set())
            | doubt("unknown-value", missed.operation == "backward" and not is_wrapped)
        )

    def _doubts_about_test(self, decided: Decided) -> set[Doubt]:
        """Code that was not followed may make the matching call, or may have made the ranks agree on the value."""
        unfollowed = unfollowed_that_may(self._timeline, "collective", decided.guard)
        given = [(one, origin_of(value)) for one in unfollowed if one.precedes(decided) for value in one.arguments]
        may_agree = any(
            origin.data & decided.origin.data and one.context.nearest("loop") is decided.context.nearest("loop")
            for one, origin in given
        )
        may_match = any(map(decided.encloses, unfollowed)) and decided.cause not in _CAUGHT
        return doubt("guessed", decided.guessed) | doubt("unfollowed", may_agree or may_match)

    def _was_broadcast(self, decided: Decided) -> bool:
        """The sender keeps its own copy of what it broadcasts, so its update is still seen in the test."""
        update = decided.update
        return update is not None and any(
            wait.operation in ("broadcast", "objects") and self._side(wait.when) == "both"
            for wait in self._waits
            if update.precedes(wait.event) and wait.event.precedes(decided)
            if wait.event.context.nearest("loop") is decided.context.nearest("loop")
        )

    def _when(self, decided: Decided, missed: Wait) -> Condition:
        return decided.jump.when if decided.jump and decided.cause not in _CAUGHT else missed.when

    def _side(self, when: Condition) -> str:
        return side_of(when, self._timeline)

    def _may_differ(self, event: Event, cause: Cause | None, origin: Origin) -> bool:
        if cause in _OWN_DATA:
            # Ranks that each evaluate the whole validation set get the same figure.
            own = any(one in self._own_data or SPLIT in one.slots.values for one in origin.data)
            return own and not any(join.precedes(event) for join in self._timeline.of(UnevenInputsAllowed))
        return cause not in (None, "hint", "untraced")

    def _missed(self, decided: Decided) -> Wait | None:
        jump = decided.jump
        inside = [wait for wait in self._waits if decided.encloses(wait.event)]
        if jump is None:
            if not self._step_around(decided):
                return None
            return _unanswered(inside, decided.test) or _unanswered(inside, ~decided.test)
        if decided.cause == "rank" and self._side(jump.when) == "both":
            return None
        if decided.cause == "emptiness" and decided.ends:
            return None  # the end of the data, which ranks with equal shares reach together
        staying = decided.guard & ~jump.when
        if self._side(staying) != "both":
            return None  # some ranks always leave, so what follows is under a test of the rank
        waits = [wait for wait in self._waits if decided.cause != "rank" or _is_opposite(jump.when, wait.when)]
        if may_let_the_others_stay(decided, self._timeline):
            waits = [wait for wait in waits if not isinstance(wait.event, MayBeCollective)]
        if decided.ends:
            rest = [wait for wait in waits if wait.event.within(decided.ends)]
            return self._most_telling(
                [wait for wait in rest if wait.when & staying and self._side(wait.when) == "both"]
            )
        answered = {wait.operation for wait in inside if wait.when & jump.when}
        loop = self._step_around(decided)
        skipped = [
            wait
            for wait in waits
            if decided.precedes(wait.event) and loop and wait.event.within(loop) and wait.when & staying
            if not wait.when & jump.when and wait.operation not in answered
        ]
        return self._most_telling(skipped)

    def _step_around(self, decided: Decided) -> Context | None:
        """The loop; or in library code the whole function, which an unseen loop calls."""
        calls = decided.context.enclosing("call")
        is_a_step = calls and self._timeline.library and decided.cause in _OWN_DATA
        return next(iter(decided.context.enclosing("loop")), calls[-1] if is_a_step else None)

    def _cut_short(self, decided: Decided) -> Wait | None:
        """A caught error. Code that tells the other ranks about it is taken to do so in time."""
        inside = [wait for wait in self._waits if decided.encloses(wait.event)]
        loop = decided.context.nearest("loop")
        later = [
            wait for wait in self._waits if wait.event.moment.order >= decided.end and loop and wait.event.within(loop)
        ]
        if any(not wait.when.is_plausible for wait in inside):
            return None
        if decided.jump is None and any(_shares_a_value(wait.event) for wait in later):
            return None
        if decided.jump and decided.cause == "memory":
            inside += [wait for wait in later if not wait.when & decided.jump.when]
        around = set(decided.context.outwards())
        in_this_step = [
            wait
            for wait in inside
            if not any(each.over_batches and each not in around for each in wait.event.context.outwards())
        ]
        return next((wait for wait in in_this_step if wait.operation == "backward"), None)

    def _most_telling(self, waits: list[Wait]) -> Wait | None:
        return next((wait for wait in waits if wait.operation == "backward"), waits[0] if waits else None)

    def _cause_of_stop(self, stop: StopAsked) -> Cause | None:
        if self._side(stop.guard & stop.when) in ("first", "others"):
            return "rank"
        around = [(each.cause, each.origin) for each in self._timeline.of(Decided) if each.encloses(stop)]
        causes = [(stop.cause, stop.origin), *around]
        return next(
            (cause for cause, origin in causes if cause != "rank" and self._may_differ(stop, cause, origin)), None
        )

    def _shares(self, later: StopAsked, stop: StopAsked) -> bool:
        """`flag = broadcast(flag)`, in the same hook or another."""
        hook: Context | None = later.context.nearest("call")
        return self._cause_of_stop(later) is None and any(
            _shares_a_value(wait.event) and stop.precedes(wait.event) and hook and wait.event.within(hook)
            for wait in self._waits
        )


def _split_batches(timeline: Timeline) -> Iterator[Unknown]:
    for read in timeline.of(LoaderRead):
        if read.split_indexed or Samples(timeline, read).are_split_by_sampler:
            yield read.batch


def _is_opposite(leaving: Condition, waiting: Condition) -> bool:
    """Whether, under the same flags, the first rank can do one while the others do the other."""
    return bool(on_first(leaving) & on_others(waiting) or on_others(leaving) & on_first(waiting))


def _unanswered(inside: list[Wait], side: Condition) -> Wait | None:
    answered = {wait.operation for wait in inside if wait.when & ~side}
    return next((wait for wait in inside if wait.operation not in answered), None)


def _shares_a_value(event: Event) -> bool:
    return isinstance(event, CollectiveCalled) and event.operation != "barrier"
