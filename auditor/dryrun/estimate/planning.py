"""Turns the plan of a dry run into that of one rank which stands for a whole cluster."""

from dataclasses import replace

from auditor.dryrun.plan import DEFAULT_DEVICES, MOST_ON_ONE_MACHINE, Plan, Variant, own_launcher
from auditor.dryrun.recipes import ranks_per_node
from auditor.model.job import Job
from auditor.model.launch import Launch
from auditor.sources.launch.launchers import node_count


def devices_of(job: Job, launch: Launch | None) -> int:
    """The number that the project itself uses."""
    each = (ranks_per_node(launch) if launch else None) or job.devices
    if launch and launch.starts_ranks:
        return launch.processes or (each or DEFAULT_DEVICES) * (node_count(launch) or 1)
    return each or (DEFAULT_DEVICES if job.multi_process == "firm" else 1)


def as_estimate(plan: Plan, variant: Variant, *, keeps_nodes: bool) -> Plan:
    """With `keeps_nodes`, a Lightning script's own `num_nodes` multiplies the count."""
    total, launcher = plan.ranks, plan.launcher
    if launcher == "command":
        # It is still run as it is. The one rank gets the variables of the launcher that it may start.
        launcher = own_launcher(plan.job)
        launcher = "torchrun" if launcher == "plain" and plan.job.is_front_end else launcher
    if total == 1 and launcher == "torchrun" and plan.job.multi_process != "firm":
        # A trainer that finds a launcher's variables wraps its model in DDP, even for one rank.
        launcher = "plain"
    # A script that spawns its ranks counts the GPUs of one machine.
    most = total if launcher in ("spawn", "plain") else MOST_ON_ONE_MACHINE
    each = next(count for count in range(min(total, most), 0, -1) if total % count == 0)
    nodes = None if keeps_nodes and launcher == "lightning" and each == total else total // each
    return replace(plan, backend="estimate", launcher=launcher, devices=each, nodes=nodes, variant=variant)
