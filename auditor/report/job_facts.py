"""What every format says about a job that the scan found."""

from collections.abc import Sequence

from auditor.model.finding import Related
from auditor.model.job import Effect, GaveUp, Job, NotFollowed
from auditor.report.wording import count, listing

_PROCESSES = {
    "firm": "multi-process",
    "weak": "multi-process only if it is launched so; device findings have medium confidence at most",
    "none": "single process, so the rules about ranks and devices are silent",
}
_WHY: dict[GaveUp, str] = {
    "unresolved": "is not there to read",
    "lost": "could not be traced",
    "lost-receiver": "is called on an object of unknown class",
    "handed-over": "is given a function of the project's",
    "too-many": "has too many options",
    "recursion": "is nested too deeply",
    "costly": "was too costly to follow again",
    "budget": "was cut short",
    "decorator": "is a library's decorator",
    "hook": "may be called by a framework",
    "uncalled": "is never called",
}
_MAY: dict[Effect, str] = {
    "selects-device": "select the device",
    "collective": "wait for other ranks",
    "reads-rank": "read the rank",
    "splits-data": "split the data",
    "sets-epoch": "set a sampler's epoch",
    "backward": "back-propagate",
    "empties": "empty a container",
    "releases": "reset a metric or remove a hook",
    "checkpoints": "checkpoint activations",
}
MOST_SHOWN = 8


def kind_of(job: Job) -> str:
    return "training job" if job.trains else "entry point; no backward pass or optimizer step was reached"


def facts_of(job: Job) -> list[tuple[str, list[str]]]:
    """Labels, each with its lines of prose. A label with nothing to say is left out."""
    launch: str = "plain Python" if job.launcher == "plain" else job.launcher
    if job.devices is not None:
        launch += f"; the script or its command asks for {job.devices} device{'' if job.devices == 1 else 's'}"
    unselected = ["no selection was seen"] if job.uses_cuda and job.multi_process != "none" else []
    facts: list[tuple[str, list[str]]] = [
        ("frameworks", [", ".join(job.frameworks)] if job.frameworks else []),
        ("commands", [", ".join(f"`{name}`" for name in job.commands)] if job.commands else []),
        ("module", [f"`{job.module}`"] if job.module else []),
        ("launcher", [launch]),
        ("processes", [_PROCESSES[job.multi_process]]),
        ("because", _placed(job.evidence)),
        ("CUDA", ["used where it is available" if job.uses_cuda else "no use was seen"]),
        ("device", _placed(job.selections) or unselected),
        ("assumed", job.assumptions),
        ("left free", [", ".join(f"`{name.strip('`')}`" for name in job.inputs)] if job.inputs else []),
        ("not followed", [*_unfollowed(job), *_unresolved(job), *_harmless(job)]),
        ("cut short", job.limits),
    ]
    return [(label, lines) for label, lines in facts if lines]


def _unfollowed(job: Job) -> list[str]:
    shown = job.unfollowed[:MOST_SHOWN]
    lines = [f"{place} {_explained(one)}" for place, one in zip(_placed(shown), shown, strict=True)]
    if more := len(job.unfollowed) - len(shown) + job.unfollowed_unlisted:
        lines.append(f"{more:,} more like these")
    return lines


def _unresolved(job: Job) -> list[str]:
    heading = "code that is not there to read, which may select the device or wait for other ranks:"
    return [heading, *_placed(job.unresolved)] if job.unresolved else []


def _harmless(job: Job) -> list[str]:
    places = job.unfollowed_harmless
    return [f"{count(places, 'place')} with no effect on devices, ranks or training"] if places else []


def _explained(one: NotFollowed) -> str:
    return f"{_WHY[one.why]}; it may {listing(_MAY[effect] for effect in one.may)}"


def _placed(links: Sequence[Related]) -> list[str]:
    return [f"{link.path}:{link.line}: {link.message}" if link.path else link.message for link in links]
