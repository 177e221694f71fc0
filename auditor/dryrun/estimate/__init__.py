"""Runs a job as one rank with hollow tensors, and works out its memory from the trace of its allocations."""

from collections.abc import Callable

import msgspec

from auditor.dryrun.attempt import Attempt
from auditor.dryrun.estimate.peaks import last_rise, peak_of
from auditor.dryrun.estimate.planning import as_estimate, devices_of
from auditor.dryrun.estimate.replay import Replay, answer_for, replay_fullest_gpu
from auditor.dryrun.execution import execute_once
from auditor.dryrun.plan import Plan
from auditor.dryrun.supervisor import Progress
from auditor.dryrun.virtual.troubles import troubles_in
from auditor.frameworks.caching_allocator import AllocatorSettings
from auditor.model.estimate import Coverage, Estimate, Kind, Peak
from auditor.model.gpu_recording import CONTEXT_BYTES
from auditor.model.probe_events import MemoryTraced, RankKnown
from auditor.model.recording import Recording
from auditor.model.units import MIB, format_bytes

__all__ = ["as_estimate", "coverage_of", "devices_of", "run_estimate"]

_MODEL_STATE: tuple[Kind, ...] = ("parameters", "gathered", "gradients", "optimizer")


def run_estimate(plan: Plan, on_progress: Callable[[Progress], None] | None = None) -> tuple[Attempt, Estimate]:
    assert plan.card
    attempt = execute_once(plan, on_progress)
    run = attempt.run
    estimate = Estimate(
        devices=plan.ranks,
        gpu=plan.card.name,
        capacity_bytes=plan.card.total_bytes,
        context_bytes=CONTEXT_BYTES,
        fixes=plan.variant.fixes,
    )
    # A launcher's own process traces nothing.
    trace = max(attempt.journals.all(MemoryTraced), key=lambda each: len(each.changes), default=None)
    if run.outcome == "completed" and (obstacle := _obstacle(attempt, trace)):
        run.outcome, run.reason = "unsupported", obstacle
    if run.outcome != "completed" or trace is None:
        estimate.failure = run.reason
    else:
        replay = replay_fullest_gpu(trace, rounds=plan.variant.corrections)
        _fill_in(estimate, attempt, trace, replay, trains=plan.job.trains)
    run.devices = estimate.devices
    return attempt, estimate


def coverage_of(attempt: Attempt) -> Coverage | None:
    reports = (msgspec.convert(fields, Coverage) for fields in attempt.recording.seen.get("Coverage", ()))
    return max(reports, key=lambda report: len(report.passes), default=None)


def _obstacle(attempt: Attempt, trace: MemoryTraced | None) -> str | None:
    """Why a job that ran to its end still gives no figure."""
    if broken := troubles_in(attempt.journals).broken:
        return f"The estimate does not work with these versions of the job's libraries: {broken[0]}."
    if trace is None and attempt.run.steps:
        return "The job's allocations could not be read."
    return None if trace and trace.blocks else "The job put no tensor on a GPU, so there is nothing to estimate."


def _fill_in(estimate: Estimate, attempt: Attempt, trace: MemoryTraced, replay: Replay, *, trains: bool) -> None:
    run = attempt.run
    groups = [claim.world_size for claim in attempt.journals.all(RankKnown) if claim.world_size]
    estimate.devices = groups[-1] if groups else len({gpu for gpu, *_ in trace.blocks})
    estimate.answer, reserved = answer_for(replay, estimate.capacity_bytes)
    estimate.peak = peak_of(replay, reserved)
    estimate.doubts = [*trace.doubts, *_doubts(attempt, trace, trains=trains)]
    _allow_for_stand_ins(estimate, estimate.peak, attempt.recording)
    coverage = coverage_of(attempt)
    estimate.batch = coverage.batch if coverage else None
    for use in (use for process in run.processes for use in process.devices if use.index == replay.gpu):
        use.peak_allocated_bytes = use.peak_allocated_bytes and estimate.peak.allocated_bytes


def _allow_for_stand_ins(estimate: Estimate, peak: Peak, recording: Recording) -> None:
    if any(not each.true_shapes for each in recording.made_up("data", "tokenizer")):
        estimate.doubts.append("The size of a batch comes from stand-ins. `--sample` states that of a real sample.")
        # A real batch may be smaller too, so only the model's own state can show that the job does not fit.
        if sum(peak.by_kind.get(kind, 0) for kind in _MODEL_STATE) <= estimate.capacity_bytes:
            estimate.answer = None
    if recording.made_up("checkpoint"):
        estimate.doubts.append("A checkpoint was made up, so what it takes while it is loaded is not counted.")


def _doubts(attempt: Attempt, trace: MemoryTraced, *, trains: bool) -> list[str]:
    doubts = []
    trains = trains or bool(attempt.run.steps) or any(phase == "backward" for _, _, phase in trace.phases)
    if trains and attempt.run.steps < 2:
        took = "one optimizer step" if attempt.run.steps else "no optimizer step"
        doubts.append(f"The job took {took}, and training reaches its peak only once the optimizer has its state.")
    if (rise := last_rise(trace)) >= MIB:
        doubts.append(f"Memory rose by {format_bytes(rise)} in the last step. If that goes on, the job needs more.")
    for name in AllocatorSettings.parse(trace.allocator_settings).ignored:
        # That one only gives up the cache earlier.
        said = attempt.run.notes if name == "garbage_collection_threshold" else doubts
        said.append(f"The allocator's setting `{name}` is not modelled.")
    refusals = troubles_in(attempt.journals).refusals
    return [*doubts, *dict.fromkeys(f"{each.sentence}. The job went on without it." for each in refusals)]
