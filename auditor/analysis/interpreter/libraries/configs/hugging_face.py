"""What `TrainingArguments`, `HfDeepSpeedConfig` and `Accelerator` make of a config."""

from msgspec.structs import replace

from auditor.analysis.domain.conditions import Condition, any_of
from auditor.analysis.domain.settings import Setting, Settings
from auditor.analysis.domain.values import Const, Container, Instance, Value, is_a, options
from auditor.analysis.interpreter.libraries.configs import accelerate
from auditor.analysis.interpreter.libraries.configs.accelerate import Setup, Setups
from auditor.analysis.interpreter.libraries.configs.choosing import (
    at_least,
    choose_unread,
    choose_zero,
    definite,
    ranks_in,
    runs_of,
)
from auditor.analysis.interpreter.libraries.configs.handing_over import own_keywords
from auditor.analysis.interpreter.libraries.configs.reading import Reader
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.config import DeepSpeedConfigured, Kind, StrategyChosen
from auditor.analysis.timeline.events.models import Zero3Enabled
from auditor.frameworks import config_parsers
from auditor.frameworks.config_keys import TRAINING_ARGUMENTS
from auditor.model.launch import Launch


def build_arguments(m: Machine, made: Instance) -> None:
    """`TrainingArguments.__post_init__`. Its own config beats the launcher's."""
    values = {name: m.read(made.slots, name) for name in TRAINING_ARGUMENTS}
    for launch in runs_of(m):
        read = Reader(m, launch)
        possible = read.sources(m.read(made.slots, "deepspeed"), "json", config_parsers.TRANSFORMERS)
        # An argument of which nothing is known is most often None.
        sources = [source for source in possible if source.settings or source.named_at]
        setups = [setup for setup in m.state(Setups).each if setup.launch == launch]
        given = read.arguments(values, m.site) if sources or setups else Settings(m.site.location)
        for source in sources:
            if source.settings is None:
                choose_unread(m, "transformers", launch, source.when, source.named_at)
                continue
            ranks = setups[0].ranks if setups else ranks_in(launch)
            use = DeepSpeedConfigured(m.now(source.when), "transformers", source.settings, given, launch, ranks)
            use.named_at, use.pinned = source.named_at, read.pinned
            choose_zero(m, use, "transformers", partitions_on_load=True)
        for setup in setups:
            without = setup.when & ~any_of(source.when for source in sources)
            accelerate.apply(m, replace(setup, when=without), "transformers", read, given)
        if not setups:
            _ask_for_fsdp(read, m.read(made.slots, "fsdp"), m.read(made.slots, "fsdp_config"))


def _ask_for_fsdp(read: Reader, switch: Value, config: Value) -> None:
    m = read.m
    for found in read.resolve(switch):
        parts = found.value.contents() if isinstance(found.value, Container) else [found.value]
        words = " ".join(str(part.value) for part in parts if isinstance(part, Const) and part.value).lower()
        if not words or "no_shard" in words:
            continue
        at = read.arguments({"fsdp": switch}, m.site).given("fsdp")[0].at
        known = {"fsdp": Setting(("fsdp",), words, at)}
        for source in read.sources(config, "json", config_parsers.TRANSFORMERS):
            for setting in definite(source.settings) if source.settings else ():
                name = f"fsdp_{setting.name.removeprefix('fsdp_')}"
                known[name] = replace(setting, keys=(name,))
        if "auto_wrap" not in words and not at_least(m, "transformers", "5.0"):
            known["fsdp_auto_wrap_policy"] = Setting(("fsdp_auto_wrap_policy",), "NO_WRAP", at, origin="default")
        version = known["fsdp_version"].number if "fsdp_version" in known else None
        kind: Kind = "fsdp2" if version == 2 or (not version and at_least(m, "transformers", "5.20")) else "fsdp1"
        moment = m.now(read.condition(found))
        m.emit(StrategyChosen(moment, kind, None, "transformers", at, read.launch, tuple(known.values())))


def tell_the_loader(m: Machine, config: Value) -> None:
    """A bare `HfDeepSpeedConfig`, which starts no engine and fills in nothing."""
    for launch in runs_of(m):
        read = Reader(m, launch)
        for source in read.sources(config, "json", config_parsers.TRANSFORMERS):
            if source.settings is None:
                continue
            use = DeepSpeedConfigured(m.now(source.when), "loader", source.settings, Settings(m.site.location), launch)
            m.emit(replace(use, named_at=source.named_at, pinned=read.pinned))
            third = any_of(one.when for one in source.settings.given("zero_optimization.stage") if one.number == 3)
            m.emit(Zero3Enabled(m.now(source.when & read.pinned & third)))


def start_accelerator(m: Machine, plugins: list[Value], precision: Value) -> None:
    """A plugin that the script passes beats the launcher's settings, and takes its defaults from them."""
    given = [(when, one) for plugin in plugins for when, one in options(plugin) if isinstance(one, Instance)]
    without = ~any_of(when for when, _ in given)
    for setup in m.state(Setups).each:
        read = Reader(m, setup.launch)
        arguments = _precision(read, precision)
        accelerate.apply(m, replace(setup, when=setup.when & without), "accelerate", read, arguments)
    for when, plugin in given:
        for launch in runs_of(m):
            _apply_plugin(m, plugin, launch, when, precision)


def _precision(read: Reader, passed: Value) -> Settings:
    """The `Accelerator`'s argument, else the launcher's flag."""
    arguments = read.arguments({"mixed_precision": passed}, read.m.site)
    flag = read.launch.option("mixed_precision") if read.launch else None
    if flag and all(one.value is None for one in arguments):
        arguments.entries[("mixed_precision",)] = [Setting(("mixed_precision",), flag.text, flag.location)]
    return arguments


def _apply_plugin(m: Machine, plugin: Instance, launch: Launch | None, when: Condition, precision: Value) -> None:
    read = Reader(m, launch)
    arguments = _precision(read, precision)
    own = own_keywords(read, plugin)
    backend = "DEEPSPEED" if is_a(plugin, "DeepSpeedPlugin") else "FSDP"
    inherited = next((one for one in m.state(Setups).each if one.launch == launch and one.backend == backend), None)
    # A launch that the scan did not see may set whatever the script leaves out.
    is_closed = not own.open and (inherited or (launch and launch.launcher != "accelerate"))
    merged = Settings(own.at, open=set() if is_closed else {()})
    for setting in own:
        name = setting.name if backend == "DEEPSPEED" else f"fsdp_{setting.name.removeprefix('fsdp_')}"
        if setting.value is not None:
            merged.adopt(name, [setting])
    for keys, settings in inherited.options.entries.items() if inherited else ():
        merged.entries.setdefault(keys, settings)
    setup = Setup(launch, backend, own.at, merged, inherited.ranks if inherited else ranks_in(launch), when)
    passed = m.read(plugin.slots, "_config")
    sources = list(read.sources(passed, "json", config_parsers.ACCELERATE))
    for source in sources:
        if source.settings is None:
            choose_unread(m, "accelerate", launch, when & source.when, own.at)
        else:
            narrowed = replace(setup, when=when & source.when)
            accelerate.use_config(m, narrowed, "accelerate", read, arguments, source.settings, source.named_at)
    if without := when & ~any_of(source.when for source in sources):
        accelerate.apply(m, replace(setup, when=without), "accelerate", read, arguments)
