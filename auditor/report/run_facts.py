"""What every format says about a run: how it went, what guarded it, and its process tree."""

import shlex
from collections import defaultdict
from dataclasses import dataclass

from auditor.model.run import Position, Process, Reach, Resumption, Run
from auditor.report.wording import count, first_few, listing, numbered, shortened

BACKENDS = {
    "cpu": "on the CPU",
    "nvml": "on real GPUs (NVML)",
    "virtual": "on simulated GPUs",
    "estimate": "as one rank with hollow tensors",
}
ENDINGS = {
    "completed": "completed",
    "crashed": "crashed",
    "timed-out": "timed out",
    "hung": "hung",
    "unsupported": "could not be carried out",
}
_STOPS = {"interrupt": "was interrupted", "ram-cap": "was stopped at its RAM cap"}
_LAYERS = {"redirection": "write redirection", "seccomp": "seccomp", "landlock": "Landlock"}
_MOST_WITHHELD = 12
_LONGEST_CODE = 120
_NETWORK_LIMITS = "writes were withheld, except any by `GET`, by RDMA, or as a datagram from native `sendmsg`"


@dataclass(frozen=True)
class Branch:
    """A process and its place in the tree."""

    process: Process
    # For each level below a root, whether more siblings follow at that level.
    continues: tuple[bool, ...]


def name_of(process: Process | Position) -> str:
    if process.role == "rank" and process.rank is not None:
        return f"rank {process.rank}"
    role = "process" if process.role == "other" else process.role
    return role if process.rank is None else f"{role} of rank {process.rank}"


def kind_of(run: Run) -> str:
    return "estimate" if run.backend == "estimate" else "dry run"


def title_of(run: Run) -> str:
    return kind_of(run) + (f" of the job `{run.job}`" if run.job else "")


def ending_of(run: Run) -> str:
    """The outcome with its setting: `completed 5 steps on the CPU, with 2 stand-ins`."""
    where = f" {BACKENDS[run.backend]}" if run.steps else ""
    return outcome_of(run) + where + (f", with {count(len(run.stand_ins), 'stand-in')}" if run.stand_ins else "")


def outcome_of(run: Run) -> str:
    """`completed 5 steps`, `crashed after 2 of 5 steps`."""
    steps = count(run.steps, "step")
    if run.requested_steps and run.requested_steps > run.steps:
        steps = f"{run.steps:,} of {count(run.requested_steps, 'step')}"
    if run.outcome == "completed":
        return f"completed {steps}" if run.steps else "ended without an optimizer step"
    if run.outcome == "unsupported":
        return ENDINGS[run.outcome]
    ending = _STOPS.get(run.stopped_by or "", ENDINGS[run.outcome])
    return f"{ending} " + (f"after {steps}" if run.steps else "before its first step")


def error_title_of(run: Run) -> str:
    """What cannot be simulated is not the job's fault."""
    return "Where the job stopped" if run.outcome == "unsupported" else "The job's own error"


def setting_of(run: Run) -> list[tuple[str, str]]:
    """How the job was run, as labelled lines of prose."""
    ran = [BACKENDS[run.backend]]
    if run.devices is not None:
        ran.append(count(run.devices, "device"))
    if run.nodes is not None:
        ran.append(f"{count(run.nodes, 'node')} played on one machine")
    if run.launcher:
        ran.append(f"launcher `{run.launcher}`")
    if run.seconds is not None:
        ran.append(f"{run.seconds:,.1f} s")
    facts = [
        ("ran", ", ".join(ran)),
        *(("stood", text) for text in _positions(run)),
        *progress_of(run),
        *(("stand-in", text) for text in stand_ins_of(run)),
        ("versions", ", ".join(f"{name} {version}" for name, version in run.versions.items())),
        ("protection", _protection(run)),
        ("network", _NETWORK_LIMITS if "seccomp" in run.protection else ""),
        *(("withheld", text) for text in withheld_of(run)),
    ]
    return [(label, text) for label, text in facts if text]


def progress_of(run: Run) -> list[tuple[str, str]]:
    """How far into the job the run came, as labelled lines of prose."""
    facts = _reach(run.reached) if run.reached else []
    if run.resume:
        facts.append(("resume", _resumption(run.resume)))
    return [(label, text) for label, text in facts if text]


def _positions(run: Run) -> list[str]:
    """Ranks that stood alike share a line."""
    alike: defaultdict[tuple[str, str], list[Position]] = defaultdict(list)
    for each in run.positions:
        alike[each.role if each.role == "rank" else name_of(each), _standing(each)].append(each)
    lines = []
    for (who, text), members in alike.items():
        ranks = [each.rank for each in members if each.rank is not None]
        lines.append(f"{numbered('rank', ranks) if who == 'rank' else who}: {text}")
    return lines


