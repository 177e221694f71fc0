"""The effects with which stubs hand a config to DeepSpeed, FSDP or Accelerate."""

from auditor.analysis.domain.choices import choose
from auditor.analysis.domain.conditions import ALWAYS, any_of
from auditor.analysis.domain.settings import Settings
from auditor.analysis.domain.values import NONE, TRUE, Arguments, Const, Container, Instance, Value, is_a, options
from auditor.analysis.interpreter.libraries import native
from auditor.analysis.interpreter.libraries.configs import hugging_face, lightning, literals
from auditor.analysis.interpreter.libraries.configs.choosing import (
    at_least,
    choose_unread,
    choose_zero,
    ranks_in,
    runs_of,
)
from auditor.analysis.interpreter.libraries.configs.handing_over import CallSite, optimizers_in, site_of
from auditor.analysis.interpreter.libraries.configs.reading import Reader
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.config import DeepSpeedConfigured, Ranks, TrainerStarted
from auditor.analysis.timeline.events.models import Zero3Enabled
from auditor.frameworks import config_parsers
from auditor.frameworks.config_keys import DEEPSPEED_LENIENT_SINCE
from auditor.sources.configs import Syntax


@native("fx.call_site")
def _call_site(m: Machine, arguments: Arguments) -> Value:
    """The project's call that is being run, so that its arguments can be pointed at later."""
    return CallSite(m.site)


@native("fx.made_dict")
def _made_dict(m: Machine, arguments: Arguments) -> Value:
    """A dict literal that has one of DeepSpeed's keys, or fewer entries than were written."""
    if isinstance(made := arguments.get(0), Container):
        literals.note(m, made)
    return NONE


@native("fx.start_deepspeed")
def _start_deepspeed(m: Machine, arguments: Arguments) -> Value:
    """(model, optimizer, mpu, mesh, *configs): `deepspeed.initialize`, which takes the first config that is given."""
    model, optimizer, mpu, mesh, *configs = arguments.positional
    is_split = (mpu, mesh) != (NONE, NONE) or any(is_a(one, "PipelineModule") for _, one in options(model))
    syntax: Syntax = "hjson" if at_least(m, "deepspeed", DEEPSPEED_LENIENT_SINCE) else "json"
    for launch in runs_of(m):
        read = Reader(m, launch)
        left = ALWAYS
        for config in configs:
            sources = list(read.sources(config, syntax, config_parsers.DEEPSPEED)) if left else []
            for source in sources:
                when = left & source.when
                if source.settings is None:
                    choose_unread(m, "deepspeed", launch, when, source.named_at)
                    continue
                use = DeepSpeedConfigured(m.now(when), "deepspeed", source.settings, Settings(m.site.location), launch)
                use.ranks, use.named_at = Ranks() if is_split else ranks_in(launch), source.named_at
                use.pinned, use.optimizers = read.pinned, tuple(optimizers_in(m, optimizer))
                use.model = model
                choose_zero(m, use, "deepspeed")
            left &= ~any_of(source.when for source in sources)
        if left is ALWAYS:
            choose_unread(m, "deepspeed", launch, left, None)
    return NONE


@native("fx.start_strategy")
def _start_strategy(m: Machine, arguments: Arguments) -> Value:
    """(owner, strategy, settings, site, optimizers): Lightning's Trainer or Fabric sets its strategy up."""
    owner, strategy, settings, site, optimizers = arguments.positional
    reader: lightning.Owner = "fabric" if owner == Const("Fabric") else "lightning"
    lightning.start(m, reader, strategy, settings, site_of(m, site), optimizers)
    return NONE


@native("fx.build_training_arguments")
def _build_training_arguments(m: Machine, arguments: Arguments) -> Value:
    if isinstance(made := arguments.get(0), Instance):
        hugging_face.build_arguments(m, made)
    return NONE


@native("fx.start_trainer")
def _start_trainer(m: Machine, arguments: Arguments) -> Value:
    m.emit(TrainerStarted(m.now()))
    return NONE


@native("fx.tell_the_loader")
def _tell_the_loader(m: Machine, arguments: Arguments) -> Value:
    hugging_face.tell_the_loader(m, arguments.get(0))
    return NONE


@native("fx.start_accelerator")
def _start_accelerator(m: Machine, arguments: Arguments) -> Value:
    """(*plugins, mixed_precision=None)"""
    hugging_face.start_accelerator(m, arguments.positional, arguments.keywords.get("mixed_precision", NONE))
    return NONE


@native("fx.is_zero3_enabled")
def _is_zero3_enabled(m: Machine, arguments: Arguments) -> Value:
    """True where the scan saw it turned on. Elsewhere a config that it did not read may have."""
    seen = any_of(event.guard for event in m.events if isinstance(event, Zero3Enabled))
    return choose([(seen, TRUE), (~seen, m.symbol("ZeRO-3 is enabled"))])
