"""A dry run: scan a script, run it for a few steps, and judge the findings by what happened."""

import dataclasses
import os
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from auditor.dryrun.commands import script_in
from auditor.dryrun.execution import execute_passes
from auditor.dryrun.interrupts import catching_interrupts
from auditor.dryrun.plan import Plan, Request, Variant, make_plan
from auditor.dryrun.supervisor import Progress
from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.model.job import Job
from auditor.pipeline.job_choice import Options, choose_jobs, entered, given, stand_ins_of
from auditor.pipeline.last_scan import last_scanned
from auditor.pipeline.launch_choice import launches_in_command, scan_for_a_run
from auditor.pipeline.scanning import scan
from auditor.pipeline.trials import current_trial
from auditor.sources.files.reading import absolute, is_folder, relative_name
from auditor.sources.project import Project, find_root
from auditor.sources.settings import load_settings
from auditor.sources.settings.jobs import NamedJob

__all__ = ["Progress", "choose_script", "dryrun"]

_MOST_LISTED = 20


def dryrun(
    script: Path | str | None = None,
    arguments: Sequence[str] = (),
    *,
    jobs: Sequence[str] = (),
    root: Path | str | None = None,
    devices: int | None = None,
    nodes: int | None = None,
    steps: int | None = None,
    backend: str | None = None,
    gpu: str | None = None,
    python: str | None = None,
    timeout: float | None = None,
    command: str | None = None,
    max_ram: int | None = None,
    stand_ins: bool | None = None,
    sample: str | None = None,
    writable: Sequence[Path] = (),
    allow_network: Sequence[str] = (),
    whole_epochs: bool | None = None,
    resume: bool | None = None,
    resume_args: str | None = None,
    paths: Sequence[Path | str] = (),
    diff: str | None = None,
    baseline: Path | str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    follow_launch: bool = True,
) -> Audit:
    """Runs the user's code. The parameters are the options of `audit dryrun`, and `paths` are those of `--scan`.

    None leaves an option to the settings. `follow_launch` lets a Python script that is given no arguments take those
    of the project's launch command.
    """
    options = given(
        arguments=arguments,
        devices=devices,
        nodes=nodes,
        steps=steps,
        backend=backend,
        gpu=gpu,
        python=python,
        timeout=timeout,
        command=command,
        max_ram=max_ram,
        stand_ins=stand_ins,
        sample=sample,
        writable=writable,
        allow_network=allow_network,
        whole_epochs=whole_epochs,
        resume=resume,
        resume_args=resume_args,
        on_progress=on_progress,
        follow_launch=follow_launch,
    )
    root = None if root is None else Path(root)
    named = choose_jobs(script, jobs, command=command, root=root)
    if len(named) > 1 and (arguments or command is not None):
        raise UsageError("arguments and `--command` are for one job; name it: `audit dryrun NAME`")
    alone = len(named) < 2 and not paths and diff is None and baseline is None
    runs: dict[str | None, Callable[[], Audit]]
    if named:
        root = find_root([], root)
        runs = {job.name: partial(_run_named, job, root, options, alone=alone) for job in named}
    else:
        script = choose_script(script, command=command, root=root)
        root = find_root([script], root)
        runs = {None: partial(_run, script=script, root=root, alone=alone, **options)}
    if alone:
        return next(iter(runs.values()))()
    from auditor.pipeline.several_runs import SeveralRuns

    return SeveralRuns(root, runs).audit(paths, diff=diff, baseline=baseline)


def _run_named(job: NamedJob, root: Path, options: Options, *, alone: bool) -> Audit:
    # At a merge base, the settings may give the job otherwise.
    job = next((each for each in load_settings(root).jobs if each.name == job.name), job)
    if show := options.get("on_progress"):
        options = options | {"on_progress": lambda now: show(dataclasses.replace(now, job=job.name))}
    with entered(job, root, options) as merged:
        return _run(name=job.name, root=root, alone=alone, **merged)


