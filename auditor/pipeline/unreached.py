"""The parts of a job that an estimate's steps did not reach, as doubts."""

from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from auditor.analysis.domain.conditions import OutOfBudget
from auditor.analysis.jobs.interpreting import analyse_job, refill_budget, room_to_analyse
from auditor.analysis.queries.unreached import evaluates, gathering_saves, unreached_passes
from auditor.analysis.timeline.timeline import Timeline
from auditor.dryrun.plan import Plan
from auditor.model.estimate import Coverage
from auditor.model.finding import Location
from auditor.model.launch import Argument, Launch
from auditor.model.run import Reach, Run
from auditor.pipeline.launch_choice import Scanned
from auditor.sources.project import Project
from auditor.sources.python.store import ModuleStore, default_cache_dir
from auditor.sources.versions.resolving import resolve_versions

_MOST_NAMED = 3


class Unreached:
    def __init__(self, found: Scanned, plan: Plan) -> None:
        self._found, self._plan = found, plan

    def doubts(self, run: Run, coverage: Coverage) -> Iterator[str]:
        # A job that came to its own end has nothing left to do.
        if run.steps < self._plan.request.steps:
            return
        reached = run.reached or Reach()
        if coverage.validates and not reached.validation:
            yield _doubt("the trainer's validation")
            coverage = replace(coverage, validates=False)
        places, sees_evaluation = self._scanned(coverage, shards=(run.devices or 1) > 1 and not reached.save)
        if places:
            more = f" and {len(places) - _MOST_NAMED} more" if len(places) > _MOST_NAMED else ""
            yield _doubt(f"the model's use at {', '.join(places[:_MOST_NAMED])}{more}")
        elif coverage.unread_loaders and not sees_evaluation and coverage.validates is None:
            yield _doubt(f"the batches of the `DataLoader` at {coverage.unread_loaders[0]}")

    def _scanned(self, coverage: Coverage, *, shards: bool) -> tuple[list[str], bool]:
        """With `shards`, a save that gathers them is among the places."""
        # A job whose scan failed is among the audit's unfinished ones.
        if all(job.path != self._found.job.path for job in self._found.audit.jobs):
            return [], False
        with room_to_analyse():
            timeline = self._timeline
            refill_budget()
            try:
                found = [*unreached_passes(timeline, coverage), *(gathering_saves(timeline) if shards else ())]
                places = [f"{at.path}:{at.line}" for at in found]
            except OutOfBudget:
                places = [self._found.job.path]
            return list(dict.fromkeys(places)), evaluates(timeline)

    @cached_property
    def _timeline(self) -> Timeline:
        """Of the job under the command that was run, since its flags decide which parts it has."""
        found, plan = self._found, self._plan
        script, at = found.root / found.job.path, Location(found.job.path)
        given = tuple(Argument(word, at) for word in plan.request.arguments)
        launch = replace(
            found.launch or Launch("plain", found.job.path, at),
            arguments=found.launch.arguments if found.launch and not plan.recipe else given,
            environment=tuple((name, Argument(value, at)) for name, value in plan.environ.items()),
            presumed=False,
        )
        versions = resolve_versions(found.root, script, assume=found.settings.assume)
        with ModuleStore(default_cache_dir(), max_file_bytes=found.settings.max_file_bytes) as store:
            return analyse_job(Project(found.root, found.settings), store, script, versions, [launch]).timeline


def _doubt(part: str) -> str:
    return f"The steps did not reach {part}, which may need more. Raise `--steps` until they do."
