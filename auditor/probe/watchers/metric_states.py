"""Records, as each step ends, how much the TorchMetrics objects that a finding's line updates have gathered."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from functools import wraps
from itertools import count
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap
from ._watched import watched_lines

_MOST_METRICS = 64
# `forward` resets the metric to get one batch's value, and then puts the state back.
_OWN_RESETS = ("_forward_full_state_update", "_forward_reduce_state_update", "forward")


class _Followed:
    def __init__(self, metric: Any, serial: int, stack: object) -> None:
        self.metric = weakref.ref(metric)
        self.serial = serial
        self.stack = stack
        self.resets = 0


class _Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._serials = count()
        # By id, since a metric's hash changes with its state and its `==` builds another metric.
        self._followed: dict[int, _Followed] = {}

    def wrap_update(self, wrap_update: Callable[..., Any], metric: Any, update: Any) -> Any:
        wrapped = wrap_update(metric, update)

        @wraps(wrapped)
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self._probe.journal.attempt("follow a metric"):
                self._follow(metric)
            return wrapped(*args, **kwargs)

        return watched

    def _follow(self, metric: Any) -> None:
        if id(metric) not in self._followed and len(self._followed) < _MOST_METRICS and watched_lines(self._probe):
            self._followed[id(metric)] = _Followed(metric, next(self._serials), self._probe.files.project_stack())
            weakref.finalize(metric, self._followed.pop, id(metric), None)

    def reset(self, reset: Callable[[Any], None], metric: Any) -> None:
        caller = sys._getframe(2)
        is_own = caller.f_code.co_name in _OWN_RESETS and caller.f_globals.get("__name__") == "torchmetrics.metric"
        updates = getattr(metric, "_update_count", 0)
        if id(metric) in self._followed and not is_own and updates:
            self._followed[id(metric)].resets += 1
        reset(metric)

    def report(self) -> None:
        for followed in list(self._followed.values()):
            if (metric := followed.metric()) is not None:
                self._probe.saw(
                    "MetricState",
                    followed.stack,
                    serial=followed.serial,
                    name=type(metric).__name__,
                    updates=getattr(metric, "_update_count", 0),
                    resets=followed.resets,
                    bytes=_state_bytes(metric),
                )


def _state_bytes(metric: Any) -> int:
    states = [getattr(metric, name) for name in metric._defaults]
    items = [item for state in states for item in (state if isinstance(state, list) else [state])]
    return sum(item.numel() * item.element_size() for item in items if hasattr(item, "numel"))


def install(probe: Probe) -> None:
    def patch(module: Any) -> None:
        wrap(module.Metric, "_wrap_update", watcher.wrap_update)
        wrap(module.Metric, "reset", watcher.reset)
        probe.after_step["read the metrics"] = watcher.report

    if probe.orders.watch:
        watcher = _Watcher(probe)
        probe.imports.after("torchmetrics.metric", patch)
