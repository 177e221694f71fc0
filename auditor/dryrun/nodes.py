"""Decides how many nodes a run plays, and how many ranks each has."""

from collections.abc import Sequence

from auditor.model.errors import UsageError
from auditor.model.job import Job
from auditor.model.launch import Launch
from auditor.model.probe_events import NodeIgnored
from auditor.sources.launch.launchers import node_count, per_node_option

_CANNOT_PLAY = {
    "plain": "this script neither starts ranks nor joins any",
    "command": "this job is started by a command of its own; name the script or its batch script instead",
}


def check_playable(asked: int, ranks: int, launcher: str) -> None:
    if asked > 1 and launcher in _CANNOT_PLAY:
        raise UsageError(f"`--nodes {asked}` needs ranks that the auditor can place, and {_CANNOT_PLAY[launcher]}")
    if ranks % asked:
        raise UsageError(
            f"`--devices {ranks}` counts the ranks of all nodes, so it must be a multiple of `--nodes {asked}`"
        )


def refuse_ignored_node(events: Sequence[NodeIgnored]) -> None:
    for event in events:
        raise UsageError(
            f"`--nodes` cannot be played: on node {event.node} the script still gave `init_process_group` rank "
            f"{event.rank}. It must take its node's number from `NODE_RANK` or `SLURM_NODEID`, or from an argument "
            "such as `-- --node-rank '${NODE_RANK}'`"
        )


def has_a_node_each(job: Job, launch: Launch | None) -> bool:
    """Such ranks may all name the first GPU, so they cannot share a node."""
    if launch is None or not launch.several_nodes or uses_lightning(job):
        return False
    if launch.launcher == "plain":
        return launch.processes is not None and launch.processes == node_count(launch)
    return (each := per_node_option(launch)) is not None and each.count == 1 and not each.is_default


def uses_lightning(job: Job) -> bool:
    return job.launcher == "lightning" or any("lightning" in framework.lower() for framework in job.frameworks)


def host_names(nodes: int) -> list[str]:
    """127.0.0.1, 127.0.0.2 and so on, as numbers with no dot to cut them at. Native code resolves them too."""
    return ["localhost"] if nodes == 1 else [hex(0x7F000001 + node) for node in range(nodes)]
