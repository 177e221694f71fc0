"""A batch script asks for several tasks or nodes, and starts one process."""

from collections.abc import Iterator
from typing import NamedTuple

from auditor.rule import Fault, Patch, Related, Rule, Timeline, doubt
from auditor.rule.launches import (
    Edit,
    Launched,
    Request,
    follows_slurm,
    hardware_under,
    node_count,
    ranks_expected,
    ranks_spawned,
    reads_variable,
    request_of,
    starts_remotely,
)

from .._wording import counted
from ._wording import NO_CLUSTER, hardware_links, launcher_of

WAITS = "The one process waits for peers that never start, until the job times out."
IDLES = "The other tasks never start. The job waits for them, or trains on a part of what it has reserved."


class Outcome(NamedTuple):
    # Otherwise the one process may also train by itself.
    waits: bool
    # The places that show it.
    links: list[Related]


def check(timeline: Timeline) -> Iterator[Fault]:
    for launched in timeline.of(Launched):
        launch, asked = launched.launch, request_of(launched.launch)
        if launch.batch is None or launch.starter or launch.wrapped or starts_remotely(launch):
            continue
        on_nodes = (asked.node_count or 0) > 1
        option = (asked.nodes if on_nodes else None) or asked.tasks
        if not option or not (on_nodes or (asked.task_count or 0) > 1) or launched.has_job != launched.in_job:
            continue
        if outcome := _outcome(timeline, launched, asked, on_nodes):
            wanted = counted(asked.node_count or 0, "node") if on_nodes else counted(asked.task_count or 0, "task")
            started = f"`{launch.module or launch.script}`" if launch.launcher == "plain" else launcher_of(launch)
            yield Fault(
                at=launch.location,
                harm="real",
                doubts=doubt("conditional", not outcome.waits),
                message=f"The job asks for {wanted}, but {started} is started only once, without `srun`",
                cost=WAITS if outcome.waits else IDLES,
                fix=None
                if launch.launcher == "plain"
                else "Start it with `srun --ntasks-per-node=1`, and give it the number of nodes and a c10d rendezvous.",
                chain=[Related.at(option.location, f"asks for {wanted}"), *outcome.links],
                patch=_prefix_srun(timeline, launched),
            )


def _outcome(timeline: Timeline, launched: Launched, asked: Request, on_nodes: bool) -> Outcome | None:
    """None if the one process needs no peers."""
    launch = launched.launch
    if launch.launcher != "plain":
        return Outcome((node_count(launch) or 0) > 1, []) if on_nodes else None
    gpus = asked.gpus_per_node
    has_gpus = gpus is not None and (gpus.count or 0) > 1
    for hardware in hardware_under(timeline, launched)[:1]:
        follows = follows_slurm(timeline, launched)
        several_devices = hardware.devices.value > 1 if hardware.devices else has_gpus
        if (on_nodes and hardware.nodes and hardware.nodes.value > 1) or (several_devices and follows):
            return Outcome(True, hardware_links(hardware))
        return Outcome(False, hardware_links(hardware)) if on_nodes and follows else None
    spawned, expected = ranks_spawned(timeline, launched), ranks_expected(timeline, launched)
    if on_nodes and (sign := expected or (spawned and spawned[0])):
        return Outcome(False, [Related.at(sign.at, sign.reason)])
    # Tasks also serve to reserve CPU cores.
    if expected and has_gpus and not spawned:
        return Outcome(False, [Related.at(expected.at, expected.reason)])
    return None


def _prefix_srun(timeline: Timeline, launched: Launched) -> Patch | None:
    """A script that does not take its rank from SLURM would run as copies of rank 0, which write the same files."""
    launch, at = launched.launch, launched.launch.location
    asks_slurm = hardware_under(timeline, launched) or reads_variable(timeline, "SLURM_PROCID", "SLURM_NODEID")
    if launch.launcher != "plain" or not launch.stands_alone or not asks_slurm:
        return None
    return Patch("Start it with `srun`", False, (Edit(at.path, at.line, at.column, at.line, at.column, "srun "),))


RULE = Rule(
    id="sbatch-without-srun",
    family="launch",
    summary="A batch script asks for several tasks or nodes and does not use `srun`",
    explanation="""
        `sbatch` runs its script once, on the first node. Only `srun` starts the tasks. Lightning's own warning looks
        for `SLURM_NTASKS`, which a request for tasks sets in the batch shell too, so it stays quiet in this very case.
    """,
    silent="""
        One node with a launcher, or with a script that spawns its ranks; `mpirun`; a host file, `ssh` or Ray; `srun` in
        a variable or a function; Lightning on one node when no tasks are asked for; a script that is not distributed.
    """,
    fix="Put `srun` before the command.",
    bad="""
        # file: job.slurm
        #SBATCH --ntasks-per-node=4 --gpus-per-node=4
        python train.py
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
        "https://github.com/Lightning-AI/pytorch-lightning/pull/15011",
        "https://github.com/huggingface/accelerate/issues/2816",
    ),
    check=check,
)
