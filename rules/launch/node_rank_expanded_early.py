"""Every node is told that it is the first."""

import re
from collections.abc import Iterator

from auditor.rule import Fault, Patch, Related, Rule, Timeline
from auditor.rule.launches import Argument, Edit, Launched, hardware_under, node_count, reads_variable, request_of

from ._wording import NO_CLUSTER

TASK_VARIABLES = ("SLURM_NODEID", "SLURM_PROCID")
NODE_FLAG = re.compile(r"(--(?:node|machine)[-_]rank|--rank)(=.*)?")


def check(timeline: Timeline) -> Iterator[Fault]:
    for launched in timeline.of(Launched):
        launch, asked = launched.launch, request_of(launched.launch)
        is_one_node = (asked.nodes or launch.batch) and asked.node_count == 1
        if not launch.starter or launch.starter.program != "srun" or is_one_node:
            continue
        for name, word in _ranks_given(timeline, launched):
            if word.variable in TASK_VARIABLES and word.expanded_once:
                yield Fault(
                    at=word.location,
                    harm="real",
                    message=f"`${word.variable}` is expanded before `srun` runs, so {name} is 0 on every node",
                    cost="Every node claims to be the first, and they wait until the rendezvous times out.",
                    chain=[Related.at(launch.starter.location, "gives the same words to every node")],
                    patch=_defer(word),
                )


def _ranks_given(timeline: Timeline, launched: Launched) -> Iterator[tuple[str, Argument]]:
    launch = launched.launch
    if launch.launcher != "plain":
        backend = launch.setting("rdzv_backend")
        if node_count(launch) != 1 and (backend is None or backend.text == "static"):
            yield from ((f"`--{name}`", word) for name, word in launch.options if name in ("node_rank", "machine_rank"))
        return
    # A script that asks SLURM itself may not need what it is given.
    if not launched.in_job or reads_variable(timeline, *TASK_VARIABLES) or hardware_under(timeline, launched):
        return
    for word, following in zip(launch.arguments, (*launch.arguments[1:], None), strict=False):
        if flag := NODE_FLAG.fullmatch(word.text):
            yield f"`{flag[1]}`", word if flag[2] or following is None else following
    yield from ((f"`{name}`", word) for name, word in launch.environment if name in ("RANK", "NODE_RANK"))


def _defer(word: Argument) -> Patch | None:
    """Not safe, since the string may have other uses."""
    at = word.location
    if not word.read_again:
        return None
    return Patch("Let each task expand it", False, (Edit(at.path, at.line, at.column, at.line, at.column, "\\"),))


RULE = Rule(
    id="node-rank-expanded-early",
    family="launch",
    summary="The batch shell expands the node's rank before `srun` starts the nodes",
    explanation="""
        The batch script runs once, on the first node, where `SLURM_NODEID` and `SLURM_PROCID` are 0. A command line
        that it expands carries that 0 to every node.
    """,
    silent="""
        The variable escaped or in single quotes for `bash -c`; a script that `srun` runs; a c10d rendezvous, which
        assigns the ranks itself; one node.
    """,
    fix='Let each task expand it: `srun bash -c "... --node_rank \\$SLURM_NODEID"`, or use `--rdzv_backend c10d`.',
    bad="""
        # file: job.slurm
        #SBATCH --nodes=2 --ntasks-per-node=1
        srun torchrun --nnodes=2 --node_rank=$SLURM_NODEID --master_addr=$HOSTNAME train.py
    """,
    good="""
        # file: job.slurm
        #SBATCH --nodes=2 --ntasks-per-node=1
        srun bash -c "torchrun --nnodes=2 --node_rank=\\$SLURM_NODEID --master_addr=$HOSTNAME train.py"
    """,
    confirmation=NO_CLUSTER,
    sources=("https://github.com/huggingface/accelerate/issues/2816",),
    check=check,
)
