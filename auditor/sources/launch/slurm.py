"""What `#SBATCH` lines and the options of `srun` and `mpirun` ask for."""

import re
from dataclasses import dataclass

from msgspec.structs import replace

from auditor.model.launch import Argument, Launch, Options, Starter
from auditor.sources.launch.words import UNKNOWN

SHORT_OPTIONS = {"N": "nodes", "n": "ntasks", "G": "gpus", "J": "job_name", "D": "chdir", "w": "nodelist", "a": "array"}
# Those that take no value, or take it only after `=`.
SWITCHES = frozenset({
    "E", "H", "K", "k", "l", "O", "Q", "s", "u", "v", "vv", "vvv", "X", "Z", "contiguous", "disable_status", "exact",
    "exclusive", "get_user_env", "hold", "kill_on_bad_exit", "label", "multi_prog", "no_allocate", "no_kill",
    "no_requeue", "overcommit", "overlap", "oversubscribe", "parsable", "preserve_env", "pty", "quiet",
    "quit_on_interrupt", "requeue", "spread_job", "test_only", "unbuffered", "use_min_nodes", "verbose", "x11", "nice",
    "container_mount_home", "no_container_mount_home", "container_writable", "container_remap_root",
    "no_container_remap_root", "container_entrypoint", "no_container_entrypoint",
})  # fmt: skip
MPI_OPTIONS = {
    **dict.fromkeys(("n", "np", "num_proc"), "ntasks"),
    **dict.fromkeys(("N", "npernode", "ppn", "perhost"), "ntasks_per_node"),
}

_GPUS_OF_A_SMALL_NODE = 4
# An option with such a name shapes the job, also when it is abbreviated.
_RESOURCE = re.compile(r"tasks|nodes|gpu|gres|tres|het_|pack_|multi_prog")
# Of those, the ones that `Request` takes into account or that change no count.
_UNDERSTOOD = frozenset({
    "nodes", "ntasks", "ntasks_per_node", "ntasks_per_gpu", "ntasks_per_core", "gpus", "gpus_per_node", "gpus_per_task",
    "gres", "gres_flags", "gpu_bind", "gpu_freq", "tres_bind", "tres_per_task", "cpus_per_gpu", "mem_per_gpu",
    "use_min_nodes", "wait_all_nodes",
})  # fmt: skip
# `srun` takes these options from its environment too.
_INPUT_VARIABLES = {"SLURM_GPU_BIND": "gpu_bind", "SLURM_TRES_BIND": "tres_bind"}
_VARIABLES = {
    "SLURM_NNODES": "nodes",
    "SLURM_JOB_NUM_NODES": "nodes",
    "SLURM_NTASKS": "tasks",
    "SLURM_NPROCS": "tasks",
    "SLURM_NTASKS_PER_NODE": "ntasks_per_node",
}


