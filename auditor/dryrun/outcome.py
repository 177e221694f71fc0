"""Says how a run ended, why, and whose fault that was."""

import re
import signal
from dataclasses import dataclass

from auditor.dryrun.hangs import blames_a_peer
from auditor.dryrun.journals import Journals
from auditor.dryrun.plan import Plan
from auditor.dryrun.running import RunningJob
from auditor.dryrun.supervisor import Ending, Limits
from auditor.dryrun.virtual.limits import beyond_simulation, lacks_gpus
from auditor.model.collectives import Hang
from auditor.model.probe_events import Failed
from auditor.model.run import Outcome
from auditor.model.units import format_bytes

_OUTPUT_LINES = 30
_LONGEST_MESSAGE = 300
_LACK_OF_CUDA = re.compile(
    "|".join(
        (
            "not compiled with CUDA",
            "not linked with support for cuda",
            "No CUDA GPUs are available",
            "Found no NVIDIA driver",
            "without ATen_cuda",
            "doesn't have NCCL built in",
            "NCCL is only supported with GPUs",
            "has no attribute '_cuda_",
            "deserialize object on a CUDA device",
            "CUDAAccelerator` can not run",
            "No supported gpu backend",
            "needs a non-CPU accelerator",
            "Cannot access accelerator device when none is available",
            "with arguments from the 'CUDA' backend",
            "dummy base class",
            "no visible CUDA devices",
            r"(assert|%|/) .*cuda\.(is_available|device_count)\(",
            r"\b(cuda|gpus?) (is |are )?(not available|not found|unavailable|required)",
            r"\b(requires?|needs?|no) (an? |at least \w+ )?(cuda|gpus?)\b",
        )
    ),
    re.IGNORECASE,
)
_FROM_MADE_UP_VALUES = ("AssertionError", "IndexError", "RuntimeError", "ValueError", "ZeroDivisionError")
_SMALLER = " Give it a smaller model. `audit estimate` finds the GPU memory of the full-size one without the RAM."
_NATIVE_NOT_FOUND = re.compile("No such file or directory|Directory nonexistent")


@dataclass(frozen=True)
class Conclusion:
    outcome: Outcome
    reason: str | None = None
    error: str | None = None
    lacked_cuda: bool = False


def conclude(
    ending: Ending,
    plan: Plan,
    limits: Limits,
    job: RunningJob,
    journals: Journals,
    *,
    wrote_files: bool,
    hang: Hang | None = None,
) -> Conclusion:
    output = "\n".join(job.output.rstrip().split("\n")[-_OUTPUT_LINES:]) or None
    if hang:
        return Conclusion("hung", hang.reason)
    if ending == "interrupt":
        return Conclusion("timed-out", "The run was interrupted.", output)
    if ending == "ram-cap":
        reason = f"The job was ended for using more than {format_bytes(limits.memory_bytes)} of RAM (`--max-ram`)."
        return Conclusion("crashed", reason + _SMALLER * (plan.backend != "estimate"), output)
    if ending == "timeout":
        reason = f"The job was ended after {limits.seconds:g} s (`--timeout`)"
        stepped = any(journal.steps for journal in journals)
        return Conclusion("timed-out", reason + ("." if stepped else ", before any `torch.optim` step."), output)
    if ending == "rank-failed" or (ending == "exited" and (job.status or _failures(job, journals))):
        return _crash(plan, job, journals, output, wrote_files)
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


def _failures(job: RunningJob, journals: Journals) -> list[tuple[Failed, str]]:
    """The errors that ended a rank or the job, each with who raised it. Later ones follow from the first."""
    names = {job.pid: "The job"} | {pid: f"Rank {identity.rank}" for pid, identity in journals.ranks().items()}
    failures = [
        (failure, names.get(journal.pid, "The job"))
        for journal in journals
        for failure in journal.all(Failed)
        # A helper process may fail by design, unless it is the project's own code and the job failed with it.
        if journal.pid in names or (failure.at and job.status)
    ]
    return sorted(failures, key=lambda pair: (blames_a_peer(pair[0].message), pair[0].time))


def _crash(plan: Plan, job: RunningJob, journals: Journals, output: str | None, wrote_files: bool) -> Conclusion:
    failures = _failures(job, journals)
    if failures:
        failure, who = failures[0]
        message = next(filter(None, map(str.strip, failure.message.split("\n"))), "")[:_LONGEST_MESSAGE]
        where = f" at {failure.at}" if failure.at else ""
        reason = f"{who} raised {failure.exception}{where}" + (f": {message}" if message else ".")
        error: str | None = failure.traceback.rstrip()
        # The cause of these is in the source line, just above the exception's name.
        wordless = failure.exception in ("AssertionError", "ZeroDivisionError")
        clue = "\n".join([failure.message, *(failure.traceback.split("\n")[-4:] if wordless else ())])
    else:
        reason, error, clue = _exit_reason(job.status), output, "\n".join((output or "").split("\n")[-3:])
    if plan.backend == "cpu" and _LACK_OF_CUDA.search(clue):
        where = f" at {failures[0][0].at}" if failures and failures[0][0].at else ""
        reason = f"The job needs CUDA{where}, and this run had only the CPU."
        return Conclusion("unsupported", reason, error, lacked_cuda=True)
    if plan.card and lacks_gpus(clue):
        had = "1 GPU" if plan.devices == 1 else f"{plan.devices} GPUs"
        return Conclusion("crashed", f"{reason.rstrip('.')}. The run presented {had}; `--devices` sets that.", error)
    if plan.card:
        first, lacks_cuda = failures[0][0] if failures else None, bool(_LACK_OF_CUDA.search(clue))
        if limit := beyond_simulation(first, clue, journals, lacks_cuda=lacks_cuda):
            return Conclusion("unsupported", limit, error)
    if job.landlocked and "Permission denied" in clue and "[Errno 13]" not in clue:
        reason = (
            "The job was denied a file, probably because native code tried to write where the dry run protects your "
            "files. `--writable DIR` lets it write to a folder."
        )
        return Conclusion("unsupported", reason, error)
    if wrote_files and _NATIVE_NOT_FOUND.search(clue) and "[Errno 2]" not in clue:
        reason = (
            f"{reason.rstrip('.')}. The dry run may be the cause: native code and other programs do not see the files "
            "that the job has written, unless their folder is `--writable`."
        )
    elif plan.backend == "estimate" and failures and failures[0][0].exception in _FROM_MADE_UP_VALUES:
        reason = f"{reason.rstrip('.')}. The estimate may be the cause: large tensors hold only zeros."
    return Conclusion("crashed", reason, error)


def _exit_reason(status: int | None) -> str:
    if status is None or status >= 0:
        return f"The job exited with status {status}."
    return f"The job was ended by a signal: {signal.strsignal(-status) or -status}."
