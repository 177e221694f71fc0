"""Two things each start one process for each GPU."""

from collections.abc import Iterator

from auditor.rule import Fault, Related, Rule, Timeline, doubt, reach
from auditor.rule.launches import (
    Documented,
    Launch,
    Launched,
    node_count,
    node_option,
    per_node_option,
    ranks_spawned,
    request_of,
)

from ._wording import NO_CLUSTER, command_link, launcher_of

COST = "Several ranks share each GPU and compete for one port, so the job fails to start or runs out of memory."


def check(timeline: Timeline) -> Iterator[Fault]:
    for launched in timeline.of(Launched):
        yield from _launcher_in_each_task(launched.launch)
        yield from _spawn_in_each_rank(timeline, launched)
    for example in timeline.of(Documented):
        yield from _spawn_in_each_rank(timeline, example)


def _launcher_in_each_task(launch: Launch) -> Iterator[Fault]:
    asked, own, nodes = request_of(launch), per_node_option(launch), node_option(launch)
    if launch.launcher == "plain" or not launch.starter or asked.is_open or (own and own.count == 1):
        return
    # A launcher that counts each task as a node is a way to split a node's GPUs.
    if node_count(launch) == asked.task_count or (nodes and nodes.variable in ("SLURM_NTASKS", "SLURM_NPROCS")):
        return
    tasks = asked.tasks_per_node
    count = tasks.count if tasks else None
    if count is None and not asked.nodes and asked.task_count and (machines := node_count(launch)):
        count = -(-asked.task_count // machines)
    if tasks and count and count > 1:
        starter, launcher = f"`{launch.starter.program}`", launcher_of(launch)
        ranks = f"{own.count} processes" if own and own.count else "its own processes"
        yield Fault(
            at=launch.location,
            harm="real",
            message=f"{starter} starts {launcher} {count} times on each node, and each one starts {ranks}",
            cost=COST,
            chain=[Related.at(tasks.location, f"asks for {count} tasks on each node")],
            cause=tasks.location,
        )


def _spawn_in_each_rank(timeline: Timeline, launched: Launched) -> Iterator[Fault]:
    launch = launched.launch
    outer = request_of(launch).tasks_per_node if launch.launcher == "plain" else per_node_option(launch)
    if not launch.starts_ranks or launch.one_gpu_each or (outer and outer.count == 1):
        return
    if launch.launcher == "plain" and not (outer and outer.count):
        return
    if spawned := ranks_spawned(timeline, launched):
        event, is_sure = spawned
        starter = (
            f"`{launch.starter.program}`" if launch.starter and launch.launcher == "plain" else launcher_of(launch)
        )
        yield Fault(
            at=event.at if isinstance(launched, Documented) else launch.location,
            harm="real",
            doubts=reach(timeline, event, launched.settles()) | doubt("unknown-value", not is_sure),
            message=f"{starter} starts several processes of `{launch.script}`, and each one spawns ranks of its own",
            cost=COST,
            fix="Start the script once on each node, or do not spawn when `LOCAL_RANK` is set.",
            chain=[command_link(launch), Related.at(event.at, event.reason)],
            conditions=[] if is_sure else ["when the script gets as far as spawning"],
            cause=event.at,
        )


RULE = Rule(
    id="nested-launcher",
    family="launch",
    summary="A launcher is started once for each GPU, or starts a script that spawns",
    explanation="""
        `torchrun`, `accelerate launch`, `deepspeed` and `mp.spawn` each start one process for each GPU of their node.
        If `srun` or another launcher has already done that, the counts multiply.
    """,
    silent="""
        One task on each node, also when the `srun` line overrides the request; `srun python`; a launcher that starts
        one process; a script that does not spawn under a launcher or under the command's flags; workers that are no
        ranks.
    """,
    fix="Ask for one task on each node, with `--ntasks-per-node=1`, and let the launcher start the ranks.",
    bad="""
        # file: job.slurm
        #SBATCH --nodes=1 --ntasks-per-node=8 --gpus-per-node=8
        srun torchrun --nproc_per_node=8 train.py
    """,
    good="""
        # file: job.slurm
        #SBATCH --nodes=1 --ntasks-per-node=1 --gpus-per-node=8
        srun torchrun --nproc_per_node=8 train.py
    """,
    confirmation=NO_CLUSTER,
    sources=("https://github.com/TRI-ML/prismatic-vlms/issues/39",),
    check=check,
)
