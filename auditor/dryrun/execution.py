"""Carries out a plan, from a private scratch folder to a run and its recording."""

import json
import socket
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion

from auditor.dryrun import landlock
from auditor.dryrun.commands import LOOPBACK, command_for
from auditor.dryrun.environment import environment_for, writable_folders
from auditor.dryrun.host_memory import default_cap
from auditor.dryrun.journals import Journals
from auditor.dryrun.nvml import GpuSampler
from auditor.dryrun.outcome import conclude
from auditor.dryrun.plan import Plan
from auditor.dryrun.releases import find_releases
from auditor.dryrun.running import RunningJob
from auditor.dryrun.summary import Family, processes_of, rank_recordings
from auditor.dryrun.supervisor import Limits, Progress, Supervisor, catching_interrupts
from auditor.dryrun.virtual import virtual_recording
from auditor.frameworks.cuda_calls import cuda_calls
from auditor.model.errors import UsageError
from auditor.model.finding import Location
from auditor.model.growth import FEWEST_STEPS
from auditor.model.probe_events import MemoryMeasured, Note, Orders, PackageLoaded, Spawning, Started
from auditor.model.recording import Recording
from auditor.model.run import Run


def execute(
    plan: Plan, watch: Iterable[Location] = (), on_progress: Callable[[Progress], None] | None = None
) -> tuple[Run, Recording]:
    """`watch` are the lines of which the recording is to say whether they ran."""
    if sys.platform == "win32":
        raise UsageError("a dry run needs Linux; on Windows, use WSL2")
    request = plan.request
    limits = Limits(request.steps, request.timeout, request.max_ram or default_cap())
    gpus = GpuSampler(plan.gpus) if plan.gpus else None
    with (
        catching_interrupts() as signals,
        tempfile.TemporaryDirectory(prefix="audit-", ignore_cleanup_errors=True) as name,
    ):
        scratch, port = Path(name).resolve(), _free_port()
        command = command_for(plan, port, scratch)
        writable = writable_folders(plan, scratch)
        orders = _write_orders(plan, watch, port, scratch, writable)
        environment = environment_for(plan, port, scratch, orders)
        journals = Journals(scratch / "journals")
        with RunningJob(
            command, cwd=plan.cwd, environment=environment, scratch=scratch, writable=writable, gpus=bool(plan.gpus)
        ) as job:
            supervisor = Supervisor(job, journals, limits, gpus)
            ending = supervisor.watch(signals, on_progress)
            # Before the job is ended, since what the kill causes is not the job's doing.
            wrote_files = any((scratch / "shadow").iterdir())
            conclusion = conclude(ending, plan, limits, job, journals, wrote_files=wrote_files, hang=supervisor.hang)
            seconds = supervisor.seconds

    alone = plan.launcher in ("plain", "lightning", "command") and not journals.all(Spawning)
    family = Family(journals, supervisor.memory.members, alone=alone)
    gpu_records = {journal.pid: journal.gpu_records for journal in journals}
    recording = Recording(
        root=plan.root,
        backend=plan.backend,
        outcome=conclusion.outcome,
        by_rank=rank_recordings(family),
        gpu=gpus.finish(family.ranks, gpu_records) if gpus else virtual_recording(plan, family),
        hang=supervisor.hang,
        lacked_cuda=conclusion.lacked_cuda,
    )
    imported = {path for event in journals.all(MemoryMeasured) for path in event.project_files}
    recording.released_at = find_releases(recording, imported)
    starts = journals.all(Started)
    layers = {"redirection": bool(starts) and all(start.redirected for start in starts), "landlock": job.landlocked}
    run = Run(
        backend=plan.backend,
        outcome=conclusion.outcome,
        steps=min((journal.steps for journal in journals if journal.steps), default=0),
        total_pss_bytes=supervisor.memory.total_bytes,
        processes=list(processes_of(family, recording)),
        gpus=recording.gpu.gpus if recording.gpu else [],
        command=[word.encode(errors="replace").decode() for word in command],
        script=plan.job.path or None,
        launcher=plan.launcher,
        devices=len(family.ranks) if recording.completed and family.ranks else plan.devices,
        requested_steps=request.steps,
        seconds=round(seconds, 1),
        reason=conclusion.reason,
        stopped_by=ending if ending in ("timeout", "interrupt", "ram-cap") else None,
        error=conclusion.error,
        protection=[layer for layer, held in layers.items() if held],
        versions={"python": plan.interpreter.version} | {p.name: p.version for p in journals.all(PackageLoaded)},
    )
    from_job = [*(note.text for note in journals.all(Note)), *(recording.gpu.notes if recording.gpu else ())]
    run.notes = list(dict.fromkeys([*plan.notes, *from_job, *_caveats(plan, run, recording, journals)]))
    return run, recording


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind((LOOPBACK, 0))
        return int(listener.getsockname()[1])


def _write_orders(plan: Plan, watch: Iterable[Location], port: int, scratch: Path, writable: list[Path]) -> Path:
    lines: defaultdict[str, set[int]] = defaultdict(set)
    for at in watch:
        lines[at.path].update(range(at.line, at.end_line + 1))
    try:
        calls = cuda_calls(plan.interpreter.torch_version or "")
    except InvalidVersion:
        calls = {}
    for folder in ("journals", "shadow"):
        (scratch / folder).mkdir()
    orders = Orders(
        root=str(plan.root),
        backend=plan.backend,
        steps=plan.request.steps,
        devices=plan.devices if plan.forces_devices else None,
        spawns_ranks=plan.job.launcher == "spawn" or plan.launcher in ("lightning", "command"),
        port=port,
        journals=str(scratch / "journals"),
        shadow=str(scratch / "shadow"),
        writable=[str(folder) for folder in writable],
        watch={path: sorted(numbers) for path, numbers in lines.items()},
        cuda_calls=[asdict(call) for call in calls.values()],
        card=asdict(plan.card) if plan.card else None,
        virtual_gpus=plan.devices if plan.card else 0,
    )
    path = scratch / "orders.json"
    path.write_text(json.dumps(msgspec.structs.asdict(orders)), encoding="utf-8")
    return path


def _caveats(plan: Plan, run: Run, recording: Recording, journals: Journals) -> Iterator[str]:
    ranks = recording.by_rank.values()
    if recording.completed and run.steps < FEWEST_STEPS:
        taken = f"The job took {run.steps} of the {FEWEST_STEPS} optimizer steps"
        yield f"{taken} that are needed to tell whether memory grows."
    if recording.completed and run.steps and (idle := [str(rank.rank) for rank in ranks if not rank.snapshots]):
        yield f"Rank {' and '.join(idle)} took no optimizer step, so its tensors were not measured."
    asked = plan.request.devices
    if recording.completed and plan.launcher != "plain" and asked not in (None, len(ranks)):
        yield f"`--devices` asked for {asked} ranks, and the job ran {len(ranks)}."
    if not all(snapshot.searched_all for rank in ranks for snapshot in rank.snapshots):
        yield "The job has too many objects to search them all, so a holder of tensors may have gone unnamed."
    if journals.damaged:
        yield f"{journals.damaged} of the probe's records could not be read."
    if run.total_pss_bytes is None and run.steps:
        yield "The memory of the process tree could not be measured: the run was too short, or this system has no PSS."
    if "landlock" not in run.protection:
        yield "Landlock is not available here, so writes by native code and by other programs were not stopped."
    elif landlock.version() < 3:
        yield "This kernel's Landlock cannot stop native code from truncating a file."
    for folder in plan.request.writable:
        yield f"The job was free to change {folder} (`--writable`)."
