"""A file that every rank writes, or a tracker that every rank starts."""

from collections import defaultdict
from collections.abc import Iterator

from auditor.rule import Evidence, Fault, Finding, Judgement, Link, Recording, Rule, Sighting, Timeline
from auditor.rule.data import SharedWrite, shared_writes

from .._wording import numbered

_VERBS = {"append": "appends to", "remove": "removes", "folder": "creates"}
_COSTS = {
    "checkpoint": "The writes overlap, so now and then the checkpoint is corrupt, which shows only when it is loaded.",
    "different": "Each rank writes the results of its own batches. The file holds whichever came last, or a mix.",
    "read back": "The job also reads this file, and one rank may find it empty or cut short while another writes it.",
    "rewritten": "The results of batches are written over each other throughout the run, and a file may be cut short.",
    "same": "The writes overlap, but the ranks write the same, and nothing in the job reads the file meanwhile.",
    "cache": "In a run that finds a file missing, the ranks race to make it, and one of them may fail.",
    "table": "Each row appears once for each rank, and the ranks' rows interleave.",
    "log": "Each entry appears once for each rank, and the ranks' entries interleave.",
    "remove": "A rank that comes second fails, or removes what a faster rank has just written.",
    "folder": "When two ranks get here together, the second fails with `FileExistsError`.",
    "runs": "One job shows up as several runs, each with the figures of one rank.",
    "empty runs": "Each rank that logs nothing leaves an empty run.",
}
_FIXES = {
    "different": "Gather the results on global rank 0 and write them there, or put the rank in the path.",
    "folder": "Pass `exist_ok=True`.",
    "runs": "Start the tracker on global rank 0 only, and log from there.",
}


def check(timeline: Timeline) -> Iterator[Fault]:
    return (_fault(shared, timeline) for shared in shared_writes(timeline))


def _fault(shared: SharedWrite, timeline: Timeline) -> Fault:
    write, scenario, guard, nodes = shared.write, shared.scenario, shared.guard, shared.nodes
    name, is_tracker = write.target.name, write.kind in ("tracker", "events")
    who = "The first rank of every node" if guard else "Every rank" + " but the first" * write.target.but_first
    target = f"`{name}`" if name else "the same folder" if write.kind == "folder" else "the same path"
    deed = "starts a run of its own" if is_tracker else f"{_VERBS.get(write.kind, 'writes')} {target}"
    conditions = timeline.conditions_of(scenario, write)
    if guard:
        conditions.append("on several nodes" + " that share a file system" * (not is_tracker))
    if write.safe_in_newest:
        conditions.append(f"with a release of {write.safe_in_newest} that does not yet save from one rank by itself")
    return Fault(
        at=write.at,
        harm=shared.harm,
        doubts=shared.doubts,
        cause=shared.cause,
        message=f"{who} {deed} with {write.what}",
        cost=_COSTS[shared.hazard],
        fix="Test the global rank, not the local one."
        if guard
        else _FIXES.get("runs" if is_tracker else shared.hazard),
        chain=timeline.chain(
            Link(write, "starts the job on several nodes", at=nodes, first=True) if nodes else scenario.link,
            Link(guard, "tests the local rank, which is 0 once on each node", at=guard.test_at) if guard else None,
            Link(write, f"{who.lower()} gets here", traced=True),
        ),
        conditions=conditions,
        subject="each node" if guard else "tracker" if is_tracker else None,
    )


class FileChanged(Sighting, frozen=True):
    """The first time that a line of the project changed a path."""

    path: str


def confirm(finding: Finding, recording: Recording) -> Judgement:
    if finding.subject == "each node":
        return Judgement.not_exercised("It takes two nodes, and a dry run has one.")
    if len(recording.ranks) < 2:
        return Judgement.not_exercised("Only one rank ran. Run with `--devices 2`.")
    ran = recording.executed(finding.location)
    if not ran:
        return Judgement.line_not_run(recording)
    if finding.subject == "tracker" and len(ran) > 1:
        return Judgement("confirmed", [Evidence(f"{numbered('Rank', ran)} each started a run here.")])
    writers: defaultdict[str, set[int]] = defaultdict(set)
    for change in recording.sightings(FileChanged):
        if change.rank is not None and change.is_under(finding):
            writers[change.path].add(change.rank)
    if shared := [(path, ranks) for path, ranks in writers.items() if len(ranks) > 1][:3]:
        evidence = [Evidence(f"{numbered('Rank', by)} each changed `{path}`.") for path, by in shared]
        return Judgement("confirmed", evidence)
    if ran == {rank for by in writers.values() for rank in by} == set(recording.ranks) or (
        recording.completed and len(ran) == 1
    ):
        return Judgement("not-reproduced", [Evidence("No path was changed here by more than one rank.")])
    return Judgement.not_exercised("This line ran, but no second rank was seen to change a file from it.")


RULE = Rule(
    id="all-ranks-write",
    family="process",
    summary="Every rank writes the same file, or starts a tracker's run",
    explanation="""
        Each rank runs the whole script. Without a test of the rank, all of them save the checkpoint, dump the config or
        call `wandb.init`, at about the same time. A test of the local rank still leaves one writer on each node,
        and a folder name that only the first rank fills in leaves the others writing to the working directory.

        It is a warning when the ranks save trained weights, write results of their own batches, read the file back, add
        rows to a table, remove something, or each log their own figures to a tracker. The same contents from every
        rank, a download or a cache that is made only if it is missing, repeated entries in a log, runs that stay empty
        and a folder that all create get a note.
    """,
    silent="""
        A test of the global rank, here, in a caller or in a decorator; a path with the rank, the process id, the time
        or part of a batch in it; a path under `/tmp`; the frameworks' own saves, which all ranks must call;
        `makedirs(exist_ok=True)`; a lock or `main_process_first`; `wandb.init(group=...)`; data that one rank on each
        node prepares; a test written as `rank % gpus_per_node`; a script that every command launches as one process;
        a file that all open for appending and one writes to.
    """,
    fix="Write from global rank 0 only. If other ranks read the file, add a barrier after it.",
    bad="""
        dist.init_process_group("gloo")
        torch.save(model.state_dict(), "model.pt")
    """,
    good="""
        dist.init_process_group("gloo")
        if dist.get_rank() == 0:
            torch.save(model.state_dict(), "model.pt")
        dist.barrier()
    """,
    confirmation="""
        A dry run on two or more ranks confirms it when they change the same path from this line, or each start the
        tracker. It runs on one node, so it cannot show the fault of a local-rank test.
    """,
    sources=("https://github.com/bytedance/ibot/issues/15", "https://github.com/NVIDIA/apex/issues/886"),
    check=check,
    confirm=confirm,
)
