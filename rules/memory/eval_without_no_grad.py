"""An evaluation that runs with autograd on."""

from collections.abc import Iterator

from auditor.rule import Evidence, Fault, Finding, Judgement, Link, Patch, Recording, Rule, Sighting, Timeline, patch
from auditor.rule.fixes import Risk, blocks_for_no_grad
from auditor.rule.memory import RecordedEvaluation, header_of, recorded_evaluations

from .._paths import is_in_a_test_folder


def check(timeline: Timeline) -> Iterator[Fault]:
    for found in recorded_evaluations(timeline):
        if is_in_a_test_folder(found.run.at.path):
            continue
        run, loop = found.run, found.scope if found.scope.kind == "loop" else None
        name = f"`{found.function.name}`" if found.function else "This evaluation loop"
        header = header_of(loop) if loop else None
        yield Fault(
            at=run.at,
            harm=found.harm,
            doubts=found.doubts,
            cause=found.cause,
            message=f"{name} runs the model with autograd on, and no backward pass follows",
            cost="Each forward pass keeps the activations of the layers that are recorded, as in training, and they "
            "stay for as long as its output does.",
            chain=timeline.chain(
                Link(run.mode_set, "sets eval mode, which leaves autograd on") if run.mode_set else None,
                Link(run, "nothing in this loop takes a gradient", header) if header else None,
                Link(run, "autograd records this forward pass", traced=True),
            ),
            conditions=timeline.conditions(found.when, run),
            patch=_turn_autograd_off(timeline, found),
        )


def _turn_autograd_off(timeline: Timeline, found: RecordedEvaluation) -> Patch | None:
    """`no_grad`, since autograd could never again use a tensor that was made under `inference_mode`."""
    for block, risk in blocks_for_no_grad(timeline, found):
        editor = timeline.edit_at(block)
        torch, imports = editor.module_name("torch")
        if risk <= Risk.DOUBT and (edits := editor.put_under(f"{torch}.no_grad()")):
            return patch("Turn autograd off", imports, edits, safe=risk == Risk.NONE and not timeline.library)
    return None


class LayerRun(Sighting, frozen=True):
    """A layer with weights ran under a finding's line."""

    serial: int
    recorded: bool
    in_eval_mode: bool


class GradientArrived(Sighting, frozen=True):
    """A backward pass went through the output of the `LayerRun` with this serial."""

    serial: int


def confirm(finding: Finding, recording: Recording) -> Judgement:
    runs = [run for run in recording.sightings(LayerRun) if run.rank is not None and run.is_under(finding)]
    used = {(arrival.pid, arrival.serial) for arrival in recording.sightings(GradientArrived)}
    unused = [run for run in runs if run.recorded and (run.pid, run.serial) not in used]
    # A backward pass may still come, until the step ends or the job does.
    ended = {rank: max((one.step for one in seen.snapshots), default=0) for rank, seen in recording.by_rank.items()}
    wasted = {run.rank: run for run in unused if recording.completed or run.step < ended.get(run.rank or 0, 0)}
    if wasted:
        return Judgement("confirmed", [_waste(run) for run in wasted.values()])
    if unused:
        return Judgement.not_exercised("The run ended before a backward pass could have followed this line.")
    if not runs:
        return Judgement.nothing_seen(finding, recording, "This line ran, but called no layer that has weights.")
    reason = "a backward pass used its graph" if any(run.recorded for run in runs) else "autograd recorded nothing"
    return Judgement("not-reproduced", [Evidence(f"The model ran here, and {reason}.")])


def _waste(run: LayerRun) -> Evidence:
    mode = "eval" if run.in_eval_mode else "train"
    text = f"Rank {run.rank}: the model ran here in {mode} mode and built a graph that no backward pass used."
    return Evidence(text, rank=run.rank)


RULE = Rule(
    id="eval-without-no-grad",
    family="memory",
    summary="An evaluation loop runs with autograd on",
    explanation="""
        `model.eval()` changes dropout and batch norm, and nothing else. Autograd still saves every activation of each
        forward pass, so evaluation needs the memory of training, often with a larger batch. The previous batch's graph
        is still alive while the next one is built, and every output that is kept holds on to its own.
    """,
    silent="""
        `no_grad`, `inference_mode` or `set_grad_enabled`, as a block, as a decorator or in a caller; Lightning's and
        the Trainer's evaluation hooks; `generate`; frozen models; code that takes gradients, such as saliency maps,
        adversarial examples and physics losses; shape probes and benchmarks on made-up inputs; tests. It is a note for
        a function that runs the model once, outside any loop; for a loop that repeats one input; and when most of the
        model is frozen or runs under `no_grad`, so that only its heads are recorded.
    """,
    fix="Put the loop under `with torch.no_grad():`, or decorate its function with `@torch.no_grad()`.",
    bad="""
        model.eval()
        for batch in loader:
            print(model(batch).mean().item())
    """,
    good="""
        model.eval()
        with torch.no_grad():
            for batch in loader:
                print(model(batch).mean().item())
    """,
    confirmation="A dry run confirms it when a layer that runs under this line gives an output that requires a "
    "gradient, and none arrives before the step or the job ends.",
    sources=(
        "https://github.com/hszhao/semseg/issues/60",
        "https://github.com/skorch-dev/skorch/issues/218",
    ),
    check=check,
    confirm=confirm,
)
