"""A checkpoint whose folder each rank names for itself."""

from collections.abc import Iterator

from auditor.rule import Evidence, Fault, Finding, Invariant, Recording, Rule, Tested

from .._wording import counted
from ._run_folders import Checkpoint, checkpoints, is_misplaced

_SOURCES = {"clock": "clock", "seconds": "clock", "pid": "process id", "uuid": "uuid", "random": "random draw"}


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    misplaced = [_fault(recording, one) for one in checkpoints(recording) if is_misplaced(recording, one)]
    yield from {fault.at: fault for fault in reversed(misplaced)}.values()


def _fault(recording: Recording, checkpoint: Checkpoint) -> Fault:
    save, name = checkpoint.files[0], next(iter(checkpoint.names), None)
    evidence = [Evidence(f"Rank {file.rank} wrote `{file.path}`.", rank=file.rank) for file in checkpoint.files]
    if not checkpoint.is_split:
        evidence.append(Evidence("Each rank read its own clock, and none shared the name. They agreed by chance."))
    return Fault(
        at=recording.innermost((name or save).stack),
        harm="real",
        message=f"Each rank names the checkpoint's folder by its own {_SOURCES[name.source]}"
        if name
        else "The ranks save one checkpoint to different folders",
        cost="When the names differ, each folder holds only some ranks' shards. The save reports no error, and "
        "resuming fails or loses the other ranks' state."
        if checkpoint.is_sharded
        else "One job leaves a folder for each rank, and ranks that resume from their own may load different files.",
        fix=None if checkpoint.is_sharded else f"{_FIX} If each rank has the whole model, save from rank 0 only.",
        chain=recording.link(save.stack, "every rank saves to the folder that it named") if name else (),
        evidence=evidence,
    )


def _test(recording: Recording) -> Tested:
    if len(recording.ranks) < 2:
        return Tested.not_exercised("the job has one rank")
    if not (together := [one for one in checkpoints(recording) if one.is_sharded and not one.is_split]):
        return Tested.not_exercised("no checkpoint was written by several ranks together")
    return Tested.held(f"the ranks' files were side by side in {counted(len(together), 'checkpoint')}")


_FIX = "Make the name on rank 0 and send it to the others with `broadcast_object_list`, or pass it in from the launch."

RULE = Rule(
    id="output-dir-per-rank",
    family="process",
    summary="Each rank names the folder of a checkpoint for itself",
    explanation="""
        Each rank runs the whole script, so a folder that is named by the time, a uuid, the process id or a random draw
        is named once for each rank. DeepSpeed, FSDP and `torch.distributed.checkpoint` write a file from each rank, and
        do not compare the paths.

        A name from the clock agrees in most launches. It differs when the ranks reach the line on either side of a
        second or a minute, and nothing shows it until the checkpoint is needed.
    """,
    silent="""
        A name that is broadcast, given in the command or the environment, or made by the process that spawns the ranks;
        a folder that only one rank saves to; a folder for each rank by its number; logs; a name by the hour or the day;
        a seeded draw that agrees; files that a rank reads back, moves or removes, as it does with scratch space;
        a whole copy that one rank of each node saves.
    """,
    fix=_FIX,
    bad="""
        folder = f"runs/{datetime.now():%m%d_%H%M%S}"
        engine.save_checkpoint(folder)
    """,
    good="""
        folders = [f"runs/{datetime.now():%m%d_%H%M%S}"]
        dist.broadcast_object_list(folders, src=0)
        engine.save_checkpoint(folders[0])
    """,
    confirmation="""
        A dry run on two or more ranks raises it when they save tensors from one line to different folders. It does not
        change any clock. Where the folders agree, it raises it if each rank formatted its own time into the name and
        no collective before the save may have carried it.
    """,
    sources=(
        "https://github.com/TensorAuto/OpenTau/pull/396",
        "https://github.com/Lightning-AI/pytorch-lightning/pull/6978",
    ),
    observe=observe,
    invariant=Invariant(statement="Ranks agree on the folder of one checkpoint", test=_test),
)
