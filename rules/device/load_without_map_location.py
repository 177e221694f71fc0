"""A checkpoint that every rank loads onto the GPU that saved it."""

from collections.abc import Iterator
from functools import partial

from auditor.rule import CheckpointLoaded, Fault, Link, Patch, Rule, Timeline, patch
from auditor.rule.devices import unmapped_loads
from auditor.rule.fixes import Risk, risk_of_loading_onto_the_cpu

from ._confirm import confirm_stray
from ._observe import observe_strays
from ._wording import seen_as_a_stray


def check(timeline: Timeline) -> Iterator[Fault]:
    for unmapped in unmapped_loads(timeline):
        load, scenario = unmapped.load, unmapped.scenario
        yield Fault(
            at=load.at,
            harm="real",
            doubts=unmapped.doubts,
            message=f"{load.what} has no `map_location`, so every rank loads onto the GPU that saved the file",
            cost="If the file was saved from GPU 0, each other rank opens a context there (300 MiB to 1 GiB) and puts "
            "a copy of the checkpoint on it. The job that started well then runs out of memory when it resumes.",
            chain=timeline.chain(scenario.link, Link(load, "runs on every rank", traced=True), *unmapped.links),
            conditions=timeline.conditions_of(scenario, load),
            patch=_map_elsewhere(timeline, load),
        )


def _map_elsewhere(timeline: Timeline, load: CheckpointLoaded) -> Patch | None:
    editor = timeline.editor(load)
    # A `None` that comes from elsewhere is a choice that other callers make differently.
    if editor.positional_count > 1 or (editor.passes("map_location") and not editor.is_literal("map_location")):
        return None
    risk = risk_of_loading_onto_the_cpu(timeline, load)
    if risk <= Risk.DOUBT:
        edits = editor.set_keyword("map_location", editor.quoted("cpu"))
        return patch("Load onto the CPU", edits, safe=risk == Risk.NONE and not load.builds_a_model)
    every_call = (other for other in timeline.of(CheckpointLoaded) if other.at == load.at)
    if any(timeline.on_several_ranks(other, other.unselected) for other in every_call):
        return None
    # Unlike a plain "cuda", this leaves on the CPU what was saved there, and needs no GPU.
    edits = editor.set_keyword("map_location", f"{{{editor.quoted('cuda:0')}: {editor.quoted('cuda')}}}")
    return patch("Load onto the rank's own GPU", edits, safe=False)


RULE = Rule(
    id="load-without-map-location",
    family="device",
    summary="Every rank loads a checkpoint onto the GPU that saved it",
    explanation="""
        `torch.load` puts each tensor back on the device that it was saved from, whatever the current device is.
        Checkpoints are written by rank 0, so on resume every rank loads onto GPU 0. Lightning's
        `load_from_checkpoint` does the same from 2.0.2 on.

        It is a warning when the file comes from a GPU: the project saves such a file from one, by its name, its keys
        or the model that it restores, or it holds an optimizer's state, or Lightning or a trainer wrote it. Weights of
        unknown origin are a note.
    """,
    silent="""
        Any `map_location`, positional or a lambda; a load on the first rank only; a file for each rank; weights that
        the job saves from the CPU, or merges with `dcp_to_torch_save`; published weights, in a `from_pretrained` or
        beside their download; a file that restores no model or optimizer and is not named like a checkpoint;
        `mmap=True`; `fit(ckpt_path=...)`; safetensors; a single process, or one that drives several GPUs; a script
        that every command launches as one process.
    """,
    fix='Pass `map_location="cpu"`. `load_state_dict` then copies the values to the right GPU.',
    bad="""
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        model.load_state_dict(torch.load("last.pt"))
        if dist.get_rank() == 0:
            torch.save(model.state_dict(), "last.pt")
    """,
    good="""
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
        model.load_state_dict(torch.load("last.pt", map_location="cpu"))
        if dist.get_rank() == 0:
            torch.save(model.state_dict(), "last.pt")
    """,
    confirmation=seen_as_a_stray("`torch.load` with no `map_location`, or `load_from_checkpoint`, put a tensor there"),
    sources=("https://github.com/pytorch/pytorch/issues/23138", "https://github.com/mir-group/nequip/pull/613"),
    check=check,
    confirm=partial(confirm_stray, on_any_gpu=True),
    observe=observe_strays(
        "load-without-map-location", lambda seen: f"This loads a checkpoint onto {seen.devices}, not the rank's own GPU"
    ),
    hidden_by=("checkpoint",),
)
