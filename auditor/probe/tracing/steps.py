"""Counts optimizer steps, and holds the process still after the last one."""

from __future__ import annotations

import os
import signal
import sys
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..state import Probe
from .patching import wrap
from .training_calls import is_nested


class _Counter:
    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._stepped: weakref.WeakSet[Any] = weakref.WeakSet()
        self._inside_engine = False

    def after_optimizer(self, optimizer: Any, args: object, kwargs: object) -> None:
        if not is_nested(sys._getframe(1)):
            # Before the count, which holds the process still at the last step.
            self._probe.training_calls.end_update(optimizer)
            if not self._inside_engine:
                self.count(optimizer)

    def engine_step(self, step: Callable[..., Any], engine: Any, /, *args: Any, **kwargs: Any) -> Any:
        """ZeRO steps its optimizer once per parameter group, and has collectives to run afterwards."""
        self._inside_engine = True
        try:
            result = step(engine, *args, **kwargs)
        finally:
            self._inside_engine = False
        self.count(engine)
        return result

    def count(self, optimizer: Any) -> None:
        """With several optimizers, as in a GAN, a step ends each time that one of them comes round again."""
        if not self._stepped or optimizer in self._stepped:
            self._stepped.clear()
            self._end_step()
        self._stepped.add(optimizer)

    def _end_step(self) -> None:
        probe = self._probe
        if probe.step >= probe.orders.steps:
            # The batch that took the last step has taken another.
            LAST_STEP.finish(probe)
        probe.step += 1
        if probe.orders.measures:
            probe.listeners.tell(probe.after_step)
        if probe.step < probe.orders.steps:
            probe.journal.write("step", step=probe.step)
        elif not LAST_STEP.postponed:
            LAST_STEP.finish(probe)


class _LastStep:
    """The supervisor ends the job when it hears of the last step, so whatever is to follow that step comes first."""

    postponed = False

    def finish(self, probe: Probe) -> None:
        """Returns only if the last step is still to be taken."""
        self.postponed = False
        if probe.step >= probe.orders.steps:
            probe.journal.write("step", step=probe.step)
            _wait_to_be_killed(probe)


LAST_STEP = _LastStep()


def _wait_to_be_killed(probe: Probe) -> None:
    """The supervisor measures the whole tree while it stands still.

    Exiting would run the script's `finally` blocks, and a launcher would take it for a failure of the rank.
    """
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    while os.path.isdir(probe.orders.journals):
        time.sleep(1)
    # The auditor and its guardian have both been killed, so nobody else will do it.
    os.kill(os.getpid(), signal.SIGKILL)


def install(probe: Probe) -> None:
    counter = _Counter(probe)
    probe.count_step = counter.count
    probe.imports.after(
        "torch.optim.optimizer", lambda module: module.register_optimizer_step_post_hook(counter.after_optimizer)
    )
    probe.imports.after(
        "deepspeed.runtime.engine", lambda module: wrap(module.DeepSpeedEngine, "_take_model_step", counter.engine_step)
    )
