"""The notes on what a run changed, and on what it could not measure."""

from collections.abc import Iterator

from auditor.dryrun.journals import Journals
from auditor.dryrun.orders import Course
from auditor.dryrun.plan import Plan
from auditor.model.growth import FEWEST_STEPS
from auditor.model.probe_events import Shortened
from auditor.model.recording import Recording
from auditor.model.run import Run


def changes(course: Course, journals: Journals) -> Iterator[str]:
    made = {event.what: event for event in reversed(journals.all(Shortened))}
    clauses = []
    if epoch := made.get("epoch"):
        steps = f"{epoch.step} of its {epoch.whole:,}" if epoch.whole else epoch.step
        clauses.append(f"the epoch was ended after {steps} steps")
    if early := [what for what in ("validation", "save") if f"{what}-time" in made]:
        clauses.append(f"the first {' and '.join(early)} came ahead of schedule")
    if "validation" in made:
        clauses.append(f"validation was ended after {course.validation_batches} batches")
    if clauses:
        yield f"To reach more of the job, {'; '.join(clauses)}. `--whole-epochs` turns this off."


def caveats(plan: Plan, run: Run, recording: Recording, journals: Journals) -> Iterator[str]:
    if plan.backend != "estimate":
        yield from _unmeasured(plan, run, recording)
    if journals.damaged:
        yield f"{journals.damaged} of the probe's records could not be read."
    for folder in plan.request.writable:
        yield f"The job was free to change {folder} (`--writable`)."
    for host in plan.request.allow_network:
        yield f"The job was free to send anything to {host} (`--allow-network`)."


def _unmeasured(plan: Plan, run: Run, recording: Recording) -> Iterator[str]:
    ranks = recording.by_rank.values()
    if recording.completed and run.steps < FEWEST_STEPS:
        taken = f"The job took {run.steps} of the {FEWEST_STEPS} optimizer steps"
        yield f"{taken} that are needed to tell whether memory grows."
    if recording.completed and run.steps and (idle := [str(rank.rank) for rank in ranks if not rank.snapshots]):
        yield f"Rank {' and '.join(idle)} took no optimizer step, so its tensors were not measured."
    asked = plan.request.devices
    if recording.completed and plan.launcher != "plain" and asked not in (None, len(ranks)):
        yield f"`--devices` asked for {asked} ranks, and the job ran {len(ranks)}."
    if plan.launch and plan.launch.several_nodes and plan.request.nodes is None and not plan.plays_nodes:
        yield "The project's command asks for several nodes, and this run had one. `--nodes 2` plays two."
    if not all(snapshot.searched_all for rank in ranks for snapshot in rank.snapshots):
        yield "The job has too many objects to search them all, so a holder of tensors may have gone unnamed."
    if run.total_pss_bytes is None and run.steps:
        yield "The memory of the process tree could not be measured: the run was too short, or this system has no PSS."
