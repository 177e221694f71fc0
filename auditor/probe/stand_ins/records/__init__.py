"""Made-up records: for the `datasets` library, and for missing JSON, CSV, Parquet and text files."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...state import Probe
from ...tracing.patching import wrap, wrap_static_method
from .._makers import MAKERS, Maker
from .._missing import provide
from . import formats, hugging_face, metrics

_TEXT_ENDINGS = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt")


def install(probe: Probe) -> None:
    endings = (*_TEXT_ENDINGS, *(f"{ending}.gz" for ending in _TEXT_ENDINGS), ".parquet")
    MAKERS.update(dict.fromkeys(endings, Maker("data", partial(formats.make_file, probe))))
    probe.imports.after("datasets.load", partial(_serve_data_sets, probe))
    for module, name in (("pandas", "read_json"), ("numpy", "loadtxt"), ("numpy", "genfromtxt")):
        probe.imports.after(module, partial(wrap, name=name, replacement=_provide_first))
    probe.imports.after("evaluate.loading", partial(wrap, name="load", replacement=partial(metrics.load_metric, probe)))


def _serve_data_sets(probe: Probe, module: Any) -> None:
    wrap(module, "load_dataset", partial(hugging_face.load_dataset, probe))
    from_disk = partial(hugging_face.load_from_disk, probe)
    wrap(module, "load_from_disk", from_disk)
    for kind in (module.Dataset, module.DatasetDict):
        wrap_static_method(kind, "load_from_disk", from_disk)
    for name in ("from_json", "from_csv", "from_parquet", "from_text"):
        wrap_static_method(module.Dataset, name, _provide_first)


def _provide_first(read: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For a reader that gives up on a missing file without trying to open it."""
    for paths in (*args, *kwargs.values())[:1]:
        for path in paths if isinstance(paths, list) else [paths]:
            provide(path)
    return read(*args, **kwargs)
