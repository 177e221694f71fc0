"""What a launch comes to: its processes, nodes, GPUs and variables."""

import re

from msgspec.structs import replace

from auditor.model.launch import Argument, Launch, Launcher
from auditor.sources.launch.slurm import request_of
from auditor.sources.launch.words import UNKNOWN

_NODE_OPTIONS = ("nnodes", "num_machines", "num_nodes")
_PER_NODE_OPTIONS: dict[Launcher, str] = {"torchrun": "nproc_per_node", "deepspeed": "num_gpus", "fabric": "devices"}


def node_option(launch: Launch) -> Argument | None:
    """The launcher's own count of nodes."""
    return next(filter(None, map(launch.setting, _NODE_OPTIONS)), None)


def node_count(launch: Launch) -> int | None:
    if launch.launcher == "plain":
        return request_of(launch).node_count if launch.starter else 1
    if written := node_option(launch):
        return 1 if written.text == "1:1" else written.count
    elsewhere = {"hostfile", "config_file", "include", UNKNOWN} & dict(launch.options).keys()
    return None if elsewhere else 1


def per_node_option(launch: Launch) -> Argument | None:
    """How many processes the launcher is told to start on each node."""
    if launch.launcher != "accelerate":
        return launch.option(_PER_NODE_OPTIONS.get(launch.launcher, ""))
    total, nodes = launch.setting("num_processes"), node_count(launch)
    if nodes is None and launch.batch is not None and request_of(launch).node_count == 1:
        nodes = 1
    if total and total.count and nodes and total.count % nodes == 0:
        return replace(total, text=str(total.count // nodes))
    return None


def visible_gpus(launch: Launch) -> Argument | None:
    """How many GPUs `CUDA_VISIBLE_DEVICES` lists."""
    return count_of_gpus(launch.variable("CUDA_VISIBLE_DEVICES"))


def count_of_gpus(listed: Argument | None) -> Argument | None:
    if listed and re.fullmatch(r"\d+(?:, ?\d+)*,?", listed.text):
        return replace(listed, text=str(len(re.findall(r"\d+", listed.text))))
    return None


def discarded_gpus(launch: Launch) -> tuple[str, Argument, Argument] | None:
    """The option that makes `deepspeed` use GPUs outside `CUDA_VISIBLE_DEVICES`, its value, and that variable."""
    listed, count, include = (
        launch.variable("CUDA_VISIBLE_DEVICES"),
        launch.option("num_gpus"),
        launch.option("include"),
    )
    if launch.launcher != "deepspeed" or launch.option("hostfile") or not listed or not visible_gpus(launch):
        return None
    chosen = set(map(int, re.findall(r"\d{1,6}", listed.text)))
    if include and (slots := re.fullmatch(r"[^:@]+:(\d{1,6}(?:,\d{1,6})*)", include.text)):
        return None if set(map(int, slots[1].split(","))) <= chosen else ("include", include, listed)
    if count and count.count and not chosen.issuperset(range(count.count)):
        return "num_gpus", count, listed
    return None


def starts_remotely(launch: Launch) -> bool:
    """Whether the other nodes may be reached without this command being run on them."""
    if launch.launcher == "accelerate" and (launch.option("config_file") or launch.option("use_deepspeed")):
        # Its config may name a host file.
        is_standard = launch.configured and not launch.setting("deepspeed_hostfile")
        return launch.beside_others or not (is_standard or launch.option("machine_rank"))
    return launch.beside_others or (launch.launcher == "deepspeed" and not launch.option("no_ssh"))


def exports(launch: Launch, variable: str) -> bool:
    """Whether each process of the launch finds this variable set."""
    if launch.variable(variable):
        return True
    if variable.startswith("SLURM_"):
        return launch.batch is not None or (launch.starter is not None and launch.starter.program == "srun")
    if variable.startswith("TORCHELASTIC_") or variable in ("GROUP_RANK", "LOCAL_WORLD_SIZE"):
        return launch.launcher in ("torchrun", "accelerate", "fabric")
    if variable.startswith("OMPI_COMM_WORLD_"):
        return launch.starter is not None and launch.starter.program == "mpirun"
    return launch.launcher != "plain" and variable in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def process_count(launch: Launch) -> int | None:
    """A count of one that comes from a default is there to be raised."""
    count = _stated_processes(launch)
    counts = (node_option(launch), per_node_option(launch), launch.option("num_processes"), visible_gpus(launch))
    return (
        None if count == 1 and launch.launcher != "plain" and any(one and one.is_default for one in counts) else count
    )


def _stated_processes(launch: Launch) -> int | None:
    if launch.launcher == "plain":
        asked = request_of(launch)
        is_stated = launch.starter and (
            asked.tasks or (launch.starter.program == "srun" and (asked.nodes or launch.batch))
        )
        return asked.task_count if is_stated else None if launch.starter else 1
    if total := launch.option("num_processes"):
        return total.count
    if include := launch.option("include"):
        slots = [re.fullmatch(r"[^:]+:(\d+(?:,\d+)*)", node) for node in include.text.split("@")]
        return sum(found[1].count(",") + 1 for found in slots if found) if all(slots) else None
    each = per_node_option(launch) or (visible_gpus(launch) if launch.launcher in ("accelerate", "deepspeed") else None)
    nodes = node_count(launch)
    return each.count * nodes if each and each.count and nodes else None


def has_several_nodes(launch: Launch) -> bool:
    """A count that comes from the caller is there to be raised."""
    if written := node_option(launch):
        return written.is_default or node_count(launch) != 1
    if launch.launcher == "plain" and launch.starter:
        asked = request_of(launch)
        hosts = asked.options.get("H") or asked.options.get("host")
        if launch.starter.program == "mpirun" and ("hostfile" in asked.options or (hosts and "," in hosts.text)):
            return True
        return asked.node_count != 1 if asked.nodes else (asked.node_count or 1) > 1
    hosts = launch.option("include")
    return bool(launch.option("hostfile") or (hosts and "@" in hosts.text))


def has_one_gpu_each(launch: Launch) -> bool:
    """Plain Python, under SLURM with one GPU for each task or with a GPU picked by a variable."""
    if launch.launcher != "plain":
        return False
    if launch.starter and launch.starter.program == "srun" and request_of(launch).binds_one_gpu:
        return True
    picked = launch.variable("CUDA_VISIBLE_DEVICES")
    return picked is not None and picked.text == UNKNOWN
