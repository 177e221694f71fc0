"""Makes one run out of the several starts of a job."""

from dataclasses import dataclass

from auditor.dryrun.attempt import Attempt
from auditor.dryrun.shortening import FirstPass
from auditor.model.recording import Recording
from auditor.model.run import Process, Reach, Run


@dataclass(frozen=True)
class Passes:
    run: Run
    # The one whose processes the run shows.
    recording: Recording
    # By the name that evidence gives them.
    others: dict[str, Recording]

    @property
    def lacked_cuda(self) -> bool:
        return any(recording.lacked_cuda for recording in (self.recording, *self.others.values()))


def combine(first: FirstPass, second: Attempt | None) -> Passes:
    run = first.main.run
    others = {name: each for name, each in (("shortened pass", first.short), ("second pass", second)) if each}
    for name, other in others.items():
        run.reached = _further(run.reached or Reach(), other.run.reached or Reach())
        run.seconds = round((run.seconds or 0) + (other.run.seconds or 0), 1)
        run.protection = [layer for layer in run.protection if layer in other.run.protection]
        known = {(each.action, each.target) for each in run.withheld}
        run.withheld += [each for each in other.run.withheld if (each.action, each.target) not in known]
        named = {(each.kind, each.name) for each in run.stand_ins}
        run.stand_ins += [each for each in other.run.stand_ins if (each.kind, each.name) not in named]
        _show_harm(run, other.run, name)
    if second:
        run.notes += [f"Second pass: {note}" for note in second.run.notes if note not in run.notes]
        if not second.recording.completed:
            run.outcome, run.stopped_by, run.error = second.run.outcome, second.run.stopped_by, second.run.error
            run.positions = second.run.positions
            run.reason = f"In the second pass, on the files that the first one saved: {second.run.reason}"
    return Passes(run, first.main.recording, {name: other.recording for name, other in others.items()})


def _further(one: Reach, other: Reach) -> Reach:
    return Reach(
        validation=one.validation or other.validation,
        save=one.save or other.save,
        second_epoch=other.second_epoch or one.second_epoch,
        single_epoch=one.single_epoch,
    )


def _show_harm(run: Run, other: Run, name: str) -> None:
    """The grid and the process tree must not look clean beside a finding that another pass confirmed."""
    added = False
    for process in other.processes:
        strays = [use for use in process.devices if not use.own]
        twins = [each for each in run.processes if _part_of(each) == _part_of(process)]
        if strays and not twins:
            twins = [
                Process(
                    pid=process.pid, role=process.role, rank=process.rank, node=process.node, command=process.command
                )
            ]
            run.processes += twins
        held = {use.index for twin in twins for use in twin.devices}
        if new := [use for use in strays if use.index not in held]:
            twins[0].devices = sorted([*twins[0].devices, *new], key=lambda use: use.index)
            added = True
        if twins and (process.growth_bytes_per_step or 0) > (twins[0].growth_bytes_per_step or 0):
            twins[0].growth_bytes_per_step = process.growth_bytes_per_step
            run.notes.append(f"The tensor growth of rank {process.rank} is that of the {name}.")
    if added:
        run.gpus += [gpu for gpu in other.gpus if gpu not in run.gpus]
        run.notes.append(f"The GPU grid includes the stray contexts of the {name}, whose processes had other PIDs.")


def _part_of(process: Process) -> tuple[str, int | None, int | None]:
    return process.role, process.rank, process.node
