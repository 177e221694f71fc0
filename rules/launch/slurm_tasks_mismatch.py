"""SLURM starts other tasks than the script is written for."""

from collections.abc import Iterator
from typing import NamedTuple

from auditor.rule import Fault, Location, Related, Rule, Timeline, reach
from auditor.rule.launches import (
    Hardware,
    Launched,
    Request,
    follows_slurm,
    hardware_under,
    request_of,
    selection_by_slurm_id,
)

from .._wording import counted
from ._wording import NO_CLUSTER, command_link, hardware_links


class Mismatch(NamedTuple):
    at: Location
    message: str
    cost: str
    fix: str
    # The release from which Lightning refuses it.
    raises_from: str | None = None


def check(timeline: Timeline) -> Iterator[Fault]:
    for launched in timeline.of(Launched):
        asked, trainers = request_of(launched.launch), hardware_under(timeline, launched)
        has_tasks = launched.launch.starter or asked.task_count == 1 or _lacks_per_node(asked)
        if not trainers:
            yield from _index_beyond_the_binding(timeline, launched, asked)
        elif has_tasks and follows_slurm(timeline, launched):
            found = [list(_mismatches(timeline, launched, asked, hardware)) for hardware in trainers]
            # A script may build a second Trainer, to test on one device.
            for mismatch in found[0]:
                if all(mismatch.at in [other.at for other in others] for others in found):
                    yield _fault(timeline, launched, trainers[0], mismatch)


def _fault(timeline: Timeline, launched: Launched, hardware: Hardware, mismatch: Mismatch) -> Fault:
    raises = mismatch.raises_from is not None and not hardware.release_before(mismatch.raises_from, timeline)
    conditions = [timeline.version_clause("lightning")] if raises else []
    return Fault(
        at=mismatch.at,
        harm="fatal" if raises else "real",
        doubts=hardware.doubts(timeline),
        message=mismatch.message,
        cost="Lightning raises an error at the start, after the job has waited in the queue."
        if raises
        else mismatch.cost,
        fix=mismatch.fix,
        chain=[command_link(launched.launch), *hardware_links(hardware)],
        conditions=conditions
        + (["when the script's caller passes no other counts"] if hardware.may_be_overridden else []),
    )


def _lacks_per_node(asked: Request) -> bool:
    return asked.ntasks_per_node is None and (asked.task_count or 0) > 1


def _mismatches(timeline: Timeline, launched: Launched, asked: Request, hardware: Hardware) -> Iterator[Mismatch]:
    owner, devices, nodes, each = hardware.event.owner, hardware.devices, hardware.nodes, asked.ntasks_per_node
    wrong_world = (
        "The ranks disagree with SLURM about the size of the job, so it hangs at the start or leaves GPUs idle."
    )
    checked_from = "2.1"
    if hardware.runs_alone:
        wrong_world = "Each task trains a copy of its own on the same GPU, and they overwrite each other's files."
    refuses = None if hardware.runs_alone else checked_from
    if hardware.release_before("1.8", timeline):
        each = asked.tasks_per_node
    if _lacks_per_node(asked) and not hardware.release_before("1.8", timeline):
        at = (asked.tasks or asked.nodes or launched.launch).location
        message = f"SLURM starts {asked.task_count} tasks without `--ntasks-per-node`, which Lightning needs"
        fix = f"Ask for the tasks with `--ntasks-per-node={devices.value if devices else 'N'}`."
        yield Mismatch(at, message, wrong_world, fix, "1.8")
    elif devices and each and each.count and each.count != devices.value:
        message = f"SLURM starts {counted(each.count, 'task')} on each node, but the {owner} has {devices.shown}"
        fix = f"Ask for one task for each device: `--ntasks-per-node={devices.value}`."
        yield Mismatch(each.location, message, wrong_world, fix, refuses)
    elif devices and devices.value > 1 and not each and asked.task_count and asked.task_count == asked.node_count:
        at = asked.tasks.location if asked.tasks else (launched.launch.starter or launched.launch).location
        message = f"SLURM starts one task on each node, but the {owner} has {devices.shown}"
        cost = f"Under SLURM, Lightning starts no processes itself. Only 1 of the {devices.value} devices works."
        yield Mismatch(at, message, cost, f"Ask for one task for each device: `--ntasks-per-node={devices.value}`.")
    elif devices and devices.value > 1 and not hardware.on_cpu and (binding := asked.binds_one_gpu):
        message = f"Each task can see one GPU only, but the {owner} has {devices.shown}"
        cost = "Lightning finds fewer GPUs than it is asked for, and raises an error after the wait in the queue."
        yield Mismatch(binding.location, message, cost, f"Ask for `--gpus-per-node={devices.value}` instead.")
    # Outside a batch script, `srun` may be inside an allocation of any size.
    given = asked.node_count if asked.nodes or launched.launch.batch else None
    if nodes and given and given != nodes.value:
        message = f"SLURM gives the job {counted(given, 'node')}, but the {owner} has {nodes.shown}"
        fix = f"Ask for `--nodes={nodes.value}`, or take `num_nodes` from `SLURM_NNODES`."
        yield Mismatch((asked.nodes or launched.launch).location, message, wrong_world, fix, refuses)