def _standing(position: Position) -> str:
    if position.activity in ("finished", "exited"):
        return "stopped by the dry run after the last step" if position.activity == "finished" else "had exited"
    ends = dict.fromkeys(f"`{call}`" for call in position.calls[:1] + position.calls[-1:])
    text = position.activity + (f" in {' > '.join(ends)}" if ends else "")
    if position.path is None:
        return f"{text}, " + ("under no line of the project" if position.calls else "and gave no stack")
    return f"{text} at {position.path}:{position.line}" + (
        f", `{shortened(position.code, _LONGEST_CODE)}`" if position.code else ""
    )


def _reach(reach: Reach) -> list[tuple[str, str]]:
    epoch = "a second epoch" + (" (the job has one)" if reach.single_epoch and not reach.second_epoch else "")
    stages = {"validation": reach.validation, "a save": reach.save, epoch: reach.second_epoch}
    reached = [stage for stage, seen in stages.items() if seen]
    missed = [stage for stage, seen in stages.items() if seen is False]
    return [
        ("reached", listing(reached) if reached else ""),
        ("not reached", f"{listing(missed)}; any code that waits for that is unchecked" if missed else ""),
        ("not seen", "a second epoch: no trainer or `DataLoader` fed a step" if reach.second_epoch is None else ""),
    ]


def _resumption(resume: Resumption) -> str:
    if resume.outcome is None:
        why = "the first did not complete" if resume.saved else "the first saved nothing"
        return f"no second pass was started, since {why}; the job's resume code is unchecked"
    ending = ENDINGS[resume.outcome] + ("" if resume.outcome == "completed" else " after")
    did = f"{ending} {count(resume.steps, 'step')}"
    if resume.read:
        return f"the second pass read {_files(resume.read)}, which the first saved, and {did}"
    advice = "; `--resume-args` gives it a flag to resume with" if resume.outcome == "completed" else ""
    return f"the second pass {did}, but read nothing of what the first saved ({_files(resume.saved)}){advice}"


def _files(paths: list[str]) -> str:
    return first_few([f"`{path}`" for path in paths])


def command_of(run: Run) -> str:
    return shlex.join(run.command)


def _protection(run: Run) -> str:
    if not run.protection:
        return "none was reported: the job may have written to your files"
    if run.protection == ["redirection"]:
        return "only Python's own writes were redirected"
    return f"your files were guarded by {listing(_LAYERS.get(layer, layer) for layer in run.protection)}"


def stand_ins_of(run: Run) -> list[str]:
    return [
        f"{each.kind} for `{each.name}`" + (f" at {each.path}:{each.line}" if each.path else "") + f": {each.detail}"
        for each in run.stand_ins
    ]


def withheld_of(run: Run) -> list[str]:
    """Requests come first: a file that native code could not write is mostly a cache of its own."""
    ordered = sorted(run.withheld, key=lambda each: not each.action.isupper())
    lines = []
    for each in ordered[:_MOST_WITHHELD]:
        source = f" at {each.path}:{each.line}" if each.path else f" by `{each.program}`" if each.program else ""
        lines.append(f"`{each.action} {each.target}`{source}" + (f", {each.count:,} times" if each.count > 1 else ""))
    if more := len(ordered[_MOST_WITHHELD:]):
        lines.append(f"{more:,} more, which the JSON format lists")
    return lines


def tree_of(run: Run) -> list[Branch]:
    """Every process once, parents before their children."""
    ordered = sorted(run.processes, key=lambda p: (p.role == "rank", p.rank or 0, p.pid))
    children: defaultdict[int | None, list[Process]] = defaultdict(list)
    for process in ordered:
        children[process.parent_pid].append(process)
    pids = {process.pid for process in ordered}
    branches: list[Branch] = []
    placed: set[int] = set()
    # Reused PIDs can close a cycle that no root leads to, so every process is tried as a root in the end.
    for root in sorted(ordered, key=lambda process: process.parent_pid in pids):
        pending = [Branch(root, ())]
        while pending:
            branch = pending.pop()
            if id(branch.process) in placed:
                continue
            placed.add(id(branch.process))
            branches.append(branch)
            below = [child for child in children[branch.process.pid] if id(child) not in placed]
            pending += [Branch(child, (*branch.continues, child is not below[-1])) for child in reversed(below)]
    return branches