@dataclass(frozen=True)
class Request:
    """The options in force for one command. Each count has the place of the option that decides it."""

    options: dict[str, Argument]

    @property
    def is_open(self) -> bool:
        """A variable may hold more options, or one of them asks for resources in a way that the scan does not know."""
        return UNKNOWN in self.options or any(map(_RESOURCE.search, self.options.keys() - _UNDERSTOOD))

    @property
    def nodes(self) -> Argument | None:
        """SLURM lowers it to the number of tasks."""
        found, tasks = self.options.get("nodes"), self.options.get("ntasks")
        if found and (span := re.fullmatch(r"(\d+)-\1", found.text)):
            found = replace(found, text=span[1])
        return tasks if found and found.count and tasks and tasks.count and tasks.count < found.count else found

    @property
    def ntasks_per_node(self) -> Argument | None:
        return self.options.get("ntasks_per_node")

    @property
    def node_count(self) -> int | None:
        """SLURM gives as few nodes as the tasks need."""
        if self.nodes:
            return self.nodes.count
        tasks, each = self.options.get("ntasks"), self.ntasks_per_node
        if tasks and each and tasks.count and each.count:
            return -(-tasks.count // each.count)
        gpus = _gpus(self.options.get("gpus"))
        may_spread = "nodelist" in self.options or (gpus and not 0 < (gpus.count or 0) <= _GPUS_OF_A_SMALL_NODE)
        is_free = self.is_open or (tasks.count != 1 if tasks else may_spread)
        return None if is_free else 1

    @property
    def tasks(self) -> Argument | None:
        """None if no option gives a number of tasks."""
        if total := self.options.get("ntasks"):
            return total
        return _scaled(self.ntasks_per_node, self.node_count, 1)

    @property
    def tasks_per_node(self) -> Argument | None:
        """None if no option gives a number of tasks."""
        total = self.options.get("ntasks")
        return _scaled(total, 1, self.node_count) if total else self.ntasks_per_node

    @property
    def task_count(self) -> int | None:
        """Without a number, there is one task on each node."""
        if self.tasks:
            return self.tasks.count
        is_implied = self.is_open or self.options.keys() & {"ntasks_per_gpu", "gpus_per_task", "tres_per_task"}
        return None if is_implied else self.node_count

    @property
    def gpus_per_node(self) -> Argument | None:
        if each := _gpus_among(self.options.get("gres")) or _gpus(self.options.get("gpus_per_node")):
            return each
        if total := _gpus(self.options.get("gpus")):
            return _scaled(total, 1, self.node_count)
        tasks = self.tasks_per_node
        return _scaled(self.gpus_per_task, tasks.count if tasks else None, 1)

    @property
    def gpus_per_task(self) -> Argument | None:
        return _gpus(self.options.get("gpus_per_task")) or _gpus_among(self.options.get("tres_per_task"))

    @property
    def binds_one_gpu(self) -> Argument | None:
        """The option that shows each task a single GPU."""
        tres = self.options.get("tres_bind")
        if binding := self.options.get("gpu_bind") or (tres if tres and "gres/gpu:" in tres.text else None):
            return binding if re.search(r"\b(?:(?:single|per_task):1|map_gpu)\b", binding.text) else None
        each = self.gpus_per_task
        return each if each and each.count == 1 else None


def request_of(launch: Launch) -> Request:
    exported = {option: word for name, option in _INPUT_VARIABLES.items() if (word := launch.variable(name))}
    return request((*(launch.batch or ()), *exported.items()), launch.starter)


def request(batch: Options | None, starter: Starter | None) -> Request:
    """`srun` inherits the batch script's options, and its own count of tasks replaces theirs."""
    inherited, own = dict(map(_unbundled, batch or ())), dict(starter.options if starter else ())
    if starter and starter.program == "srun":
        own = dict(map(_unbundled, starter.options))
    if "ntasks_per_node" in own:
        inherited.pop("ntasks", None)
    if "ntasks" in own and own["ntasks"].count == 1:
        own["nodes"] = own["ntasks"]
    if "nodes" in own and "ntasks_per_node" in inherited:
        inherited.pop("ntasks", None)
    return Request(inherited | own)


def _unbundled(option: tuple[str, Argument]) -> tuple[str, Argument]:
    """`-lN1` is `-l -N1`."""
    name, value = option
    while len(name) == 1 and name in SWITCHES and value.text[:1].isalpha():
        name, value = SHORT_OPTIONS.get(value.text[0], value.text[0]), replace(value, text=value.text[1:])
    return name, value


def slurm_variable(name: str, batch: Options | None, starter: Starter | None) -> Argument | None:
    """What SLURM sets the variable to, if the script decides that."""
    if batch is None or name not in {*_VARIABLES, "SLURM_GPUS_ON_NODE"}:
        return None
    asked = request(batch, starter if starter and starter.program == "srun" else None)
    found: Argument | None = getattr(asked, _VARIABLES.get(name, "gpus_per_node"))
    return found if found and found.count and (name in _VARIABLES or "exclusive" not in asked.options) else None


def _gpus(option: Argument | None) -> Argument | None:
    """All the types in `a100:4,v100:2` together."""
    return _total(option, [part.rpartition(":")[2] for part in option.text.split(",")]) if option else None


def _gpus_among(option: Argument | None) -> Argument | None:
    """In a list of resources: `gpu:a100:2,nvme:1`, or `cpu=4,gres/gpu=1`. Without a count there is one."""
    ends = [re.split("[:=]", part)[-1] for part in re.findall(r"\bgpu\b(?:[:=][^,]*)?", option.text if option else "")]
    counts = [end if end.isdecimal() or UNKNOWN in end else "1" for end in ends]
    return _total(option, counts) if option and counts else None


def _total(option: Argument, counts: list[str]) -> Argument:
    numbers = [replace(option, text=count).count for count in counts]
    return replace(option, text=str(sum(filter(None, numbers))) if all(numbers) else UNKNOWN)


def _scaled(option: Argument | None, times: int | None, divisor: int | None) -> Argument | None:
    if option is None:
        return None
    is_known = option.count and times and divisor and option.count * times % divisor == 0
    return replace(option, text=str((option.count or 0) * (times or 0) // (divisor or 1)) if is_known else UNKNOWN)
