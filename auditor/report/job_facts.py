"""What every format says about a job that the scan found."""

from auditor.model.finding import Related
from auditor.model.job import Job

_PROCESSES = {
    "firm": "multi-process",
    "weak": "multi-process only if it is launched so; device findings have medium confidence at most",
    "none": "single process, so the rules about ranks and devices are silent",
}


def kind_of(job: Job) -> str:
    return "training job" if job.trains else "entry point; no backward pass or optimizer step was reached"


def facts_of(job: Job) -> list[tuple[str, list[str]]]:
    """Labels, each with its lines of prose. A label with nothing to say is left out."""
    launch: str = "plain Python" if job.launcher == "plain" else job.launcher
    if job.devices is not None:
        launch += f"; the script asks for {job.devices} device{'' if job.devices == 1 else 's'}"
    unselected = ["no selection was seen"] if job.uses_cuda and job.multi_process != "none" else []
    facts: list[tuple[str, list[str]]] = [
        ("frameworks", [", ".join(job.frameworks)] if job.frameworks else []),
        ("launcher", [launch]),
        ("processes", [_PROCESSES[job.multi_process]]),
        ("because", _placed(job.evidence)),
        ("CUDA", ["used where it is available" if job.uses_cuda else "no use was seen"]),
        ("device", _placed(job.selections) or unselected),
        ("assumed", job.assumptions),
        ("left free", [", ".join(f"`{name.strip('`')}`" for name in job.inputs)] if job.inputs else []),
        ("not followed", _placed(job.unresolved)),
        ("cut short", job.limits),
    ]
    return [(label, lines) for label, lines in facts if lines]


def _placed(links: list[Related]) -> list[str]:
    return [f"{link.path}:{link.line}: {link.message}" if link.path else link.message for link in links]
