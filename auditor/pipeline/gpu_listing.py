"""Who holds memory on which GPU, now or in saved `nvidia-smi` output."""

from pathlib import Path

from auditor.dryrun.nvml.gateway import Nvml, NvmlUnavailable
from auditor.dryrun.nvml.live_processes import declared_ranks, name_holders
from auditor.dryrun.nvml.running_jobs import blind_spots, diagnose
from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.model.gpu_recording import GpuListing, GpuRecording
from auditor.model.recording import Recording
from auditor.model.run import Process, Run
from auditor.pipeline.assembly import complete
from auditor.rule.registry import find_rule
from auditor.sources.nvidia_smi.table import read_listing


def gpus(saved: Path | None = None) -> Audit:
    """Diagnose the jobs on this machine's GPUs, or those in a file of `nvidia-smi` output."""
    listing = _read_driver() if saved is None else read_listing(saved)
    seen = diagnose(listing.gpus, declared_ranks(listing.gpus) if saved is None else {})
    unseen = blind_spots(listing.gpus)
    run = Run(
        backend="nvml",
        outcome="unsupported" if unseen else "completed",
        steps=0,
        processes=_processes(listing, seen),
        gpus=seen.gpus,
        reason=" ".join(unseen) or None,
        notes=[*listing.notes, *seen.notes],
    )
    recording = Recording(root=Path.cwd(), backend=run.backend, outcome=run.outcome, gpu=seen)
    rule = find_rule("stray-context")
    findings = [rule.finding(fault) for fault in rule.observe(recording, [])] if rule.observe else []
    audit = complete(Audit(command="gpus", findings=findings, run=run), recording.root)
    # The jobs on a GPU have nothing to do with the folder that the command runs in.
    audit.project = saved.name if saved and saved != Path("-") else ""
    audit.commit = None
    return audit


def _read_driver() -> GpuListing:
    try:
        with Nvml() as nvml:
            states = nvml.read()
        if not states:
            raise NvmlUnavailable("the NVIDIA driver lists no GPU")
    except NvmlUnavailable as error:
        raise UsageError(
            f"cannot read this machine's GPUs: {error.reason}. `--from FILE` reads another machine's nvidia-smi output"
        ) from error
    name_holders(states)
    return GpuListing(states)


def _processes(listing: GpuListing, seen: GpuRecording) -> list[Process]:
    names = {holder.pid: holder.name for gpu in listing.gpus for holder in gpu.holders}
    return [
        Process(pid=pid, role=context.role, rank=context.rank, devices=seen.device_uses(pid), command=names[pid])
        for pid, context in sorted({context.pid: context for context in seen.contexts}.items())
    ]
