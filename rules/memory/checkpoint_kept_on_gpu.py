"""A checkpoint that was loaded onto a GPU, copied into the model, and then left there."""

from collections import defaultdict
from collections.abc import Iterator

from auditor.rule import (
    FEWEST_STEPS,
    Evidence,
    Fault,
    Finding,
    Invariant,
    Location,
    Recording,
    Rule,
    Sighting,
    SourceLine,
    Tested,
    doubt,
    format_bytes,
    holder_histories,
)

from ._sizes import is_sizeable

_MOST_NAMES = 3
_ONTO_THE_CPU = 'Load it with `map_location="cpu"` (`device="cpu"` in safetensors)'


class IdleCheckpoint(Sighting, frozen=True):
    """What is left of one load at a step's end: copied from, not used since, and no model's own storage."""

    serial: int
    tensors: int
    bytes: int
    device: int | None
    # The project's frames at the first copy from it, and at the step.
    copied_at: tuple[SourceLine, ...]
    stepped_at: tuple[SourceLine, ...]


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    by_line: defaultdict[tuple[SourceLine, ...], list[IdleCheckpoint]] = defaultdict(list)
    for idle in _latest(recording):
        if idle.bytes and idle.stack and not _is_restored_again(idle, recording):
            by_line[idle.stack[-1:]].append(idle)
    yield from (_fault(seen, recording) for seen in by_line.values())


def _is_restored_again(idle: IdleCheckpoint, recording: Recording) -> bool:
    """A loop restores from it and trains, as for each fold, and it was loaded before that loop."""

    def passes_through(loop: Location, stack: tuple[SourceLine, ...]) -> bool:
        return any(at.path == loop.path and loop.line <= at.line <= loop.end_line for at in stack)

    around_both = (
        one for one in recording.loops if all(passes_through(one, at) for at in (idle.copied_at, idle.stepped_at))
    )
    return any(not passes_through(loop, idle.stack) for loop in around_both)


def _latest(recording: Recording) -> list[IdleCheckpoint]:
    of_ranks = [one for one in recording.sightings(IdleCheckpoint) if one.rank in recording.by_rank]
    return sorted({(one.pid, one.serial): one for one in of_ranks}.values(), key=lambda one: one.rank or 0)


def _fault(seen: list[IdleCheckpoint], recording: Recording) -> Fault:
    idle = max(seen, key=lambda one: one.bytes)
    last = recording.by_rank[idle.rank or 0].snapshots[-1]
    holders = [one for one in last.holders if one.in_project and idle.stack[-1] in one.made_at]
    whole = sorted((one for one in holders if one.bytes >= idle.bytes), key=lambda one: -one.bytes)
    names = list(dict.fromkeys(one.name for one in whole))[:_MOST_NAMES]
    listed = " and ".join(f"`{name}`" for name in names)
    return Fault(
        at=recording.innermost(idle.stack),
        harm="real" if is_sizeable(idle.bytes, last.weight_bytes) else "slight",
        # A library that keeps it may have a use for it later.
        doubts=doubt("unfollowed", not holders),
        message="the checkpoint stays on the GPU after its weights were copied" + (f", in {listed}" if names else ""),
        cost=f"{format_bytes(idle.bytes)} of GPU memory for the whole run, so a job that fits when it starts afresh "
        "can run out of memory when it resumes.",
        fix=f"{_ONTO_THE_CPU}, or delete {listed} once it is restored." if names else None,
        chain=[
            *recording.link(idle.stack[-2:-1], "asks for the checkpoint"),
            *recording.link(idle.stack, "puts its tensors on the GPU"),
        ],
        subject=next(iter(names), None),
        evidence=map(_evidence, seen),
    )


def _evidence(idle: IdleCheckpoint) -> Evidence:
    text = (
        f"Rank {idle.rank}: {idle.tensors:,} loaded tensor{'s' * (idle.tensors != 1)} of {format_bytes(idle.bytes)} "
        f"lay unused on GPU {idle.device} after step {idle.step}."
    )
    return Evidence(text, rank=idle.rank, device=idle.device, bytes=idle.bytes)


def _test(recording: Recording) -> Tested:
    ranks = [rank for rank in recording.by_rank.values() if len(rank.snapshots) >= FEWEST_STEPS]
    if not ranks:
        return Tested.not_exercised(f"it takes {FEWEST_STEPS} steps")
    if not all(rank.snapshots[-1].searched_all for rank in ranks):
        return Tested.not_exercised("the job has more objects than the probe searches")
    looked_at = ["a checkpoint on a GPU"] * bool(_latest(recording))
    if any(rank.snapshots[-1].backward_passes >= FEWEST_STEPS * len(rank.snapshots) for rank in ranks):
        looked_at.append("a step's several backward passes")
    if any(history.bytes.breaks for rank in ranks for history in holder_histories(rank)):
        looked_at.append("what runs between epochs")
    if not looked_at:
        return Tested.not_exercised(
            "no checkpoint was loaded onto a GPU, and no epoch or validation ended between steps"
        )
    return Tested.held(f"nothing sizeable was left unused from {' or '.join(looked_at)}")


RULE = Rule(
    id="checkpoint-kept-on-gpu",
    family="memory",
    summary="A loaded checkpoint stays on the GPU beside the model",
    explanation="""
        `torch.load` puts each tensor on the device that `map_location` names, or else on the one that it was saved
        from. `load_state_dict` then copies the weights into the model. While a variable refers to the loaded
        dictionary, the GPU holds the weights twice. At a script's top level, or in the function that goes on to train,
        that is the whole run.

        It is a note when the copy is under a twentieth of the size of the models and under 256 MiB, or when nothing of
        the project's holds it.
    """,
    silent="""
        A checkpoint that is loaded onto the CPU, deleted, or local to a function that has returned. Tensors that became
        the model's own with `assign=True`, and optimizer state that `load_state_dict` adopted. Data, embeddings and
        statistics that were not copied, and weights that a later step or validation uses, such as a moving average or
        the anchor of a penalty. Starting weights that a loop restores for each fold or trial.
    """,
    fix=f"{_ONTO_THE_CPU}, or delete every variable that refers to it once it is restored.",
    bad="""
        checkpoint = torch.load("last.pt", map_location="cuda")
        model.load_state_dict(checkpoint["model"])
    """,
    good="""
        checkpoint = torch.load("last.pt", map_location="cpu")
        model.load_state_dict(checkpoint["model"])
    """,
    confirmation="""
        Only a run raises it, on real or virtual GPUs, two steps after `torch.load` or safetensors' `load_file`. Use
        `--resume` if the job loads only what it has saved.
    """,
    sources=("https://github.com/karpathy/nanoGPT/pull/236", "https://github.com/karpathy/nanoGPT/issues/158"),
    observe=observe,
    invariant=Invariant(
        statement="Memory held outside model, optimizer and batch has a reason",
        test=_test,
        broken_by=("retained-graph", "unbounded-tensor-list"),
    ),
    hidden_by=("checkpoint",),
)