def _index_beyond_the_binding(timeline: Timeline, launched: Launched, asked: Request) -> Iterator[Fault]:
    launch, binding, tasks = launched.launch, asked.binds_one_gpu, asked.tasks_per_node
    if launch.launcher != "plain" or not launch.starter or asked.is_open or not binding:
        return
    if tasks and (tasks.count or 0) > 1 and (selection := selection_by_slurm_id(timeline, launched)):
        yield Fault(
            at=binding.location,
            harm="real",
            # A cluster may be set up to show each task every GPU.
            doubts=reach(timeline, selection, launched.settles()) | {"conditional"},
            message="Each task can see one GPU only, but the script picks its GPU by the task's number on the node",
            cost="Every task but the first on a node fails with an invalid device ordinal.",
            fix=f"Ask for `--gpus-per-node={tasks.text}` instead, or use GPU 0 in every task.",
            chain=[command_link(launch), Related.at(selection.at, "names the GPU by the local rank")],
        )


RULE = Rule(
    id="slurm-tasks-mismatch",
    family="launch",
    summary="The SLURM request does not match the script's devices and nodes",
    explanation="""
        Under SLURM, Lightning starts no processes: each task is one rank. So `--ntasks-per-node` must equal `devices`,
        and `--nodes` must equal `num_nodes`, which is 1 unless it is given. From 2.1 a difference is an error, and from
        1.8 so is `--ntasks` without a count for each node. One task with several devices passes those checks, and uses
        one GPU.

        `--gpus-per-task=1` shows each task its own GPU as number 0, so any script that indexes by local rank fails.
    """,
    silent="""
        `srun torchrun`, which Lightning prefers to SLURM; the job names `bash` and `interactive`; a script that names
        another cluster environment or hides SLURM's variables; counts that come from those variables, or that the scan
        cannot know.
    """,
    fix="Ask for one task for each GPU, and give Lightning the same number of nodes.",
    bad="""
        # file: job.slurm
        #SBATCH --ntasks-per-node=1 --gpus-per-node=4
        srun python train.py
        # file: train.py
        import lightning
        lightning.Trainer(devices=4).fit(lightning.LightningModule())
    """,
    good="""
        # file: job.slurm
        #SBATCH --ntasks-per-node=4 --gpus-per-node=4
        srun python train.py
        # file: train.py
        import lightning
        lightning.Trainer(devices=4).fit(lightning.LightningModule())
    """,
    confirmation=NO_CLUSTER,
    sources=(
        "https://github.com/Lightning-AI/pytorch-lightning/issues/17252",
        "https://github.com/Lightning-AI/pytorch-lightning/issues/10098",
    ),
    check=check,
)
