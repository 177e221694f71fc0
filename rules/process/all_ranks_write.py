"""A file that every rank writes, or a tracker that every rank starts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from auditor.rule import (
    Evidence,
    Fault,
    Finding,
    Invariant,
    Judgement,
    Link,
    Recording,
    Rule,
    SourceLine,
    Tested,
    Timeline,
)
from auditor.rule.data import SharedWrite, shared_writes

from .._wording import counted, numbered
from ._files import FileUsed, files_used, on_several_ranks
from ._shared_files import SharedFile, is_on_local_disks, shared_files
from ._tracker_runs import TrackerStarted, separate_runs

_MOST_PATHS = 3
_VERBS = {"append": "appends to", "remove": "removes", "folder": "creates"}
_COSTS = {
    "checkpoint": "The writes overlap, so now and then the checkpoint is corrupt, which shows only when it is loaded.",
    "different": "Each rank writes the results of its own batches. The file holds whichever came last, or a mix.",
    "read back": "The job also reads this file, and one rank may find it empty or cut short while another writes it.",
    "rewritten": "The results of batches are written over each other throughout the run, and a file may be cut short.",
    "results": "The writes overlap. The file holds whichever rank's came last, or a mix, or is cut short.",
    "early": "The writes overlap. That does no harm as long as the ranks write the same, and none reads it meanwhile.",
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


def confirm(finding: Finding, recording: Recording) -> Judgement:
    if finding.subject == "each node" and recording.nodes == 1:
        return Judgement.not_exercised("It takes two nodes, and this run had one. Run with `--nodes 2`.")
    if len(recording.ranks) < 2:
        return Judgement.not_exercised("Only one rank ran. Run with `--devices 2`.")
    ran = recording.executed(finding.location)
    if not ran:
        return Judgement.line_not_run(recording)
    started = {start.rank for start in recording.sightings(TrackerStarted) if start.is_under(finding)}
    if len(started) > 1 or (finding.subject == "tracker" and len(ran) > 1):
        return Judgement("confirmed", _each_started(ran))
    changes = [used for used in files_used(recording) if used.use != "read" and used.is_under(finding)]
    groups = on_several_ranks(changes, lambda used: used.path)
    if shared := [group for group in groups if not is_on_local_disks(recording, group)]:
        return Judgement("confirmed", _each_changed(shared))
    if groups:
        return Judgement.not_exercised("The writers were on different nodes, and this folder is each node's own.")
    if ran == {change.rank for change in changes} == set(recording.ranks) or (recording.completed and len(ran) == 1):
        return Judgement("not-reproduced", [Evidence("No path was changed here by more than one rank.")])
    return Judgement.not_exercised("This line ran, but no second rank was seen to change a file from it.")


def _each_changed(groups: list[list[FileUsed]]) -> list[Evidence]:
    texts = (f"{numbered('Rank', (used.rank for used in group))} each changed `{group[0].path}`." for group in groups)
    return list(map(Evidence, dict.fromkeys(texts)))[:_MOST_PATHS]


def _each_started(ranks: Iterable[int | None]) -> list[Evidence]:
    return [Evidence(f"{numbered('Rank', ranks)} each started a run here.")]


def observe(recording: Recording, findings: list[Finding]) -> Iterator[Fault]:
    by_line: defaultdict[SourceLine, list[SharedFile]] = defaultdict(list)
    for shared in shared_files(recording):
        by_line[shared.writes[0].stack[-1]].append(shared)
    for files in by_line.values():
        yield _shared_file(recording, sorted(files, key=lambda shared: shared.is_slight))
    for starts, several_log in separate_runs(recording):
        yield Fault(
            at=recording.innermost(starts[0].stack),
            harm="real" if several_log else "slight",
            message=f"{_who(recording, [start.rank for start in starts])} starts a run of its own with `wandb.init`",
            cost=_COSTS["runs" if several_log else "empty runs"],
            fix=_FIXES["runs"],
            subject="tracker",
            witnesses=recording.places(starts[0].stack),
            evidence=_each_started(start.rank for start in starts),
        )


def _shared_file(recording: Recording, files: list[SharedFile]) -> Fault:
    """The first is the most harmful."""
    worst, write = files[0], files[0].writes[0]
    who = _who(recording, [each.rank for each in worst.writes])
    return Fault(
        at=recording.innermost(write.stack),
        harm="slight" if worst.is_slight else "real",
        message=f"{who} {_VERBS.get(write.use, 'writes')} `{write.path}`",
        cost=_COSTS[worst.hazard],
        fix=_FIXES["different"] if worst.hazard == "results" else None,
        chain=recording.link(write.stack[:-1], f"{who.lower()} makes this call"),
        witnesses=recording.places(write.stack),
        evidence=_each_changed([shared.writes for shared in files]),
    )


def _who(recording: Recording, ranks: list[int | None]) -> str:
    if len(ranks) == len(recording.ranks):
        return "Every rank"
    is_one_each = len(ranks) == recording.nodes and recording.on_different_nodes(ranks)
    return "One rank of every node" if is_one_each else "More than one rank"


def _test(recording: Recording) -> Tested:
    if len(recording.ranks) < 2:
        return Tested.not_exercised("the job has one rank")
    writes = [used for used in files_used(recording) if used.overwrites and used.step]
    shared = on_several_ranks(writes, lambda used: used.path)
    if not (alone := len({used.path for used in writes}) - len(shared)):
        return Tested.not_exercised("no rank wrote a file by itself after the first step")
    others = f", and {len(shared)} more had several that took turns, or were caches or a library's" if shared else ""
    return Tested.held(f"{counted(alone, 'file')} written in training had one writer each{others}")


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
        a file that all open for appending and one writes to. A run also leaves alone ranks that write in turn, a file
        that is written only if it is missing or is renamed into place, and the caches and logs of libraries.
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
        tracker. The fault of a local-rank test takes `--nodes 2`, whose nodes share a file system.

        It raises it by itself when ranks write one file from one line, with no lock or collective between them, or each
        call `wandb.init`. Before the first step that is a note, unless a rank reads the file back. So is appending.
        One writer on each node is left alone before the first step, and under `/tmp` or the like.
    """,
    sources=("https://github.com/bytedance/ibot/issues/15", "https://github.com/NVIDIA/apex/issues/886"),
    check=check,
    confirm=confirm,
    observe=observe,
    invariant=Invariant(statement="A file has one writer", test=_test),
)
