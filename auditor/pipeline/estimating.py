"""An estimate: scan a script, then trace its memory for each number of GPUs, as it is written and with each fix."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from auditor.dryrun.estimate import as_estimate, coverage_of, devices_of, run_estimate
from auditor.dryrun.interrupts import catching_interrupts
from auditor.dryrun.plan import Request, Variant, make_plan
from auditor.dryrun.supervisor import Progress
from auditor.fixing.changeset import plan_changes
from auditor.model.audit import Audit
from auditor.model.errors import UsageError
from auditor.model.finding import Finding
from auditor.model.recording import Recording
from auditor.model.run import Run
from auditor.pipeline.assembly import complete
from auditor.pipeline.dry_running import choose_script
from auditor.pipeline.job_choice import choose_job, entered, given, stand_ins_of
from auditor.pipeline.launch_choice import scan_for_a_run
from auditor.pipeline.suppression import apply_suppressions
from auditor.pipeline.unreached import Unreached
from auditor.pipeline.verdicts import observe
from auditor.rule.registry import all_rules, choose_rules
from auditor.sources.project import find_root
from auditor.sources.settings import load_settings

# The first step makes the optimizer's state, and the second is the first to hold it throughout.
DEFAULT_STEPS = 3
MOST_DEVICES = 4096
# The fixes of the other families change nothing that one rank allocates.
_FAMILIES_THAT_SAVE_MEMORY = ("memory", "sharding")
# It has no patch, since the right classes are often a library's. A run can find them.
_NO_WRAP_POLICY = "fsdp-no-wrap-policy"
# Of a named job's options.
_ONLY_FOR_DRY_RUNS = ("backend", "nodes", "whole_epochs", "resume", "resume_args")


def estimate(
    script: Path | str | None = None,
    arguments: Sequence[str] = (),
    *,
    job: str | None = None,
    root: Path | str | None = None,
    devices: Sequence[int] = (),
    gpu: str | None = None,
    steps: int | None = None,
    python: str | None = None,
    timeout: float | None = None,
    command: str | None = None,
    max_ram: int | None = None,
    stand_ins: bool | None = None,
    sample: str | None = None,
    writable: Sequence[Path] = (),
    allow_network: Sequence[str] = (),
    fixes: bool = True,
    corrections: bool = True,
    on_progress: Callable[[Progress], None] | None = None,
    follow_launch: bool = True,
) -> Audit:
    """Runs the user's code. The parameters are the options of `audit estimate`; `follow_launch` is `dryrun`'s."""
    if wrong := [count for count in devices if not 0 < count <= MOST_DEVICES]:
        raise UsageError(f"`--devices` takes numbers from 1 to {MOST_DEVICES}, not {wrong[0]}")
    options = given(
        arguments=arguments,
        devices=devices,
        steps=steps,
        gpu=gpu,
        python=python,
        timeout=timeout,
        command=command,
        max_ram=max_ram,
        stand_ins=stand_ins,
        sample=sample,
        writable=writable,
        allow_network=allow_network,
        fixes=fixes,
        corrections=corrections,
        on_progress=on_progress,
        follow_launch=follow_launch,
    )
    root = None if root is None else Path(root)
    named = choose_job(script, job, command=command, root=root)
    if named is None:
        return _estimate(script=script, root=root, **options)
    root = find_root([], root)
    options["devices"] = devices or ([named.devices] if named.devices else ())
    with entered(named, root, options) as merged:
        kept = {key: value for key, value in merged.items() if key not in _ONLY_FOR_DRY_RUNS}
        return _estimate(name=named.name, root=root, **kept)


def _estimate(
    *,
    name: str | None = None,
    script: Path | str | None = None,
    root: Path | None,
    devices: Sequence[int],
    fixes: bool,
    corrections: bool,
    follow_launch: bool,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Audit:
    script = choose_script(script, command=options.get("command"), root=root)
    stand_ins = stand_ins_of(options, load_settings(find_root([script], root)))
    request = replace(Request(backend="virtual", steps=DEFAULT_STEPS), **options | stand_ins)
    found = scan_for_a_run(script, request.arguments, root=root, command=request.command, follow_launch=follow_launch)
    audit, root = found.audit, found.root
    audit.command = "estimate"
    as_written = Variant(corrections=corrections)
    variants = [as_written, *(_with_fixes(as_written, audit.findings, root) if fixes else ())]
    runs: list[Run] = []
    # What the probe saw of the job as it is written, from the first run that saw each thing.
    seen: dict[str, list[dict[str, Any]]] = {}
    notes, unreached = list(found.notes), None
    with catching_interrupts():
        for count in dict.fromkeys(devices or [devices_of(found.job, found.launch)]):
            sized = replace(request, devices=count)
            plan = make_plan(found.job, sized, root=root, cwd=Path.cwd(), environ=os.environ, recipe=found.recipe)
            unreached = unreached or Unreached(found, plan)
            for variant in variants:
                attempt, result = run_estimate(as_estimate(plan, variant, keeps_nodes=not devices), on_progress)
                run = attempt.run
                if devices and result.devices != count:
                    notes.append(f"The job used {result.devices} of the {count} GPUs that it was offered.")
                if not any((each.devices, each.fixes) == (result.devices, result.fixes) for each in audit.estimates):
                    audit.estimates.append(result)
                if variant is as_written:
                    seen, coverage = attempt.recording.seen | seen, coverage_of(attempt)
                    # They hold for the fixed job too, whose lines may have moved.
                    missed = list(unreached.doubts(run, coverage)) if coverage else []
                result.doubts += missed if result.peak else ()
                if result.doubts and result.answer != "does-not-fit":
                    result.answer = None
                if variant is as_written or run.stopped_by == "interrupt":
                    runs.append(run)
                if runs[-1].outcome != "completed":
                    break
            if runs[-1].stopped_by == "interrupt":
                break
    audit.run = next((run for run in runs if run.outcome != "completed"), runs[0])
    audit.run.job = name
    audit.run.notes += dict.fromkeys(notes)
    recording = Recording(
        root=root,
        backend="estimate",
        outcome=audit.run.outcome,
        estimates=audit.estimates,
        seen=seen,
        stand_ins=audit.run.stand_ins,
    )
    audit.findings += observe(audit, recording, list(choose_rules(found.settings.select, found.settings.ignore)), [])
    apply_suppressions(audit, root)
    return complete(audit, root, variables=found.recipe.environment if found.recipe else None, merge=True)


def _with_fixes(as_written: Variant, findings: list[Finding], root: Path) -> Iterator[Variant]:
    """One for each rule, with all of its findings fixed."""
    for rule in dict.fromkeys(finding.rule for finding in findings):
        if rule == _NO_WRAP_POLICY:
            yield replace(as_written, fixes=rule, wraps_blocks=True)
        elif all_rules()[rule].family in _FAMILIES_THAT_SAVE_MEMORY:
            changes = plan_changes(root, (finding for finding in findings if finding.rule == rule and finding.patch))
            if changes.fixed:
                files = {os.path.realpath(root / path): content for path, content in changes.after.items()}
                yield replace(as_written, fixes=rule, files=files)
