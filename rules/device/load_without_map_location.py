"""A checkpoint that every rank loads onto the GPU that saved it."""

from collections.abc import Iterator
from functools import partial

from auditor.rule import (
    LOCAL_RANK_ZERO,
    NONE,
    CheckpointLoaded,
    CheckpointSaved,
    Fault,
    Link,
    Patch,
    Rule,
    StateRestored,
    Timeline,
    Value,
    ancestors,
    depends_on_rank,
    patch,
    when_equal,
)
from auditor.rule.devices import (
    has_one_gpu_among_several,
    has_ranks_only_on_paper,
    holds_no_gpu_tensors,
    is_launched_alone,
    is_left_to_the_caller,
    is_published_weights,
    is_saved_from_the_cpu,
    looks_like_a_checkpoint,
    on_ranks_or_near_them,
    resumes_training,
)

from ._confirm import confirm_stray
from ._wording import SEEN_AS_A_STRAY


def check(timeline: Timeline) -> Iterator[Fault]:
    restores = [(restore, ancestors([restore.state])) for restore in timeline.of(StateRestored)]
    restored: set[Value] = {node for _, behind in restores for node in behind}
    for load in timeline.of(CheckpointLoaded):
        restore = next((restore for restore, behind in restores if load.result in behind), None)
        # A rank's own file holds tensors of its own GPU.
        if (
            depends_on_rank(load.path)
            or holds_no_gpu_tensors(load)
            or is_published_weights(timeline, load)
            or is_saved_from_the_cpu(timeline, load)
            or is_left_to_the_caller(timeline, load)
            or not (restore or looks_like_a_checkpoint(timeline, load))
        ):
            continue
        when = when_equal(load.map_location, NONE) & ~LOCAL_RANK_ZERO & has_one_gpu_among_several(timeline, load)
        scenario = on_ranks_or_near_them(timeline, load, when)
        if not scenario or is_launched_alone(timeline, load) or has_ranks_only_on_paper(timeline, load):
            continue
        if timeline.library and scenario.hypothetical and not resumes_training(load):
            continue
        later = restore and not restore.at.contains(load.at)
        saves_it = bool(timeline.of(CheckpointSaved))
        yield Fault(
            at=load.at,
            severity="note" if timeline.library or scenario.hypothetical else "warning",
            confidence="high" if scenario.firm and restore and saves_it else "medium",
            message=f"{load.what} has no `map_location`, so every rank loads onto the GPU that saved the file",
            cost="If the file was saved from GPU 0, each other rank opens a context there (300 MiB to 1 GiB) and puts "
            "a copy of the checkpoint on it. The job that started well then runs out of memory when it resumes.",
            chain=timeline.chain(
                scenario.link,
                Link(load, "runs on every rank", traced=True),
                Link(restore, "the result is a model's or an optimizer's state") if restore and later else None,
            ),
            conditions=timeline.conditions_of(scenario, load),
            patch=_map_elsewhere(timeline, load, restored),
        )


def _map_elsewhere(timeline: Timeline, load: CheckpointLoaded, restored: set[Value]) -> Patch | None:
    editor = timeline.editor(load)
    # A `None` that comes from elsewhere is a choice that other callers make differently.
    if editor.positional_count > 1 or (editor.passes("map_location") and not editor.is_literal("map_location")):
        return None
    every_call = [other for other in timeline.of(CheckpointLoaded) if other.at == load.at]
    if any(other.used_in_place for other in every_call):
        # What was saved from the CPU, such as a generator's state, moves to the GPU too.
        selected = not any(timeline.on_several_ranks(other, other.unselected) for other in every_call)
        edits = editor.set_keyword("map_location", editor.quoted("cuda")) if selected else None
        return patch("Load onto the rank's own GPU", edits, safe=False)
    # Other code may expect to find the tensors on a GPU.
    safe = load.what == "`torch.load`" and all(other.result in restored for other in every_call)
    return patch("Load onto the CPU", editor.set_keyword("map_location", editor.quoted("cpu")), safe=safe)


RULE = Rule(
    id="load-without-map-location",
    family="device",
    summary="Every rank loads a checkpoint onto the GPU that saved it",
    explanation="""
        `torch.load` puts each tensor back on the device that it was saved from, whatever the current device is.
        Checkpoints are written by rank 0, so on resume every rank loads onto GPU 0. Lightning's
        `load_from_checkpoint` does the same from 2.0.2 on.
    """,
    silent="""
        Any `map_location`, positional or a lambda; a load on the first rank only; a file for each rank; metadata, a
        TensorRT engine, or a scheduler's, a sampler's or a generator's state; weights that the job saves from the CPU;
        published weights, in a `from_pretrained`, beside their download or under a `pretrained` switch; a
        result that is neither restored into a model nor named or read like a checkpoint; `mmap=True`;
        `fit(ckpt_path=...)`; safetensors; a single process, or one that drives several GPUs; a script that every
        command launches as one process. In code that no job reaches it is a note, if it is on the way to resuming.
    """,
    fix='Pass `map_location="cpu"`. `load_state_dict` then copies the values to the right GPU.',
    bad="""
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        model.load_state_dict(torch.load("last.pt"))
    """,
    good="""
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        model.load_state_dict(torch.load("last.pt", map_location="cpu"))
    """,
    confirmation=SEEN_AS_A_STRAY,
    sources=("https://github.com/pytorch/pytorch/issues/23138", "https://github.com/mir-group/nequip/pull/613"),
    check=check,
    confirm=partial(confirm_stray, on_any_gpu=True),
)
