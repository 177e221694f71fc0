"""What Lightning's Trainer and Fabric make of a sharding strategy."""

import re
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from auditor.analysis.domain.choices import or_else
from auditor.analysis.domain.conditions import any_of
from auditor.analysis.domain.settings import Content, Opaque, Setting, Settings
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import NONE, Const, Instance, Value, is_a, string_of
from auditor.analysis.interpreter.libraries.configs.choosing import choose_unread, choose_zero, definite, runs_of
from auditor.analysis.interpreter.libraries.configs.handing_over import keywords, optimizers_in, own_keywords
from auditor.analysis.interpreter.libraries.configs.reading import Reader
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.config import DeepSpeedConfigured, Ranks, StrategyChosen
from auditor.frameworks import config_parsers
from auditor.model.finding import Location

Owner = Literal["lightning", "fabric"]

_CONFIG_VARIABLE = "PL_DEEPSPEED_CONFIG_PATH"
_REGISTERED = re.compile(r"deepspeed(?:_stage_(?P<stage>[123]))?(?P<offload>_offload)?(?:_nvme)?")
# Each switch, the argument that names its device, and the block that they make.
_OFFLOADS = (
    ("offload_optimizer", "offload_optimizer_device", "offload_optimizer"),
    ("offload_parameters", "offload_params_device", "offload_param"),
)


def start(m: Machine, owner: Owner, strategy: Value, passed: Value, site: Site, optimizers: Value) -> None:
    """`passed` holds the other arguments of the Trainer or Fabric, which was made at `site`."""
    for launch in runs_of(m):
        for found in Reader(m, launch).resolve(strategy):
            read, chosen = Reader(m, launch), found.value
            name = string_of(chosen) or ""
            is_fsdp = name.startswith("fsdp") or is_a(chosen, "FSDPStrategy")
            if not (is_fsdp or name.startswith("deepspeed") or is_a(chosen, "DeepSpeedStrategy")):
                continue
            moment = m.now(read.condition(found) & read.variants)
            if isinstance(chosen, Instance):
                own = own_keywords(read, chosen)
            else:
                own = _registered(name, read.arguments({"strategy": strategy}, site).given("strategy")[0].at)
            if is_fsdp:
                m.emit(StrategyChosen(moment, "fsdp1", None, owner, own.at, launch, definite(own)))
                continue
            given = keywords(read, passed, site)
            use = DeepSpeedConfigured(moment, owner, own, given, launch, _ranks(given))
            use.optimizers = tuple(optimizers_in(m, optimizers))
            config = or_else(m.read(chosen.slots, "config"), NONE) if isinstance(chosen, Instance) else NONE
            for each in _with_each_config(read, owner, use, config):
                choose_zero(m, replace(each, pinned=read.pinned), owner)


def _with_each_config(
    read: Reader, owner: Owner, use: DeepSpeedConfigured, config: Value
) -> Iterator[DeepSpeedConfigured]:
    m, own = read.m, use.settings
    sources = list(read.sources(config, "json", config_parsers.LIGHTNING))
    sources = sources or list(read.sources(_from_the_environment(read), "json", config_parsers.LIGHTNING))
    for source in sources:
        when = use.guard & source.when
        if source.settings is None:
            choose_unread(m, owner, use.launch, when, own.at)
        else:
            yield replace(use, moment=m.now(when), settings=source.settings, named_at=source.named_at, overruled=own)
    if without := use.guard & ~any_of(source.when for source in sources):
        yield replace(use, moment=m.now(without), settings=_generated(read, own), generated=True)


def _from_the_environment(read: Reader) -> Value:
    exported = read.launch.variable(_CONFIG_VARIABLE) if read.launch else None
    inherited = Const(exported.text, exported.location) if exported else NONE
    return or_else(read.m.read(read.m.state(ProcessState).environment, _CONFIG_VARIABLE), inherited)


def _registered(name: str, at: Location) -> Settings:
    """The arguments that a strategy's name stands for."""
    settings = Settings(at)
    if found := _REGISTERED.fullmatch(name):
        stage, offloads = int(found["stage"] or 2), bool(found["offload"])
        values: dict[str, int] = {"offload_optimizer": offloads, "offload_parameters": offloads and stage == 3}
        values |= {"stage": stage} if found["stage"] else {}
        for argument, value in values.items():
            settings.add(Setting((argument,), value, at))
    return settings


def _generated(read: Reader, own: Settings) -> Settings:
    settings = Settings(own.at, open={(), ("zero_optimization",)} if own.open else set(), rewritten=read.held_keys())
    if any(switch.is_off for switch in own.given("zero_optimization")):
        return settings
    default = Setting((), 2, own.at, when=own.absent("stage"))
    settings.adopt("zero_optimization.stage", [*own.given("stage"), *([default] if default.when else [])])
    for switch, device, block in _OFFLOADS:
        named: Content = next((one.value for one in own.given(device)), "cpu")
        wanted = [one for one in own.given(switch) if not one.is_off and one.value is not None]
        devices = [replace(one, value=named if one.is_on else Opaque.UNKNOWN) for one in wanted]
        settings.adopt(f"zero_optimization.{block}.device", devices)
    return settings


def _ranks(given: Settings) -> Ranks:
    devices, nodes = given.known("devices"), given.known("num_nodes")
    if len(given.given("devices")) != 1 or not devices:
        return Ranks()
    count = len(devices[0].value) if isinstance(devices[0].value, tuple) else devices[0].number
    if not count or count < 1:
        return Ranks()
    machines = nodes[0].number if nodes and len(given.given("num_nodes")) == 1 else None
    return Ranks(count * (machines or 1), bool(machines), devices[0].at)
