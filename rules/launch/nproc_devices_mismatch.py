"""A command's count of processes disagrees with its GPUs, or with the script."""

from collections.abc import Iterator

from auditor.rule import Fault, Related, Rule, Timeline, doubt
from auditor.rule.launches import (
    Hardware,
    Launch,
    Launched,
    discarded_gpus,
    gpus_given,
    gpus_listed,
    hardware_under,
    per_node_option,
    ranks_expected,
    request_of,
    uses_gpus,
)

from .._wording import counted
from ._wording import NO_CLUSTER, command_link, hardware_links, launcher_of


def check(timeline: Timeline) -> Iterator[Fault]:
    for launched in timeline.of(Launched):
        launch, trainers = launched.launch, hardware_under(timeline, launched)
        yield from _discarded_choice(launch)
        if launch.launcher == "torchrun" and trainers and all(_disagrees(launch, one) for one in trainers):
            yield _other_world(timeline, launch, trainers[0])
        elif not launched.has_job or (launched.in_job and uses_gpus(timeline)):
            yield from _more_than_gpus(timeline, launched, trainers)


def _more_than_gpus(timeline: Timeline, launched: Launched, trainers: list[Hardware]) -> Iterator[Fault]:
    launch, gpus = launched.launch, gpus_given(launched)
    is_set_aside = launch.launcher == "deepspeed" and launch.variable("CUDA_VISIBLE_DEVICES")
    if not gpus or not gpus.count or is_set_aside or any(map(launch.setting, ("cpu", "use_cpu", "gpu_ids"))):
        return
    own, tasks, chain = per_node_option(launch), request_of(launch).tasks_per_node, []
    if own and own.count:
        count, at, who = own.count, own.location, launcher_of(launch)
    elif launch.launcher != "plain" or launch.one_gpu_each:
        return
    elif len(trainers) == 1 and (devices := trainers[0].devices) and not trainers[0].may_be_overridden:
        count, at, who = devices.value, gpus.location, f"The {trainers[0].event.owner}"
        chain = hardware_links(trainers[0])
    elif launch.starter and tasks and tasks.count and ranks_expected(timeline, launched):
        count, at, who = tasks.count, tasks.location, f"`{launch.starter.program}`"
    else:
        return
    if count > gpus.count and not any(one.on_cpu for one in trainers):
        limit = "`CUDA_VISIBLE_DEVICES` lists" if gpus_listed(launched) else "the job asks for"
        yield Fault(
            at=at,
            harm="real",
            # A script from elsewhere may not need a GPU for each process.
            doubts=doubt("conditional", not launched.in_job),
            message=f"{who} starts {count} processes on a node, but {limit} {counted(gpus.count, 'GPU')}",
            cost="A rank without a GPU fails with an invalid device ordinal, or NCCL refuses two ranks on one GPU.",
            chain=[Related.at(gpus.location, f"gives {counted(gpus.count, 'GPU')}"), command_link(launch), *chain],
            cause=gpus.location,
        )


def _disagrees(launch: Launch, hardware: Hardware) -> bool:
    if not launch.processes or not hardware.devices or not hardware.nodes:
        return False
    return launch.processes != hardware.devices.value * hardware.nodes.value


def _other_world(timeline: Timeline, launch: Launch, hardware: Hardware) -> Fault:
    counts = " and ".join(count.shown for count in (hardware.devices, hardware.nodes) if count)
    started = counted(launch.processes or 0, "process")
    raises = not hardware.release_before("2.1", timeline) and not hardware.runs_alone
    cost = "The ranks disagree about the size of the job, so it hangs at the start or splits its data wrongly."
    if raises:
        cost = "Lightning raises an error at the start."
    elif hardware.runs_alone:
        cost = "Each process trains a copy of its own on the same device, and they overwrite each other's files."
    return Fault(
        at=(per_node_option(launch) or launch).location,
        harm="fatal" if raises else "real",
        doubts=hardware.doubts(timeline),
        message=f"`torchrun` starts {started}, but the {hardware.event.owner} has {counts}",
        cost=cost,
        fix="Make `devices` equal to `--nproc_per_node`, and `num_nodes` equal to `--nnodes`.",
        chain=[command_link(launch), *hardware_links(hardware)],
        conditions=["when the script's caller passes no other counts"] if hardware.may_be_overridden else [],
    )


def _discarded_choice(launch: Launch) -> Iterator[Fault]:
    if found := discarded_gpus(launch):
        flag, option, listed = found
        yield Fault(
            at=option.location,
            harm="real",
            message=f"Because of `--{flag}`, `deepspeed` discards `CUDA_VISIBLE_DEVICES={listed.text}`",
            cost="The job runs on GPUs that were not chosen for it, and that may be in use.",
            fix=f"Use either `--include localhost:{listed.text}`, or the variable without `--{flag}`.",
            chain=[Related.at(listed.location, "chooses the GPUs"), command_link(launch)],
            cause=listed.location,
        )


RULE = Rule(
    id="nproc-devices-mismatch",
    family="launch",
    summary="The number of processes does not match the GPUs or the script",
    explanation="""
        A job's size is often written three times: in the GPUs that it is given, in the launcher's count and in the
        script. More processes than GPUs leave a rank without one. Under `torchrun`, Lightning's `devices` times
        `num_nodes` must be the number of processes. And `deepspeed` ignores `CUDA_VISIBLE_DEVICES` as soon as it gets
        `--num_gpus` or `--include`, and counts from GPU 0.
    """,
    silent="""
        Counts that are `gpu`, `auto` or unknown; jobs on the CPU or over gloo; fewer processes than GPUs; Accelerate's
        `--num_processes`, which is divided among the machines; `deepspeed` options that pick listed GPUs anyway.
    """,
    fix="Derive every count from one value, and choose the GPUs in one way.",
    bad="""
        # file: run.sh
        CUDA_VISIBLE_DEVICES=0,1 torchrun --nproc_per_node=4 train.py
    """,
    good="""
        # file: run.sh
        CUDA_VISIBLE_DEVICES=0,1 torchrun --nproc_per_node=gpu train.py
    """,
    confirmation=NO_CLUSTER,
    sources=(
        "https://github.com/pytorch/torchtitan/issues/423",
        "https://github.com/huggingface/accelerate/issues/663",
    ),
    check=check,
)
