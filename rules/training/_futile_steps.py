"""Optimizers whose steps do not change the weights for good, and why."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from auditor.rule import Evidence, Fault, Recording, SourceLine, doubt

from .._optimizers import OptimizerSighting, by_optimizer, on_rank
from ._schedules import schedules_in

# The last ones count, since a fault may begin with the second epoch.
STEPS_JUDGED = 3
_FEWEST_MOVED = 0.1


class ModelRun(Struct, frozen=True):
    model: str
    with_gradients: bool
    # None of the optimizer's parameters in it is trainable.
    frozen: bool
    # The optimizer has all that is trainable in it, so they are not some branch that this step did not take.
    whole: bool


class HalfPrecision(Struct, frozen=True):
    dtype: str
    share_moved: float


class WeightsStepped(OptimizerSighting, frozen=True):
    """An optimizer has stepped. The stack is the step's, and what is said of weights is from a sample."""

    # Those of the whole process so far.
    backward_passes: int
    # `cleared` if the latest backward pass gave it some, and they were gone by the step.
    gradients: Literal["some", "cleared", "zero", "none"]
    # For a step without gradients.
    ran: ModelRun | None
    # The highest of its groups, now and before any schedule.
    rate: float | None
    full_rate: float
    # By this step, and by something else since the last one.
    moved: bool
    altered: bool
    half: HalfPrecision | None
    # The weights were back at what they had been before the last step, and nothing had used the new ones.
    undone: bool
    loaded_at: tuple[SourceLine, ...]


@dataclass(frozen=True, kw_only=True)
class _Cause:
    message: str
    fix: str
    # Completes "in each of its last 3 steps".
    seen: str
    stack: tuple[SourceLine, ...]
    may_be_meant: bool = False


def futile_steps(recording: Recording) -> Iterator[tuple[WeightsStepped, Fault]]:
    """Each with the optimizer's last step on the lowest rank. A rank with an empty shard alone makes no fault."""
    everything = recording.sightings(WeightsStepped)
    for processes in by_optimizer(everything):
        causes = [_cause(recording, steps, everything) for steps in processes if len(steps) >= STEPS_JUDGED]
        if causes and all(causes) and (cause := causes[0]):
            yield processes[0][-1], _fault(recording, cause, [steps[-1] for steps in processes])


def _fault(recording: Recording, cause: _Cause, ranks: list[WeightsStepped]) -> Fault:
    last = ranks[0]
    at = recording.innermost(cause.stack or last.built)
    links = recording.link(last.built, "the optimizer is built here") + recording.link(last.stack, "it steps here")
    return Fault(
        at=at,
        harm="real",
        doubts=doubt("may-be-meant", cause.may_be_meant),
        message=f"`{last.optimizer}` {cause.message}",
        cost="The job runs to its end without an error, and these weights learn little or nothing.",
        fix=cause.fix,
        chain=[link for link in links if (link.path, link.line) != (at.path, at.line)],
        evidence=[
            Evidence(f"{on_rank(step)}, in each of its last {STEPS_JUDGED} steps {cause.seen}.", rank=step.rank)
            for step in ranks
        ],
    )


def _cause(recording: Recording, steps: list[WeightsStepped], everything: list[WeightsStepped]) -> _Cause | None:
    judged = steps[-STEPS_JUDGED:]
    if all(step.undone for step in judged[1:]):
        return _overwritten(judged[-1])
    if any(step.altered for step in judged):
        return None
    # Where the same passes train something else, this part may be waiting for its turn.
    passes = {(step.pid, step.backward_passes) for step in judged}
    fed = [step for step in everything if (step.pid, step.backward_passes) in passes and step.gradients == "some"]
    if not all(step.gradients == "some" for step in judged):
        # Weight decay moves weights whose gradients are zeros.
        return None if any(step.moved and step.gradients != "cleared" for step in judged) else _starved(judged, not fed)
    if all(step.rate == 0 for step in judged) and not any(step.moved for step in fed):
        return _rate_of_zero(steps[-1]) if _is_stuck(recording, steps[-1]) else None
    # What rounding loses depends on how large the weights are.
    return None if recording.made_up("weights", "checkpoint", "size") else _rounded_away(judged)


def _starved(steps: list[WeightsStepped], is_alone: bool) -> _Cause | None:
    last, runs = steps[-1], [step.ran for step in steps if step.ran and step.gradients == "none"]
    if all(step.gradients == "cleared" for step in steps) and is_alone:
        return _Cause(
            message="steps after its gradients have been cleared",
            fix="Move `zero_grad()` after `step()`, or before `backward()`.",
            seen="the gradients of the backward pass were gone",
            stack=last.stack,
        )
    if len(runs) < len(steps) or not (is_alone or all(run.whole and not run.frozen for run in runs)):
        return None
    model = f"`{runs[-1].model}`"
    if runs[-1].frozen:
        why, fix = f"its parameters in {model} are frozen", "Give it parameters with `requires_grad=True`."
    elif not runs[-1].with_gradients:
        why, fix = f"{model} runs without autograd", "Run the model outside `no_grad` and `inference_mode`."
    elif steps[0].backward_passes == last.backward_passes:
        why, fix = "no backward pass comes before it", "Call `backward()` on the loss before `step()`."
    else:
        why = f"the graph is cut between {model} and the loss"
        fix = "Compute the loss from the model's own output: no `detach()`, `.data`, `.item()`, NumPy or new tensor."
    return _Cause(
        message=f"steps without any gradient: {why}",
        fix=fix,
        seen=f"{model} ran, and none of the optimizer's parameters had a gradient",
        stack=last.stack,
        # That is how a backbone is held still for the first steps.
        may_be_meant=not is_alone and not runs[-1].with_gradients,
    )


def _is_stuck(recording: Recording, last: WeightsStepped) -> bool:
    """A warm-up by epochs stays at zero for the whole of the first."""
    schedules = [each for each in schedules_in(recording) if each.first.identity == last.identity]
    if any(each.mismatch for each in schedules):
        return False
    return not last.full_rate or any(each.has_had_its_turn for each in schedules)


def _rate_of_zero(last: WeightsStepped) -> _Cause:
    return _Cause(
        message="has a learning rate that stays at zero",
        fix="Step the scheduler after each update, and check its warm-up and length: it holds the rate at zero."
        if last.full_rate
        else "Build the optimizer with the peak rate. A scheduler multiplies that rate, so it cannot raise a zero.",
        seen="it had gradients and a rate of 0, and no sampled weight changed",
        stack=last.built,
    )


def _rounded_away(steps: list[WeightsStepped]) -> _Cause | None:
    last, halves = steps[-1], [step.half for step in steps if step.half]
    is_warming_up = not (last.rate and last.full_rate * 0.9 <= last.rate <= (steps[0].rate or 0))
    if (
        len(halves) < len(steps)
        or is_warming_up
        or (share := max(half.share_moved for half in halves)) >= _FEWEST_MOVED
    ):
        return None
    return _Cause(
        message=f"makes updates that are lost to rounding, since the weights are in {halves[0].dtype}",
        fix="Keep the weights in float32 and compute under `torch.autocast`, or use an optimizer with fp32 copies.",
        seen=f"at most {share:.1%} of the sampled weights with a gradient changed, at a rate of {last.rate:g}",
        stack=last.built,
    )


def _overwritten(last: WeightsStepped) -> _Cause:
    return _Cause(
        message="makes updates that are overwritten before its next step",
        fix="Load the weights once, before the loop. If this is meant to update a copy, swap its source and target.",
        seen="it began from the same weights",
        stack=last.loaded_at or last.stack,
    )
