"""Keys that their reader does not know."""

import difflib
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal

from auditor.analysis.domain.settings import Keys, Setting, Settings
from auditor.analysis.queries.certainty import doubt
from auditor.analysis.queries.config.batches import STEPS
from auditor.analysis.queries.config.flaws import Flaw
from auditor.analysis.timeline.events.config import AccelerateConfigured, DeepSpeedConfigured
from auditor.analysis.timeline.timeline import Timeline
from auditor.frameworks import config_keys as known
from auditor.model.finding import Harm, Location

NEAR = 0.84

# Too common as words for a key of that name, in the wrong place or a letter off, to be DeepSpeed's.
_ORDINARY = frozenset({"enabled", "type", "params", "device", "profile", "checkpoint", "compile", "pipeline", "ratio"})
_OTHER_NAMES = {
    "float16": "fp16",
    "zero": "zero_optimization",
    "zero_optimizer": "zero_optimization",
    "zero_stage": "stage",
    "enable": "enabled",
    "offload_parameters": "offload_param",
    "micro_batch_size_per_gpu": "train_micro_batch_size_per_gpu",
    "grad_clipping": "gradient_clipping",
}
_OPTIMIZER_PARAMETERS = ("lr", "betas", "eps", "weight_decay", "momentum")


@dataclass(frozen=True, kw_only=True)
class UnknownKey(Flaw):
    """A `foreign` key is one of DeepSpeed's in Accelerate's file."""

    owner: Literal["DeepSpeed", "Accelerate"]
    # The key that was meant, in full; or the release that removed it.
    meant: str = ""


def unknown_keys(timeline: Timeline) -> Iterator[tuple[UnknownKey, Location]]:
    """Each with the first of the keys that one edit of its block would mend."""
    firsts: dict[Hashable, Location] = {}
    for key in _unknown_keys(timeline):
        block, home = key.setting.keys[:-1], key.meant.rpartition(".")[0]
        goes_with_others = block and key.kind != "misspelt"
        group = (key.use, block, key.kind, home) if goes_with_others else key.setting.at
        yield key, firsts.setdefault(group, key.setting.at)


def _unknown_keys(timeline: Timeline) -> Iterator[UnknownKey]:
    for use in timeline.of(DeepSpeedConfigured):
        for setting in () if use.generated else use.settings:
            yield from _in_deepspeed(timeline, use, setting)
    for file in timeline.of(AccelerateConfigured):
        if all(one.value == "LOCAL_MACHINE" for one in file.settings.given("compute_environment")):
            for setting in file.settings:
                yield from _in_accelerate(file, setting)


def _in_deepspeed(timeline: Timeline, use: DeepSpeedConfigured, setting: Setting) -> Iterator[UnknownKey]:
    block, name = setting.keys[:-1], setting.keys[-1]
    names = known.DEEPSPEED_KEYS.get(block)
    when = use.guard & setting.when
    if names is None or name in names or not when or use.settings.is_removed(setting.keys):
        return
    doubts = doubt("conditional", not (use.guard & use.pinned).implies(setting.when))
    since = known.DEEPSPEED_STRICT_SINCE.get(block[0]) if block else None
    # A block drops what is "auto" before it looks at the keys.
    raises = since is not None and timeline.at_least("deepspeed", since) and setting.value != "auto"
    if release := known.DEEPSPEED_REMOVED.get(setting.name):
        if not timeline.at_least("deepspeed", release):
            return
        kind, meant, raises = "removed", release, True
        # A project that pins no release most likely runs one that still takes the key.
        doubts |= doubt("unknown-value", timeline.versions["deepspeed"].origin == "newest")
    elif meant := _misspelt(setting, names, use.settings, raises):
        kind = "misspelt"
    elif meant := _deepspeed_home(block, name, use.settings):
        kind = "misplaced"
    elif raises:
        kind = "other"
    else:
        return
    harm = "fatal" if raises else _harm_of_ignoring(setting, meant, use.settings)
    yield UnknownKey(kind, harm, use, setting, (), when, doubts, owner="DeepSpeed", meant=meant)


def _harm_of_ignoring(setting: Setting, meant: str, settings: Settings) -> Harm:
    name = meant.rpartition(".")[2]
    switches = [one for key in ("enabled", "device") for one in settings.given(f"{setting.name}.{key}")] or [setting]
    is_off = all(one.is_off or one.value in (None, "none") for one in switches)
    changes_nothing = is_off or (name == STEPS and setting.number == 1)
    return "real" if name in known.DECISIVE_KEYS and not changes_nothing else "slight"


def _misspelt(setting: Setting, names: frozenset[str], settings: Settings, raises: bool) -> str:
    """Beside the real key, one that is merely ignored is taken to be the project's own."""
    block, name = setting.keys[:-1], setting.keys[-1]
    plain = re.sub(r"[-\s]", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())).lower()
    plain = _OTHER_NAMES.get(plain, plain)
    close = (
        [plain]
        if plain in names
        else difflib.get_close_matches(plain, names - _ORDINARY if not block else names, 1, NEAR)
    )
    if not close or (not raises and (*block, close[0]) in settings.entries) or name.startswith("_"):
        return ""
    return ".".join((*block, close[0]))


def _deepspeed_home(block: Keys, name: str, settings: Settings) -> str:
    """Where DeepSpeed does look for a key of this name, unless the config has it there too."""
    if block == ("optimizer",) and name in _OPTIMIZER_PARAMETERS:
        return f"optimizer.params.{name}"
    name = _OTHER_NAMES.get(name, name) if name == "zero_stage" else name
    inner: list[Keys] = [("zero_optimization",), ("fp16",), ("activation_checkpointing",)]
    if block == ("zero_optimization",):
        inner += [(*block, "offload_optimizer")]
    for home in ((), *inner) if name not in _ORDINARY else ():
        if home != block and name in known.DEEPSPEED_KEYS[home] and (*home, name) not in settings.entries:
            return ".".join((*home, name))
    return ""


def _in_accelerate(file: AccelerateConfigured, setting: Setting) -> Iterator[UnknownKey]:
    block, name = setting.keys[:-1], setting.keys[-1]
    names = known.ACCELERATE_KEYS.get(block)
    if names is None or name in known.ACCELERATE_FORMER_KEYS:
        return
    # Inside a block, a key sets the launcher's option of its name.
    is_an_option = bool(block) and (name in known.ACCELERATE_KEYS[()] or f"fsdp_{name}" in names)
    if name in names or is_an_option:
        return
    homes = [home for home, there in known.ACCELERATE_KEYS.items() if name in there]
    if homes and not block:
        kind, meant = "misplaced", ".".join((*homes[0], name))
    elif meant := _misspelt(setting, names, file.settings, not block):
        kind = "misspelt"
    elif not block:
        kind = "other"
    elif block == ("deepspeed_config",) and _is_deepspeeds(name) and setting.value != "auto":
        # Accelerate takes the batch sizes from the loader.
        kind, meant = "foreign", "" if name in known.DEEPSPEED_BATCH_KEYS else name
    else:
        return
    harm = _harm_of_ignoring(setting, meant, file.settings) if block else "fatal"
    yield UnknownKey(kind, harm, file, setting, owner="Accelerate", meant=meant)


def _is_deepspeeds(name: str) -> bool:
    return name in known.DEEPSPEED_KEYS[()] or name in known.DEEPSPEED_KEYS[("zero_optimization",)]
