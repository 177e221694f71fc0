"""Describes a job for `audit jobs` and for the dry run."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import get_args

from msgspec.structs import asdict

from auditor.analysis.domain.launch_values import TestedInputs
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import JobState
from auditor.analysis.queries.unfollowed import effects_of
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.device import CudaUsed, DeviceSelected
from auditor.analysis.timeline.events.language import Unfollowed
from auditor.analysis.timeline.events.ranks import MultiProcess
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Related
from auditor.model.job import Effect, Job, Launch, Launcher, NotFollowed

MOST_LISTED = 20
# Almost any code rebinds an attribute, and reading the rank is harmless by itself.
_LISTED: list[Effect] = [effect for effect in get_args(Effect) if effect not in ("empties", "reads-rank")]


def summarise(m: Machine, timeline: Timeline, launches: Sequence[Launch]) -> Job:
    evidence = timeline.of(MultiProcess)
    firm = [event for event in evidence if event.firm]
    is_single = m.state(JobState).asks_for_one_device and not evidence
    selections = [event for event in timeline.of(DeviceSelected) if not event.temporary]
    unfollowed = [] if m.library else _unfollowed(timeline)
    with_effects = [one for one in unfollowed if one.may]
    unresolved = _first_of_each(
        (one for one in timeline.of(Unfollowed) if one.why == "unresolved"), lambda one: one.name
    )
    return Job(
        path=m.main.shown,
        trains=timeline.trains,
        frameworks=sorted(m.state(JobState).frameworks),
        launcher=m.state(JobState).own_launcher or _launcher(evidence, launches),
        spawning_flags=_spawning_flags(m, evidence),
        multi_process="firm" if firm else "weak" if evidence else "none",
        evidence=_listed((event, event.reason) for event in firm or evidence),
        uses_cuda=bool(selections) or any(use.effect == "context" for use in timeline.of(CudaUsed)),
        devices=next((event.devices for event in reversed(evidence) if event.devices), 1 if is_single else None),
        selections=_listed((event, f"selected by {event.by}") for event in selections),
        assumptions=[
            timeline.version_clause(name).removeprefix("with ") for name in sorted(m.state(JobState).frameworks)
        ],
        inputs=list(dict.fromkeys(one.input.label for one in m.state(TestedInputs).values if one.input)),
        unresolved=_listed((event, f"`{event.name}`") for event in unresolved),
        unfollowed=with_effects[:MOST_LISTED],
        unfollowed_unlisted=len(with_effects[MOST_LISTED:]),
        unfollowed_harmless=len(unfollowed) - len(with_effects),
        limits=list(m.limits),
    )


def _unfollowed(timeline: Timeline) -> list[NotFollowed]:
    """A function that nothing would call is no part of the job."""
    events = (one for one in timeline.of(Unfollowed) if one.why not in ("unresolved", "uncalled"))
    return [
        NotFollowed(**asdict(Related.at(one.at, f"`{one.name}`")), why=one.why, may=effects_of(timeline, one, _LISTED))
        for one in _first_of_each(events, lambda one: (one.why, one.name, id(one.moment.site.node)))
    ]


def _first_of_each(events: Iterable[Unfollowed], key: Callable[[Unfollowed], Hashable]) -> Iterable[Unfollowed]:
    first: dict[Hashable, Unfollowed] = {}
    for one in events:
        first.setdefault(key(one), one)
    return first.values()


def _launcher(evidence: list[MultiProcess], launches: Sequence[Launch]) -> Launcher:
    """A script that spawns only when a flag says so needs a launcher when it is run without that flag."""
    if any(event.launcher == "spawn" and not event.guard.departures() for event in evidence):
        return "spawn"
    if launches:
        return launches[0].launcher
    preferred: tuple[Launcher, ...] = ("accelerate", "deepspeed", "torchrun")
    outside = {event.launcher for event in evidence if event.context.nearest("process") is None}
    return next((launcher for launcher in preferred if launcher in outside), "spawn" if evidence else "plain")


def _spawning_flags(m: Machine, evidence: list[MultiProcess]) -> list[str]:
    ways = [event.guard.departures() for event in evidence if event.launcher == "spawn"]
    atoms = {atom for atom, _ in min(ways, key=len, default=[])}
    tested = (one for one in m.state(TestedInputs).values if any(test.atom in atoms for test in one.tests.values()))
    return list(dict.fromkeys(one.input.label for one in tested if one.input))


def _listed(described: Iterable[tuple[Event, str]]) -> list[Related]:
    return list(dict.fromkeys(Related.at(event.at, message) for event, message in described))[:MOST_LISTED]
