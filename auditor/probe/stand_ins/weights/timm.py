"""`pretrained=True` in timm, without the download and the conversion of its keys."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...state import Probe
from ...tracing.patching import wrap
from .._saved import has_weights
from ..checkpoints.content import Checkpoint
from .configs import name_weights
from .downloads import is_cached


def install(probe: Probe) -> None:
    def patch(builder: Any) -> None:
        if hasattr(builder, "_resolve_pretrained_source"):
            for name in ("load_pretrained", "load_custom_pretrained"):
                wrap(builder, name, partial(_load, probe, builder))

    probe.imports.after("timm.models._builder", patch)
    # Their place in timm 0.6.
    probe.imports.after("timm.models.helpers", patch)


def _load(
    probe: Probe,
    builder: Any,
    load: Callable[..., Any],
    /,
    model: Any,
    pretrained_cfg: Any = None,
    *args: Any,
    **options: Any,
) -> None:
    config = pretrained_cfg or getattr(model, "pretrained_cfg", None) or {}
    source, place = builder._resolve_pretrained_source(config)
    name = place[0] if isinstance(place, tuple) else place
    if not (
        (source == "hf-hub" and not has_weights(name, options))
        or (source == "url" and not is_cached(name, options.get("cache_dir")))
    ):
        load(model, pretrained_cfg, *args, **options)
        return
    name_weights(probe, name)
    weights, heads = Checkpoint(), config.get("classifier") or ()
    classes = options.get("num_classes", getattr(model, "num_classes", None))
    if classes not in (None, config.get("num_classes")):
        heads = [heads] if isinstance(heads, str) else heads
        weights.removed.update(f"{head}.{part}" for head in heads for part in ("weight", "bias"))
    model.load_state_dict(weights, strict=False)
