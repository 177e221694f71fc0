"""Counts a module's or a tensor's hooks each time that a finding's line adds one."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from itertools import count
from typing import Any

from ..state import Probe
from ..tracing.patching import wrap, wrap_if_present
from ._watched import watched_lines

_MODULE_METHODS = (
    "register_forward_hook",
    "register_forward_pre_hook",
    "register_backward_hook",
    "register_full_backward_hook",
    "register_full_backward_pre_hook",
)
_MOST_REPORTS = 8
_MOST_TARGETS = 64


class _Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._serials = count()
        # By the id of a table of hooks: its serial, and how often it was reported.
        self._tables: dict[int, list[int]] = {}

    def register(self, register: Callable[..., Any], target: Any, /, *args: Any, **kwargs: Any) -> Any:
        handle = register(target, *args, **kwargs)
        with self._probe.journal.attempt("count hooks"):
            if watched_lines(self._probe):
                self._report(target, handle.hooks_dict_ref())
        return handle

    def _report(self, target: Any, table: Any) -> None:
        if id(table) not in self._tables and len(self._tables) < _MOST_TARGETS:
            self._tables[id(table)] = [next(self._serials), 0]
            weakref.finalize(table, self._tables.pop, id(table), None)
        known = self._tables.get(id(table))
        if known and known[1] < _MOST_REPORTS:
            known[1] += 1
            self._probe.saw("HookCount", serial=known[0], target=type(target).__name__, hooks=len(table))


def install(probe: Probe) -> None:
    def patch(torch: Any) -> None:
        for name in _MODULE_METHODS:
            wrap(torch.nn.Module, name, watcher.register)
        # On `Parameter`, since torch looks `Tensor`'s own methods up by identity.
        for name in ("register_hook", "register_post_accumulate_grad_hook"):
            wrap_if_present(torch.nn.Parameter, name, watcher.register)

    if probe.orders.watch:
        watcher = _Watcher(probe)
        probe.imports.after("torch", patch)
