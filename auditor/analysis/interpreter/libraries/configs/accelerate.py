"""What `accelerate launch` and the plugins make of their settings."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import replace

from auditor.analysis.domain.conditions import ALWAYS, LAUNCHED, Condition, new_condition
from auditor.analysis.domain.settings import Opaque, Setting, Settings, from_tree
from auditor.analysis.domain.sites import Site
from auditor.analysis.domain.values import MISSING
from auditor.analysis.interpreter.libraries.configs import files
from auditor.analysis.interpreter.libraries.configs.choosing import (
    at_least,
    choose_unread,
    choose_zero,
    definite,
    ranks_in,
    runs_of,
)
from auditor.analysis.interpreter.libraries.configs.reading import Reader
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.interpreter.tracking.state import ProcessState
from auditor.analysis.timeline.events.base import Moment
from auditor.analysis.timeline.events.config import (
    AccelerateConfigured,
    ConfigReader,
    DeepSpeedConfigured,
    Ranks,
    StrategyChosen,
)
from auditor.frameworks import config_parsers
from auditor.frameworks.config_keys import ACCELERATE_BACKEND_FLAGS, ACCELERATE_TO_DEEPSPEED
from auditor.model.finding import Location
from auditor.model.launch import Launch
from auditor.sources import configs
from auditor.sources.launch.words import UNKNOWN


class Setup(Struct):
    """What one launch tells the script's `Accelerator`."""

    launch: Launch | None
    # `DEEPSPEED` or `FSDP`, and where that is asked for.
    backend: str
    at: Location
    # By the names of the launcher's flags.
    options: Settings
    ranks: Ranks
    when: Condition = ALWAYS


class Setups(Struct):
    each: list[Setup] = []


def moment_at(m: Machine, at: Location) -> Moment:
    return m.now()._replace(site=Site.at(at))


@contextmanager
def running(m: Machine, at: Location) -> Iterator[None]:
    """Places events at a command or in a config, whatever path the script is on."""
    site, path = m.site, m.path
    m.site, m.path = moment_at(m, at).site, ALWAYS
    try:
        yield
    finally:
        m.site, m.path = site, path


def read_launches(m: Machine) -> None:
    launches = [launch for launch in runs_of(m) if launch]
    setups = [setup for launch in launches if launch.launcher == "accelerate" and (setup := _read_launch(m, launch))]
    left, conditions = LAUNCHED, {}
    for at in dict.fromkeys(setup.at for setup in setups):
        is_only = all(setup.at == at for setup in setups) and len(setups) == len(launches)
        clause = f"when it is launched with `{at.path}`"
        this = ALWAYS if is_only else new_condition(("", clause), default=False)
        conditions[at], left = left & this, left & ~this
    m.state(Setups).each = [replace(setup, when=conditions[setup.at]) for setup in setups]


def _read_launch(m: Machine, launch: Launch) -> Setup | None:
    named = launch.option("config_file")
    path = files.locate(m, named.text, launch) if named else None
    tree = None
    if path and named:
        with running(m, launch.location):
            tree = files.load(m, path, configs.syntax_of(path), config_parsers.ACCELERATE, named.location)
    file = from_tree(tree) if isinstance(tree, configs.Mapping) else Settings(launch.location)
    if isinstance(tree, configs.Mapping):
        m.emit(AccelerateConfigured(moment_at(m, launch.location), file, launch))
    setup = setup_from(file, launch)
    if setup and named and not tree:
        setup.options.open.add(())
    return setup


def setup_from(file: Settings, launch: Launch | None) -> Setup | None:
    """None unless it shards. A flag beats the file."""
    flags = dict(launch.options) if launch else {}
    chosen = [(backend, flags[flag].location) for flag, backend in ACCELERATE_BACKEND_FLAGS.items() if flag in flags]
    chosen += [(str(setting.value), setting.at) for setting in file.known("distributed_type")]
    if not chosen or chosen[0][0] not in ("DEEPSPEED", "FSDP"):
        return None
    backend, at = chosen[0]
    options = Settings(at)
    for name, word in flags.items():
        value = Opaque.UNKNOWN if UNKNOWN in word.text else configs.yaml_scalar(word.text)
        options.add(Setting((name,), value, word.location))
    for setting in file:
        block, name = setting.keys[0], setting.keys[-1]
        if block == "fsdp_config" and not name.startswith("fsdp"):
            name = f"fsdp_{name}"
        is_option = len(setting.keys) == (2 if block in ("deepspeed_config", "fsdp_config") else 1)
        if is_option and name not in flags:
            options.adopt(name, [setting])
    counts = [Ranks(one.number, True, one.at) for one in options.known("num_processes") if one.number]
    ranks = counts[0] if counts and counts[0].count > 0 else ranks_in(launch)
    return Setup(launch, backend, at, options, Ranks() if file.given("parallelism_config") else ranks)


def apply(m: Machine, setup: Setup, reader: ConfigReader, read: Reader, arguments: Settings) -> None:
    """Emits what the setup comes to when `reader` starts Accelerate."""
    if setup.backend == "FSDP":
        return _apply_fsdp(m, setup)
    named = [one for one in setup.options.given("deepspeed_config_file") if one.value not in (None, "none")]
    if named:
        name = named[0].value if isinstance(named[0].value, str) else None
        settings = read.file(name, "json", config_parsers.ACCELERATE, named[0].at, setup.when)
    else:
        settings = replace(generated_config(setup.options), rewritten=read.held_keys())
    if settings is None:
        return choose_unread(m, "accelerate", setup.launch, setup.when, setup.at)
    return use_config(m, setup, reader, read, arguments, settings, named[0].at if named else None, generated=not named)


def use_config(
    m: Machine,
    setup: Setup,
    reader: ConfigReader,
    read: Reader,
    arguments: Settings,
    settings: Settings,
    named_at: Location | None,
    *,
    generated: bool = False,
) -> None:
    use = DeepSpeedConfigured(
        m.now(setup.when), reader, settings, arguments, setup.launch, setup.ranks, named_at, read.pinned
    )
    use.generated = generated
    if reader == "unknown":
        m.emit(use)
        return
    # Earlier releases told Transformers of the stage only with this flag.
    declined = any(flag.is_off for flag in setup.options.known("zero3_init_flag"))
    choose_zero(m, use, "accelerate", partitions_on_load=not declined or at_least(m, "accelerate", "1.0"))


def generated_config(options: Settings) -> Settings:
    settings = Settings(options.at, open={(), ("zero_optimization",)} if options.open else set())
    for option, name in ACCELERATE_TO_DEEPSPEED.items():
        settings.adopt(name, [setting for setting in options.given(option) if setting.value is not None])
    if not settings.given("zero_optimization.stage") and not options.open:
        settings.adopt("zero_optimization.stage", [Setting((), 2, options.at)])
    return settings


def _apply_fsdp(m: Machine, setup: Setup) -> None:
    options = setup.options
    known = definite(options)
    # The plugin takes its defaults from the variables that the launcher sets, and a script can set them too.
    if (
        options.absent("fsdp_auto_wrap_policy") is ALWAYS
        and m.read(m.state(ProcessState).environment, "FSDP_AUTO_WRAP_POLICY") is MISSING
    ):
        known += (Setting(("fsdp_auto_wrap_policy",), "NO_WRAP", setup.at, origin="default"),)
    is_second = any(version.number == 2 for version in options.known("fsdp_version"))
    moment = m.now(setup.when)
    m.emit(StrategyChosen(moment, "fsdp2" if is_second else "fsdp1", None, "accelerate", setup.at, setup.launch, known))
