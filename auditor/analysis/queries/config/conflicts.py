"""Settings that have two homes: a config and a trainer's arguments, or Accelerate's file and DeepSpeed's."""

from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace

from auditor.analysis.domain.conditions import any_of
from auditor.analysis.domain.settings import Setting, Settings
from auditor.analysis.queries.config.batches import MICRO, STEPS, TOTAL, data_parallel_ranks
from auditor.analysis.queries.config.engine_flaws import STAGE
from auditor.analysis.queries.config.flaws import Flaw, flaw
from auditor.analysis.timeline.events.config import AccelerateConfigured, DeepSpeedConfigured, TrainerStarted
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks import config_keys as known

_OFFLOADS = {"offload_optimizer": "offload_optimizer", "offload_parameters": "offload_param"}
_BLOCKS = {"deepspeed_config": "DEEPSPEED", "fsdp_config": "FSDP"}


def trainer_conflicts(timeline: Timeline) -> Iterator[Flaw]:
    trains = any_of(event.guard for event in timeline.of(TrainerStarted))
    for use in timeline.of(DeepSpeedConfigured):
        if use.reader == "lightning" and not use.settings.is_removed((STEPS,)):
            for steps in use.settings.given(STEPS):
                yield from flaw("accumulation", "fatal", use, steps)
        if use.overruled:
            yield from _overruled(use, use.overruled)
        if use.reader == "transformers" and trains & use.guard:
            for setting, argument in _pairs(use):
                if setting.value not in ("auto", None) and setting.value != argument.value:
                    yield from flaw("differs", "fatal", use, setting, argument)


def _overruled(use: DeepSpeedConfigured, arguments: Settings) -> Iterator[Flaw]:
    """The strategy's arguments that ask for something other than the config gives."""
    settings = use.settings
    default = Setting(tuple(STAGE.split(".")), 0, settings.at, when=settings.absent(STAGE), origin="default")
    for asked, stage in product(arguments.known("stage"), [*settings.known(STAGE), default]):
        if asked.number is not None and asked.origin != "default" and asked.value != stage.value:
            yield from flaw("overruled", "real", use, asked, stage)
    for argument, block in _OFFLOADS.items():
        device = f"zero_optimization.{block}.device"
        without = settings.absent(device) & settings.absent("zero_optimization.cpu_offload")
        without |= any_of(one.when for one in settings.known(device) if one.value == "none")
        for asked in arguments.known(argument):
            if asked.is_on:
                yield from flaw("overruled", "real", use, asked, when=without)


def _pairs(use: DeepSpeedConfigured) -> Iterator[tuple[Setting, Setting]]:
    """Each setting that the Trainer compares, with the value that it compares it with."""
    settings, given = use.settings, use.arguments.known
    finds_its_batch = not any(one.is_off for one in given("auto_find_batch_size"))
    for name, argument in known.MUST_MATCH.items():
        if name != MICRO or not finds_its_batch:
            yield from product(settings.known(name), (one for one in given(argument) if _is_number(one)))
    for betas, first, second in product(
        settings.known("optimizer.params.betas"), given("adam_beta1"), given("adam_beta2")
    ):
        if isinstance(first.value, float) and isinstance(second.value, float):
            both = Setting(
                ("adam_beta1, adam_beta2",), (first.value, second.value), first.at, when=first.when & second.when
            )
            yield betas, both
    for half in ("fp16", "bf16"):
        for switch, in_training, in_evaluation in product(
            settings.known(f"{half}.enabled"), given(half), given(f"{half}_full_eval")
        ):
            if isinstance(switch.value, bool):
                asked = in_evaluation if in_evaluation.is_on else in_training
                yield switch, replace(asked, value=asked.is_on, when=in_training.when & in_evaluation.when)
    if not finds_its_batch:
        yield from _totals(use)


def _totals(use: DeepSpeedConfigured) -> Iterator[tuple[Setting, Setting]]:
    """Where both factors are written too, the config disagrees with itself or with one of them."""
    settings, given, ranks = use.settings, use.arguments.known, data_parallel_ranks(use)
    if all(any(one.number for one in settings.given(name)) for name in (MICRO, STEPS)):
        return
    for total, micro, steps in product(settings.known(TOTAL), given(known.MUST_MATCH[MICRO]), given(STEPS)):
        if total.number and micro.number and steps.number:
            size = micro.number * steps.number * ranks.count
            if ranks.exact or total.number % size:
                name = f"{micro.name} * {steps.name}" + (f" * {ranks.count} ranks" if ranks.count > 1 else "")
                yield total, Setting((name,), size, micro.at, when=micro.when & steps.when)


def _is_number(setting: Setting) -> bool:
    return isinstance(setting.value, int | float) and not isinstance(setting.value, bool)


def accelerate_conflicts(timeline: Timeline) -> Iterator[Flaw]:
    for file in timeline.of(AccelerateConfigured):
        settings, flags = file.settings, dict(file.launch.options) if file.launch else {}
        by_flag = [backend for flag, backend in known.ACCELERATE_BACKEND_FLAGS.items() if flag in flags]
        kind = next(iter(settings.known("distributed_type")), None)
        backend = by_flag[0] if by_flag else kind.value if kind else None
        if backend == "DEEPSPEED" and timeline.at_least("accelerate", known.ACCELERATE_ONE_HOME_SINCE):
            yield from _beside_the_file(file)
        for block, wanted in _BLOCKS.items():
            is_filled = any(one.keys[0] == block and len(one.keys) > 1 and one.value is not None for one in settings)
            # One process has nothing to shard, and only DeepSpeed would still offload.
            is_harmless = backend in _BLOCKS.values() or (wanted == "FSDP" and backend == "NO")
            if kind and is_filled and not by_flag and backend != wanted:
                yield Flaw("ignored", "slight" if is_harmless else "real", file, kind, (*settings.given(block),))


def _beside_the_file(file: AccelerateConfigured) -> Iterator[Flaw]:
    settings, flags = file.settings, dict(file.launch.options) if file.launch else {}
    named = [one for one in settings.given("deepspeed_config.deepspeed_config_file") if one.value not in (None, "none")]
    if flag := flags.get("deepspeed_config_file"):
        named = [Setting(("deepspeed_config_file",), flag.text, flag.location, origin="flag")]
    clashing = [
        one
        for name in (*known.ACCELERATE_TO_DEEPSPEED, "mixed_precision")
        for one in settings.given(f"deepspeed_config.{name}")
    ]
    if "mixed_precision" not in flags:
        clashing += [one for one in settings.given("mixed_precision") if one.value is not None]
    for setting in clashing if named else ():
        yield Flaw("two-homes", "fatal", file, setting, (named[0],))
