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


def install(probe: Probe) -> None:
    def patch(builder: Any) -> None:
        for name in ("load_pretrained", "load_custom_pretrained"):
            wrap(builder, name, partial(_load, probe, builder))

    probe.imports.after("timm.models._builder", patch)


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
        or (source == "url" and not builder.check_cached_file(name))
    ):
        load(model, pretrained_cfg, *args, **options)
        return
    name_weights(probe, name)
    weights, heads = Checkpoint(), config.get("classifier") or ()
    if options.get("num_classes", config.get("num_classes")) != config.get("num_classes"):
        heads = [heads] if isinstance(heads, str) else heads
        weights.removed.update(f"{head}.{part}" for head in heads for part in ("weight", "bias"))
    model.load_state_dict(weights, strict=False)
