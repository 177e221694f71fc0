"""Makes a run and a recording out of one start of a job, once it has been ended."""

from auditor.dryrun.attempt import Attempt, reach_of, steps_of, with_breaks
from auditor.dryrun.caveats import caveats, changes
from auditor.dryrun.crashes import errors_of
from auditor.dryrun.exchanges import add_exchanges
from auditor.dryrun.journals import Journals
from auditor.dryrun.nodes import refuse_ignored_node
from auditor.dryrun.orders import Course
from auditor.dryrun.outcome import Conclusion
from auditor.dryrun.plan import Plan
from auditor.dryrun.protection import landlock
from auditor.dryrun.protection.account import gaps_in, withheld_in
from auditor.dryrun.protection.blame import reconsider
from auditor.dryrun.remedies import with_remedies
from auditor.dryrun.source_facts import add_source_facts
from auditor.dryrun.summary import Family, family_of, on_nodes, processes_of, rank_recordings, sightings_of
from auditor.dryrun.supervisor import Ending, Supervisor
from auditor.dryrun.virtual import virtual_recording
from auditor.model.probe_events import MemoryMeasured, NodeIgnored, Note, PackageLoaded, Started, StoodIn
from auditor.model.recording import Recording
from auditor.model.run import Run, StandIn
from auditor.probe.file_names import portable, printable


def results_of(plan: Plan, course: Course, supervisor: Supervisor, ending: Ending, conclusion: Conclusion) -> Attempt:
    job, journals = supervisor.job, supervisor.journals
    refuse_ignored_node(journals.all(NodeIgnored))
    conclusion = with_remedies(reconsider(conclusion, ending, plan, supervisor), ending, plan, supervisor)
    family = family_of(plan, supervisor)
    recording = _recording_of(plan, supervisor, family, conclusion)
    starts = journals.all(Started)
    is_redirected = bool(starts) and all(start.redirected for start in starts)
    run = Run(
        backend=plan.backend,
        outcome=conclusion.outcome,
        steps=min(filter(None, map(steps_of, journals)), default=0),
        total_pss_bytes=supervisor.memory.total_bytes,
        processes=list(processes_of(family, recording)),
        gpus=recording.gpu.gpus if recording.gpu else [],
        command=[printable(portable(word)) for word in job.command],
        script=plan.job.path or None,
        launcher=plan.launcher,
        devices=len(family.ranks) if recording.completed and family.ranks else plan.devices * plan.played_nodes,
        nodes=plan.nodes if plan.plays_nodes else None,
        requested_steps=plan.request.steps,
        seconds=round(supervisor.seconds, 1),
        reason=conclusion.reason,
        stopped_by=ending if ending in ("timeout", "interrupt", "ram-cap") else None,
        error=conclusion.error,
        positions=conclusion.positions,
        protection=["redirection"] * is_redirected + job.layers,
        withheld=withheld_in(job.withheld, plan.root),
        stand_ins=recording.stand_ins,
        versions={"python": plan.interpreter.version} | recording.versions,
        reached=reach_of(journals),
    )
    from_job = [*(note.text for note in journals.all(Note)), *(recording.gpu.notes if recording.gpu else ())]
    notes = [*plan.notes, *from_job, *changes(course, journals), *caveats(plan, run, recording, journals)]
    notes += gaps_in(job.layers, min(landlock.version(), job.policy.landlock))
    run.notes = list(dict.fromkeys(notes))
    return Attempt(run, recording, journals, supervisor.scratch, conclusion.lacked_room)


def _recording_of(plan: Plan, supervisor: Supervisor, family: Family, conclusion: Conclusion) -> Recording:
    journals, gpus = supervisor.journals, supervisor.gpus
    gpu_records = {journal.pid: journal.gpu_records for journal in journals}
    recording = Recording(
        root=plan.root,
        backend=plan.backend,
        outcome=conclusion.outcome,
        by_rank={rank: with_breaks(seen, journals) for rank, seen in rank_recordings(family).items()},
        gpu=on_nodes(gpus.finish(family.ranks, gpu_records), plan, family) if gpus else virtual_recording(plan, family),
        hang=supervisor.hang,
        errors=errors_of(supervisor.job, family),
        taken=list(plan.recipe.taken) if plan.recipe else [],
        lacked_cuda=conclusion.lacked_cuda,
        has_own_size=plan.has_own_size,
        nodes=plan.played_nodes,
        versions={package.name: package.version for package in journals.all(PackageLoaded)},
        is_whole=not any(note.is_failure for note in journals.all(Note)),
        stand_ins=_stand_ins_of(journals),
        seen=sightings_of(family),
    )
    imported = {path for event in journals.all(MemoryMeasured) for path in event.project_files}
    add_source_facts(recording, imported)
    add_exchanges(recording, imported)
    return recording


def _stand_ins_of(journals: Journals) -> list[StandIn]:
    """Every process that meets one reports it."""
    first: dict[tuple[str, str], StandIn] = {}
    for event in sorted(journals.all(StoodIn), key=lambda event: (not event.stand_in.path, event.time)):
        first.setdefault((event.stand_in.kind, event.stand_in.name), event.stand_in)
    return list(first.values())
