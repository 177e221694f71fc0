"""Writes the file that tells the probe what to do."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion

from auditor.dryrun.commands import package_parent
from auditor.dryrun.host_memory import default_cap
from auditor.dryrun.plan import Plan
from auditor.dryrun.scratch import Scratch
from auditor.dryrun.tasks import submitted_tasks, tasks_of
from auditor.frameworks.cuda_calls import cuda_calls
from auditor.frameworks.ranks import LIBRARY_RANK_NAMES
from auditor.model.finding import Location
from auditor.model.growth import FEWEST_STEPS
from auditor.model.probe_events import Orders
from auditor.probe.file_names import portable
from auditor.sources.launch.finding import is_shell_script


@dataclass(frozen=True, kw_only=True)
class Course:
    """What differs from one start of a job to the next. The fields are those of `Orders`."""

    epoch_steps: int | None = None
    validation_batches: int | None = None
    measures: bool = True
    saved: Mapping[str, list[int]] = field(default_factory=dict)


def write_orders(
    plan: Plan, course: Course, watch: Iterable[Location], port: int, scratch: Scratch, writable: list[Path]
) -> Path:
    places = sorted(set(watch))
    spans: defaultdict[str, list[tuple[int, int, int, int]]] = defaultdict(list)
    for at in places:
        spans[at.path].append((at.line, at.column, at.end_line, at.end_column))
    try:
        calls = cuda_calls(plan.interpreter.torch_version or "")
    except InvalidVersion:
        calls = {}
    orders = Orders(
        root=portable(plan.root),
        backend=plan.backend,
        steps=plan.request.steps,
        devices=plan.devices if plan.forces_devices else None,
        spawns_ranks=plan.job.launcher == "spawn" or plan.launcher in ("lightning", "command"),
        port=port,
        journals=portable(scratch.journals),
        shadow=portable(scratch.shadow),
        writable=list(map(portable, writable)),
        watch=spans,
        passed_on=[msgspec.structs.astuple(at) for at in places if _is_passed_on(at, plan)],
        tasks=tasks_of(plan),
        submitted=submitted_tasks(plan),
        last_on_path=[portable(folder) for folder in [package_parent(plan)] if folder],
        ranks_per_node=plan.devices,
        resizes_torchrun=plan.launcher == "command" and bool(plan.job.commands),
        cuda_calls=[asdict(call) for call in calls.values()],
        rank_names=sorted(LIBRARY_RANK_NAMES),
        card=asdict(plan.card) if plan.card else None,
        virtual_gpus=plan.devices if plan.card else 0,
        fewest_steps=FEWEST_STEPS,
        stand_ins=plan.request.stand_ins,
        sample=plan.request.sample,
        ram_bytes=plan.request.max_ram or default_cap(),
        ranks=plan.ranks,
        nodes=plan.nodes,
        corrections=plan.variant.corrections,
        wraps_blocks=plan.variant.wraps_blocks,
        edited=list(map(portable, plan.variant.files)),
        **asdict(course),
    )
    path = scratch.path / "orders.json"
    path.write_text(json.dumps(msgspec.to_builtins(orders)), encoding="utf-8")
    return path


def _is_passed_on(at: Location, plan: Plan) -> bool:
    """The probe cannot see that a shell script was used, or a config of which the job gets a copy."""
    if plan.request.command is not None:
        return is_shell_script(Path(at.path)) and Path(at.path).name in plan.request.command
    taken = plan.recipe.taken if plan.recipe else ()
    return any(each.path == at.path and each.line <= at.line <= each.end_line for each in taken)
