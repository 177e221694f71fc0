"""Says when a model stays too large. It counts parameters as they come, since the RAM cap may soon end the job."""

from __future__ import annotations

import weakref
from typing import Any

from ...state import Probe
from .shrinker import Shrinker

# Several models may each fit, and some of them are then likely to be frozen.
_MODELS = 4


def install(probe: Probe, shrinker: Shrinker) -> None:
    alive: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
    at_most = 0

    def count(module: Any, name: str, parameter: Any) -> None:
        nonlocal at_most
        # FSDP registers the parameters of older modules again and again. A lazy one has no size yet.
        if id(module) != shrinker.thread.newest or parameter is None or hasattr(parameter, "materialize"):
            return
        alive[id(parameter)] = parameter
        at_most += parameter.numel()
        model = shrinker.thread.too_large
        most = shrinker.most_parameters * (1 if model else _MODELS)
        if at_most > most and (at_most := sum(each.numel() for each in list(alive.values()))) > most:
            probe.journal.note(
                f"{f'`{model.name}`' if model else 'What the job builds'} may not fit in RAM, and could not be made "
                f"small: there is room to train {shrinker.most_parameters:,} parameters on each rank, and no integer "
                "among the arguments of a constructor could safely be lowered that far."
            )
            alive.clear()

    probe.imports.after(
        "torch", lambda torch: torch.nn.modules.module.register_module_parameter_registration_hook(count)
    )
