"""How many processes and nodes a script expects, under one launch command."""

import re
from pathlib import Path
from typing import NamedTuple

from auditor.analysis.domain.choices import narrow
from auditor.analysis.domain.conditions import LAUNCHED, Condition
from auditor.analysis.domain.launch_values import may_hide_flags, value_in
from auditor.analysis.domain.values import Const, Container, Count, Device, Rank, Unknown, Value, options
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.reach import reach
from auditor.analysis.timeline.events.base import Event
from auditor.analysis.timeline.events.device import CudaUsed, DeviceSelected
from auditor.analysis.timeline.events.environment import SlurmSetAside, VariableRead
from auditor.analysis.timeline.events.launch import HardwareChosen, Launched
from auditor.analysis.timeline.events.ranks import GroupStarted, MultiProcess
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks.config_keys import LIGHTNING_SLURM_VARIABLES
from auditor.frameworks.conventions import CONFIG_CHOICE
from auditor.frameworks.cuda_calls import MASK
from auditor.model.finding import Doubt, Location, Related
from auditor.model.launch import Argument, Launch
from auditor.sources.files.kinds import kind_of
from auditor.sources.launch.launchers import count_of_gpus
from auditor.sources.launch.slurm import request_of
from auditor.sources.launch.words import UNKNOWN
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name

_UNKNOWN_CONFIG = re.compile(rf"(?:^| )(?:{CONFIG_CHOICE})\S*{UNKNOWN}")


class Number(NamedTuple):
    value: int
    at: Location
    # As the user would recognise it: `devices=4`.
    shown: str

    def link(self, message: str) -> Related:
        return Related.at(self.at, message)


class Hardware(NamedTuple):
    """What Lightning makes of its arguments."""

    event: HardwareChosen
    devices: Number | None
    nodes: Number | None
    on_cpu: bool
    # No strategy is named, so for one device it starts no process group and checks nothing.
    chooses_strategy: bool
    # The command passes on its caller's flags, which may change the counts.
    may_be_overridden: bool

    def doubts(self, timeline: Timeline) -> set[Doubt]:
        return reach(timeline, self.event) | doubt("unknown-value", self.may_be_overridden)

    @property
    def is_old_style(self) -> bool:
        """It is built in a way that 2.0 removed."""
        site = self.event.moment.site
        is_from_flags = isinstance(site.node, ir.Call) and last_name(site.node.callee) == "from_argparse_args"
        return is_from_flags or bool(site.argument("gpus"))

    def release_before(self, release: str, timeline: Timeline) -> bool:
        """Whether Lightning may be older than that. Old code belies a newer release that is only presumed."""
        is_doubtful = self.is_old_style and timeline.at_least("lightning", "2.0")
        return is_doubtful or not timeline.at_least("lightning", release)

    @property
    def runs_alone(self) -> bool:
        return self.chooses_strategy and all(count and count.value == 1 for count in (self.devices, self.nodes))


def hardware_under(timeline: Timeline, launched: Launched) -> list[Hardware]:
    """For each Trainer or Fabric that the command can reach."""
    launch, found = launched.launch, []
    for event in timeline.of(HardwareChosen):
        if when := event.guard & launched.settles():
            accelerator, strategy = (_value(value, launch, when) for value in (event.accelerator, event.strategy))
            on_cpu = isinstance(accelerator, Const) and accelerator.value in ("cpu", "tpu", "mps")
            devices = _devices(event, _value(event.devices, launch, when, "devices|gpus"), launched, on_cpu)
            nodes = _number(event, "num_nodes", _value(event.nodes, launch, when, "num_nodes"))
            if _may_hide_settings(launch):
                devices, nodes = (count if count and _is_stated(count, event) else None for count in (devices, nodes))
            chooses = isinstance(strategy, Const) and strategy.value in ("auto", None, "dp")
            is_input = any(isinstance(value, Unknown) for value in (event.devices, event.nodes))
            found.append(Hardware(event, devices, nodes, on_cpu, chooses, launch.forwards and is_input))
    return found


def follows_slurm(timeline: Timeline, launched: Launched) -> bool:
    """Whether Lightning takes SLURM's tasks for its ranks, and so starts none itself."""
    launch, asked = launched.launch, request_of(launched.launch)
    under_srun = launch.starter is not None and launch.starter.program == "srun"
    if launch.launcher != "plain" or launch.wrapped or asked.is_open:
        return False
    # A batch shell has `SLURM_NTASKS` only if tasks were asked for.
    if not under_srun and (launch.starter or launch.batch is None or asked.tasks is None):
        return False
    name = asked.options.get("job_name")
    is_hidden = any(map(launch.variable, LIGHTNING_SLURM_VARIABLES))
    is_interactive = name is not None and name.text in ("bash", "interactive")
    is_set_aside = any(event.guard & launched.settles() for event in timeline.of(SlurmSetAside))
    return not (is_hidden or is_interactive or is_set_aside)


def reads_variable(timeline: Timeline, *names: str) -> bool:
    return any(event.name in names for event in timeline.of(VariableRead))


def gpus_listed(launched: Launched) -> Argument | None:
    """The value of `CUDA_VISIBLE_DEVICES` that the job ends up with."""
    return launched.gpus_chosen or launched.launch.variable("CUDA_VISIBLE_DEVICES")


