"""Adds to the reason for a failed run what would let the job start: packages, or stand-ins."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from auditor.dryrun import symptoms
from auditor.dryrun.crashes import Crash, find_crash
from auditor.dryrun.missing_packages import missing_packages
from auditor.dryrun.outcome import Conclusion
from auditor.dryrun.plan import Plan
from auditor.dryrun.supervisor import Ending, Supervisor

_OFFER_INPUTS = "If this machine lacks the data or the weights, `--stand-ins` makes them up."
_OFFER_SAMPLE = (
    "state one of its samples in `--sample` or the setting `sample`: `'float32[3,32,32], int64<10'` for a tuple, or "
    "`'image=float32[3,32,32], label=int64<10'` for a dict."
)
_OFFER_SIZE = "`--stand-ins` makes the model small."
_OFFER_LESS = "Give it a smaller batch, shorter sequences or fewer loader workers."
_OFFER_ESTIMATE = "`audit estimate` finds the GPU memory of the full-size job without the RAM."
_MOST_NAMED = 30


def with_remedies(conclusion: Conclusion, ending: Ending, plan: Plan, supervisor: Supervisor) -> Conclusion:
    if ending == "ram-cap":
        remedies = list(_for_ram(plan))
    elif ending in ("exited", "rank-failed") and not conclusion.lacked_room:
        crash = find_crash(supervisor.job, supervisor.journals, supervisor.deaths)
        remedies = list(_for_crash(crash, plan)) if crash else []
    else:
        remedies = []
    if not remedies or not conclusion.reason:
        return conclusion
    return replace(conclusion, reason=" ".join([f"{conclusion.reason.rstrip('.')}.", *remedies]))


def _for_ram(plan: Plan) -> Iterator[str]:
    if plan.backend != "estimate":
        yield _OFFER_LESS if plan.request.stand_ins else _OFFER_SIZE
        yield _OFFER_ESTIMATE


def _for_crash(crash: Crash, plan: Plan) -> Iterator[str]:
    error = f"{crash.failure.exception}: {crash.clue}" if crash.failure else crash.clue
    if symptoms.lacks_package(error):
        yield from _for_packages(crash, plan)
    elif symptoms.lacks_ram(error):
        yield from _for_ram(plan)
    elif not plan.request.stand_ins:
        yield from [_OFFER_INPUTS] if symptoms.lacks_files(error) else []
    elif crash.failure and crash.failure.dataset and not plan.request.sample:
        yield f"If stand-ins cannot serve `{crash.failure.dataset}`, {_OFFER_SAMPLE}"


def _for_packages(crash: Crash, plan: Plan) -> Iterator[str]:
    missing = missing_packages(plan, crash.failure)
    if missing.needed:
        yield f"{plan.interpreter.executable} lacks these packages that the job imports: {_named(missing.needed)}."
    if missing.maybe_needed:
        yield f"Parts of the job that may not run import these, which are missing: {_named(missing.maybe_needed)}."
    if missing.needed:
        yield "`--python EXE` names another Python."


def _named(names: Iterable[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    more = f" and {len(quoted) - _MOST_NAMED} more" if len(quoted) > _MOST_NAMED else ""
    return ", ".join(quoted[:_MOST_NAMED]) + more