def _run(
    *,
    name: str | None = None,
    script: Path | None = None,
    root: Path,
    alone: bool,
    follow_launch: bool,
    resume_args: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Audit:
    """Unless the audit is to stand `alone`, it keeps the silenced findings, and each place of a fault apart."""
    resumes: Options = {} if resume_args is None else {"resume": True}
    request = Request(**options | resumes | stand_ins_of(options, load_settings(root)))
    resume_arguments = _words_of(resume_args or "")
    script = choose_script(script, command=request.command, root=root)
    found = scan_for_a_run(script, request.arguments, root=root, command=request.command, follow_launch=follow_launch)
    audit, root, job, settings = found.audit, found.root, found.job, found.settings
    # Not earlier: the scan imports most of these while it waits for its parser to start.
    from auditor.pipeline.assembly import complete
    from auditor.pipeline.suppression import apply_suppressions
    from auditor.pipeline.verdicts import judge, lines_to_watch
    from auditor.rule.registry import choose_rules

    trial = current_trial.get()

    def plan_of(job: Job) -> Plan:
        plan = make_plan(job, request, root=found.root, cwd=Path.cwd(), environ=os.environ, recipe=found.recipe)
        return dataclasses.replace(plan, variant=Variant(files=trial.files)) if trial else plan

    plan = plan_of(job)
    audit.command = "dryrun"
    watch = list(lines_to_watch(audit.findings))
    with catching_interrupts():
        passes = execute_passes(plan, watch, on_progress, resume_arguments=resume_arguments)
        if passes.lacked_cuda and request.backend == "auto":
            # The scan took it for a CPU job, and the run knows better.
            plan = plan_of(replace(job, uses_cuda=True))
            passes = execute_passes(plan, watch, on_progress, resume_arguments=resume_arguments)
    if trial:
        trial.recordings.append(passes.recording)
    audit.run = replace(passes.run, job=name)
    audit.run.notes += found.notes
    judge(audit, passes.recording, choose_rules(settings.select, settings.ignore), passes.others)
    judged = audit.findings = [replace(finding, job=name) for finding in audit.findings]
    apply_suppressions(audit, root)
    audit.run.notes += [
        f"A comment silences what the run confirmed at {finding.path}:{finding.line}: {finding.message}."
        for finding in judged
        if finding.verdict == "confirmed" and finding not in audit.findings
    ]
    audit.findings = audit.findings if alone else judged
    variables = found.recipe.environment if found.recipe else None
    return complete(audit, root, variables=variables, merge=alone and not trial)


def _words_of(resume_args: str) -> list[str]:
    try:
        return shlex.split(resume_args)
    except ValueError as error:
        raise UsageError(f"cannot read `--resume-args`: {str(error).lower()}") from None


def choose_script(script: Path | str | None, *, command: str | None = None, root: Path | None = None) -> Path:
    """The one named, else the one in `command`, else the one last scanned from here, else the only entry point."""
    cwd = Path.cwd()
    script = None if script is None else Path(script)
    if script is None and command is not None:
        script = _script_of(command, find_root([cwd], root))
    if script is not None and not is_folder(script):
        return absolute(script)
    folder = absolute(script or cwd)
    candidates = (last_scanned(cwd) if script is None else []) or _entry_points(folder, root)
    if not candidates:
        raise UsageError(f"there is no training script in {folder}; name the one to run: `audit dryrun SCRIPT`")
    if len(candidates) > 1:
        names = sorted(relative_name(candidate, cwd) for candidate in candidates)
        more = [f"and {len(names) - _MOST_LISTED} more"] if len(names) > _MOST_LISTED else []
        listing = "".join(f"\n  {name}" for name in names[:_MOST_LISTED] + more)
        raise UsageError(f"there are {len(names)} scripts to choose from; name one: `audit dryrun SCRIPT`{listing}")
    return candidates[0]


def _script_of(command: str, root: Path) -> Path | None:
    """The one that it names, else the only one that it starts through a shell script or a command of the project."""
    if script := script_in(command, Path.cwd(), root):
        return script
    started = {launch.script for launch in launches_in_command(Project(root, load_settings(root)), command)}
    return root / started.pop() if len(started) == 1 else None


def _entry_points(folder: Path, root: Path | None) -> list[Path]:
    root = find_root([folder], root)
    jobs = [job for job in scan([folder], root=root).jobs if (root / job.path).is_relative_to(folder)]
    return [root / job.path for job in [job for job in jobs if job.trains] or jobs]