def gpus_given(launched: Launched) -> Argument | None:
    """How many GPUs the job can see on one node, if the project says."""
    if listed := gpus_listed(launched):
        return count_of_gpus(listed)
    asked = request_of(launched.launch)
    return None if asked.is_open or "exclusive" in asked.options else asked.gpus_per_node


def uses_gpus(timeline: Timeline) -> bool:
    """False for a job whose ranks are known to run on the CPU, or share GPUs over gloo."""
    groups = timeline.of(GroupStarted)
    if any(event.on_cpu for event in timeline.of(MultiProcess)) or (groups and not any(one.nccl for one in groups)):
        return False
    return bool(groups or timeline.of(CudaUsed) or timeline.of(DeviceSelected) or timeline.of(MultiProcess))


def ranks_expected(timeline: Timeline, launched: Launched) -> MultiProcess | None:
    """The firmest sign, in the script itself, that it is written for ranks which something else starts."""
    signs = [
        event
        for event in timeline.of(MultiProcess)
        if not event.circumstantial and event.strength != "bare" and event.guard & launched.settles()
        if event.launcher not in ("spawn", "lightning") and event.context.nearest("process") is None
    ]
    return min(signs, key=lambda event: not event.firm, default=None)


def ranks_spawned(timeline: Timeline, launched: Launched) -> tuple[MultiProcess, bool] | None:
    """Where the script starts ranks of its own under the command, and whether it is sure to."""
    groups = [
        event for event in timeline.of(MultiProcess) if event.launcher != "spawn" and event.context.nearest("process")
    ]
    for event in timeline.of(MultiProcess):
        scenario = launched.settles() & (LAUNCHED if launched.launch.starts_ranks else ~LAUNCHED)
        process = event.context.nearest("process")
        spawns = event.launcher == "spawn" and (event.guard & scenario).is_plausible
        if spawns and any(group.context.nearest("process") is process and group.guard & scenario for group in groups):
            return event, (scenario & timeline.survives).implies(event.guard)
    return None


def selection_by_slurm_id(timeline: Timeline, launched: Launched) -> Event | None:
    """Where a task names its GPU by its number on the node, with no regard for how many it can see."""
    counts_them = reads_variable(timeline, MASK) or any(call.result == Count("gpus") for call in timeline.calls)
    if counts_them or launched.gpus_chosen or not reads_variable(timeline, "SLURM_LOCALID"):
        return None
    for event, named in timeline.devices_named:
        for when, device in options(named):
            indices = options(device.index) if isinstance(device, Device) and device.index else ()
            if any(index == Rank("local") and event.guard & when & its & launched.settles() for its, index in indices):
                return event
    return None


def _may_hide_settings(launch: Launch) -> bool:
    words = " ".join(word.text for word in launch.arguments)
    return may_hide_flags(launch) or bool(_UNKNOWN_CONFIG.search(words))


def _is_stated(count: Number, event: HardwareChosen) -> bool:
    """By the command, or by a literal in the call. No config can change those."""
    is_literal = count.at != event.at and event.at.contains(count.at)
    return is_literal or (kind_of(Path(count.at.path)) == "shell" and not count.shown.startswith("all"))


def _value(value: Value, launch: Launch, when: Condition, flags: str = "") -> Value | None:
    value = narrow(value, when)
    if flags and isinstance(value, Unknown) and value.input is None and re.fullmatch(flags, value.name):
        return _passed(launch, flags)
    return value_in(value, launch)


def _passed(launch: Launch, flags: str) -> Const | None:
    """For a Trainer that is built from all of a namespace or config: what the command itself says."""
    found = None
    for word, following in zip(launch.arguments, (*launch.arguments[1:], None), strict=False):
        if flag := re.fullmatch(rf"(?:--|\+*(?=trainer))(?:trainer\.)?(?:{flags})(?:=(.*))?", word.text):
            given = word if flag[1] is not None or following is None else following
            found = Const(given.text if flag[1] is None else flag[1], given.location)
    return found


def _devices(event: HardwareChosen, value: Value | None, launched: Launched, on_cpu: bool) -> Number | None:
    at = value.at if isinstance(value, Const) and value.at else event.argument("devices")
    if value == Count("gpus") or (isinstance(value, Const) and value.value in ("auto", -1, "-1")):
        gpus = None if on_cpu or request_of(launched.launch).binds_one_gpu else gpus_given(launched)
        return Number(gpus.count, gpus.location, f"all {gpus.count} GPUs") if gpus and gpus.count else None
    if isinstance(value, Container) and value.exact and value.items and not any(~when for when, _ in value.items):
        return Number(len(value.items), at, f"a list of {len(value.items)} in `devices`")
    if isinstance(value, Const) and re.fullmatch(r"\[\d+(?:, *\d+)*\]|(?:\d+, *)+\d*", str(value.value)):
        return Number(len(re.findall(r"\d+", str(value.value))), at, f"`devices={value.value}`")
    return _number(event, "devices", value)


def _number(event: HardwareChosen, keyword: str, value: Value | None) -> Number | None:
    if not isinstance(value, Const) or not re.fullmatch(r"[1-9][0-9]{0,6}", str(value.value)):
        return None
    at = value.at if value.at and value.at.path else event.argument(keyword)
    return Number(int(str(value.value)), at, f"`{keyword}={value.value}`")
