"""Records what a config asks of the framework that reads it."""

from packaging.version import Version

from auditor.analysis.domain.conditions import ALWAYS, Condition, any_of
from auditor.analysis.domain.config_variants import InForce
from auditor.analysis.domain.settings import Opaque, Setting, Settings
from auditor.analysis.interpreter.libraries.configs.cut_offs import at_most
from auditor.analysis.interpreter.libraries.configs.launch_outcomes import settled
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.config import DeepSpeedConfigured, Ranks, Reader, StrategyChosen
from auditor.analysis.timeline.events.models import Zero3Enabled
from auditor.model.finding import Location
from auditor.model.launch import Launch

# A script with more commands than this is judged by the first ones.
MOST_LAUNCHES = 40


def runs_of(m: Machine) -> list[Launch | None]:
    """The ways to start the job that bring it here. None stands for the script with its defaults."""
    distinct = {(one.launcher, one.processes, one.several_nodes, *_words(one)): one for one in reversed(m.launches)}
    launches = at_most(m, MOST_LAUNCHES, list(reversed(distinct.values())), m.main.shown)
    return [launch for launch in launches if m.path & settled(m, launch) & m.state(InForce).under(launch)] or [None]


def _words(launch: Launch) -> list[str]:
    options = [f"{name}={word.text}" for name, word in launch.options]
    return [launch.location.path.rpartition("/")[0], *options, *(word.text for word in launch.arguments)]


def choose_zero(m: Machine, use: DeepSpeedConfigured, reader: Reader, *, partitions_on_load: bool = False) -> None:
    """Emits the use and its stage. With `partitions_on_load`, stage 3 also changes `from_pretrained`."""
    use.as_launched = settled(m, use.launch) if use.launch else ALWAYS
    m.emit(use)
    settings, here = use.settings, use.guard & use.pinned
    stages = [(stage.when, stage.number, stage.at) for stage in settings.given("zero_optimization.stage")]
    if without := ~any_of(when for when, _, _ in stages):
        is_off = without.implies(settings.absent("zero_optimization.stage"))
        stages.append((without, 0 if is_off else None, settings.at))
    for when, stage, at in stages:
        chosen = m.emit(
            StrategyChosen(m.now(here & when), "zero", stage, reader, at, use.launch, definite(settings, here & when))
        )
        chosen.model = use.model
        if stage == 3 and partitions_on_load:
            m.emit(Zero3Enabled(chosen.moment))


def choose_unread(m: Machine, reader: Reader, launch: Launch | None, when: Condition, at: Location | None) -> None:
    """DeepSpeed is on, with a config that the scan cannot read."""
    m.emit(StrategyChosen(m.now(when), "zero", None, reader, at or m.site.location, launch, ()))


def definite(settings: Settings, when: Condition = ALWAYS) -> tuple[Setting, ...]:
    """Those that have one known value wherever `when` holds."""
    return tuple(
        setting
        for setting in settings
        if not isinstance(setting.value, Opaque | tuple) and when.implies(setting.when) and setting.sure
    )


def ranks_in(launch: Launch | None) -> Ranks:
    if launch is None or not launch.processes or (launch.launcher == "plain" and not launch.starts_ranks):
        return Ranks()
    return Ranks(launch.processes, not launch.wrapped, launch.location)


def at_least(m: Machine, package: str, release: str) -> bool:
    return Version(m.versions[package].version) >= Version(release)
