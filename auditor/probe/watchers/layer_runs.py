"""Records whether autograd is on for the layers that a finding's line runs, and whether a gradient comes back."""

from __future__ import annotations

import sys
from collections import Counter
from itertools import count
from typing import Any

from ..state import Probe
from ._watched import watched_lines

_MOST_REPORTS = 3
# For each state of the modes, in each step. It bounds the time spent on reading stacks.
_MOST_LOOKS = 2000


class _Watcher:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._serials = count()
        self._reports: Counter[object] = Counter()
        self._looks: Counter[tuple[int, bool, bool]] = Counter()
        self._reported_in: dict[object, int] = {}

    def after_forward(self, module: Any, args: object, output: Any) -> None:
        state, torch = module.__dict__, sys.modules["torch"]
        if not state.get("_parameters") or not isinstance(output, torch.Tensor):
            return
        modes = (not state.get("training"), output.grad_fn is not None)
        self._looks[self._probe.step, modes[0], modes[1]] += 1
        if self._looks[self._probe.step, modes[0], modes[1]] <= _MOST_LOOKS:
            with self._probe.journal.attempt("watch a forward pass"):
                self._look(output, *modes)

    def _look(self, output: Any, in_eval_mode: bool, recorded: bool) -> None:
        probe, lines = self._probe, watched_lines(self._probe)
        kind = (lines, in_eval_mode, recorded)
        if not lines or self._reported_in.get(kind) == probe.step or self._reports[kind] >= _MOST_REPORTS:
            return
        self._reports[kind] += 1
        self._reported_in[kind] = probe.step
        serial = next(self._serials)
        probe.saw("LayerRun", serial=serial, recorded=recorded, in_eval_mode=in_eval_mode)
        if recorded:
            output.grad_fn.register_prehook(lambda gradients: probe.saw("GradientArrived", [], serial=serial))


def install(probe: Probe) -> None:
    if probe.orders.watch:
        hook = _Watcher(probe).after_forward
        # A global hook leaves the model as it was, to be copied and pickled.
        probe.imports.after("torch", lambda torch: torch.nn.modules.module.register_module_forward_hook(hook))
