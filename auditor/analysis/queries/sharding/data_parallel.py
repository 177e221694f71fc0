"""Training that spreads each batch over several GPUs from one process."""

from collections.abc import Iterator

from msgspec import Struct

from auditor.analysis.domain.values import NONE, options, string_of
from auditor.analysis.queries.step_loops import training_passes
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.config import StrategyChosen, TrainerStarted
from auditor.analysis.timeline.events.device import MaskSet
from auditor.analysis.timeline.events.models import ModelLoaded, Wrapped
from auditor.analysis.timeline.timeline import Timeline
from auditor.model.finding import Location
from auditor.model.launch import Launch
from auditor.sources.launch.launchers import visible_gpus
from auditor.sources.launch.slurm import Request


class Exposure(Struct, frozen=True):
    """A place that shows one process this many GPUs."""

    gpus: int
    at: Location
    launch: Launch | None = None


def replicated_by_hand(timeline: Timeline) -> Iterator[Wrapped]:
    """Where the script has DDP too, `DataParallel` is a fallback that its user can already avoid."""
    wraps = timeline.of(Wrapped)
    if any(wrap.kind != "data-parallel" for wrap in wraps) or _sees_one_gpu(timeline):
        return
    for wrap in wraps:
        if wrap.guard.is_plausible and any(
            wrap in one.through or not wrap.wrapper for one in training_passes(timeline)
        ):
            yield wrap


def replicated_by_trainer(timeline: Timeline) -> Iterator[tuple[Event, Exposure]]:
    is_split = any(one != NONE for load in timeline.of(ModelLoaded) for _, one in options(load.device_map))
    if is_split or timeline.of(StrategyChosen):
        return
    plain = [launch for launch in timeline.launches if launch.launcher == "plain" and not launch.starts_ranks]
    # The script's own mask beats the command's.
    if timeline.of(MaskSet):
        exposures = _masks(timeline) if len(plain) == len(timeline.launches) else []
    else:
        exposures = [found for launch in plain if not launch.wrapped and (found := _exposure(launch))]
    for started in timeline.of(TrainerStarted)[:1]:
        yield from ((started, exposure) for exposure in exposures if exposure.gpus > 1)


def _sees_one_gpu(timeline: Timeline) -> bool:
    exposures: list[Exposure | None] = [*_masks(timeline)] or [_exposure(launch) for launch in timeline.launches]
    return bool(exposures) and all(exposure and exposure.gpus <= 1 for exposure in exposures)


def _masks(timeline: Timeline) -> list[Exposure]:
    masks = [(string_of(event.mask), event.at) for event in timeline.of(MaskSet)]
    return [Exposure(_count(text), at) for text, at in masks if text is not None]


def _exposure(launch: Launch) -> Exposure | None:
    is_masked = launch.variable("CUDA_VISIBLE_DEVICES") is not None
    granted = visible_gpus(launch) if is_masked else Request(dict(launch.batch or ())).gpus_per_node
    return Exposure(granted.count, granted.location, launch) if granted and granted.count else None


def _count(mask: str) -> int:
    return len([index for index in mask.split(",") if index.strip() not in ("", "-1")])
