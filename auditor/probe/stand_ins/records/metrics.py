"""Takes the place of a metric that `evaluate.load` cannot fetch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...state import Probe


class _Scores(dict[str, float]):
    def __missing__(self, name: str) -> float:
        return 0.0


class _Metric:
    def __init__(self, name: str) -> None:
        self.name = name

    def add(self, *args: Any, **kwargs: Any) -> None:
        """Nothing is kept, since nothing is computed."""

    add_batch = add

    def compute(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        return _Scores({self.name: 0.0})


def load_metric(probe: Probe, load: Callable[..., Any], /, path: str, *args: Any, **kwargs: Any) -> Any:
    try:
        return load(path, *args, **kwargs)
    except (FileNotFoundError, ConnectionError):
        probe.stood_in("data", f"the metric {path}", "a score of 0, whatever the predictions")
        return _Metric(path)
