"""Says how a run ended, why, and whose fault that was."""

from dataclasses import dataclass, field, replace

from auditor.dryrun import symptoms
from auditor.dryrun.crashes import Crash, find_crash
from auditor.dryrun.plan import Plan
from auditor.dryrun.positions import positions_of
from auditor.dryrun.scratch import MORE_ROOM, Scratch
from auditor.dryrun.supervisor import Ending, Supervisor
from auditor.dryrun.virtual.limits import beyond_simulation, lacks_gpus
from auditor.model.run import Outcome, Position
from auditor.model.units import format_bytes
from auditor.probe.shared_names import NO_GPUS


@dataclass(frozen=True)
class Conclusion:
    outcome: Outcome
    reason: str | None = None
    error: str | None = None
    lacked_cuda: bool = False
    lacked_room: bool = False
    positions: list[Position] = field(default_factory=list)


def conclude(ending: Ending, plan: Plan, supervisor: Supervisor) -> Conclusion:
    """The job must still be running."""
    conclusion = _conclude(ending, plan, supervisor)
    if conclusion.outcome in ("timed-out", "hung") and not supervisor.hang:
        return replace(conclusion, positions=positions_of(plan, supervisor))
    return conclusion


def _conclude(ending: Ending, plan: Plan, supervisor: Supervisor) -> Conclusion:
    job, journals, limits = supervisor.job, supervisor.journals, supervisor.limits
    output = job.last_lines
    if ending == "disk-full":
        reason = f"The job was ended for lack of disk space. {_where_it_writes(supervisor.scratch)} {MORE_ROOM}"
        return Conclusion("crashed", reason, output, lacked_room=True)
    if supervisor.hang:
        return Conclusion("hung", supervisor.hang.reason)
    if ending == "interrupt":
        return Conclusion("timed-out", "The run was interrupted.", output)
    if ending == "ram-cap":
        reason = f"The job was ended for using more than {format_bytes(limits.memory_bytes)} of RAM (`--max-ram`)."
        return Conclusion("crashed", reason, output)
    if ending == "timeout":
        reason = f"The job was ended after {limits.seconds:g} s (`--timeout`)"
        stepped = any(journal.steps for journal in journals)
        return Conclusion("timed-out", reason + ("." if stepped else ", before any `torch.optim` step."), output)
    if ending in ("rank-failed", "exited") and (crash := find_crash(job, journals, supervisor.deaths)):
        return _beyond_the_dry_run(crash, plan, supervisor) or _with_likely_cause(crash, plan, supervisor.scratch)
    if not journals.by_pid:
        reason = "The probe was loaded by no process. `python -I`, `-E`, `-S` and a replaced `PYTHONPATH` keep it out."
        return Conclusion("unsupported", reason, output)
    ranks = journals.ranks()
    if ending == "stragglers" and any(0 < journals.by_pid[pid].steps < limits.steps for pid in ranks):
        return Conclusion("hung", "Some ranks finished their steps, and the others stopped advancing.", output)
    if ending == "stragglers" and len(ranks) < journals.expected_ranks():
        reason = f"Only {len(ranks)} of {journals.expected_ranks()} ranks reported to the probe."
        return Conclusion("unsupported", reason, output)
    return Conclusion("completed")


def _beyond_the_dry_run(crash: Crash, plan: Plan, supervisor: Supervisor) -> Conclusion | None:
    """For a job that would not have failed on its own."""
    where = f" at {crash.failure.at}" if crash.failure and crash.failure.at else ""
    if crash.failure and crash.failure.origin == "stand-in":
        error = f"{crash.failure.exception}: {crash.failure.message}"
        reason = f"A stand-in failed{where}, which is a limit of the auditor: {error}"
        return Conclusion("unsupported", reason, crash.error)
    if plan.backend == "cpu" and symptoms.lacks_cuda(crash.clue):
        reason = f"The job needs CUDA{where}, and this run had only the CPU."
        return Conclusion("unsupported", reason, crash.error, lacked_cuda=True)
    if plan.card and lacks_gpus(crash.clue, supervisor.journals, plan.devices):
        had = "1 GPU" if plan.devices == 1 else f"{plan.devices} GPUs"
        return _crashed(crash, f"The run presented {had}{' on each node' * plan.plays_nodes}; `--devices` sets that.")
    if plan.card and (why := beyond_simulation(crash.failure, crash.clue, supervisor.journals)):
        return Conclusion("unsupported", why, crash.error)
    if plan.card and crash.failure and (crash.failure.origin, crash.failure.message) == ("library", NO_GPUS):
        return _crashed(crash, "The job hid its own GPUs, through `CUDA_VISIBLE_DEVICES`.")
    if supervisor.job.landlocked and symptoms.native_code_was_denied(crash.clue):
        reason = (
            "The job was denied a file, probably because native code tried to write where the dry run protects your "
            "files. `--writable DIR` lets it write to a folder."
        )
        return Conclusion("unsupported", reason, crash.error)
    return None


def _with_likely_cause(crash: Crash, plan: Plan, scratch: Scratch) -> Conclusion:
    if symptoms.lacks_room(crash.error or ""):
        return replace(_crashed(crash, f"The dry run may be the cause. {_where_it_writes(scratch)}"), lacked_room=True)
    if symptoms.lacks_input(crash.clue):
        return _crashed(crash, "A dry run gives the job no input; `--command 'yes | python ...'` can supply some.")
    if plan.backend == "estimate" and crash.failure and crash.failure.from_made_up_values:
        return _crashed(crash, "The estimate may be the cause: large tensors hold only zeros.")
    return Conclusion("crashed", crash.reason, crash.error)


def _crashed(crash: Crash, remark: str) -> Conclusion:
    return Conclusion("crashed", f"{crash.reason.rstrip('.')}. {remark}", crash.error)


def _where_it_writes(scratch: Scratch) -> str:
    return f"What it writes goes to {scratch.parent}, which had {format_bytes(scratch.room_bytes)} free."
