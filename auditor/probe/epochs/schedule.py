"""When the epoch is to end, whichever framework runs it."""

from __future__ import annotations

import math

from ..state import Probe
from ..tracing.milestones import Milestones
from ..tracing.steps import LAST_STEP


class Schedule:
    def __init__(self, probe: Probe, milestones: Milestones) -> None:
        self.probe = probe
        self.milestones = milestones
        self._end = probe.orders.epoch_steps
        self._in_last_epoch = False

    @property
    def is_due(self) -> bool:
        """Whether the epoch has had its steps."""
        return self._end is not None and self.probe.step >= (
            self.probe.orders.steps if self._in_last_epoch else self._end
        )

    @property
    def validation_batches(self) -> int | None:
        """The most that a validation gets. One before the first step is left as it is."""
        return self.probe.orders.validation_batches if self.probe.step else None

    def begin_epoch(self, *, last: bool) -> None:
        """With no epoch to follow it, this one takes all the steps, and the process stops only after its end."""
        self.milestones.begin_epoch(last=last)
        self._in_last_epoch = last and self._end is not None
        LAST_STEP.postponed = self._in_last_epoch

    def end_training(self) -> None:
        self._in_last_epoch = False
        LAST_STEP.finish(self.probe)

    def end_epoch(self, whole_steps: float, *, over: bool) -> bool:
        """Whether an epoch that is due ends now. `whole_steps` is its real length, and `over` that it ends anyway."""
        orders = self.probe.orders
        if not over:
            ends_in_time = whole_steps <= orders.steps - 1
            # One batch can take several steps, and leave too few to measure growth in the next epoch.
            too_late = self.probe.step > orders.steps - orders.fewest_steps
            if not self._in_last_epoch and (ends_in_time or too_late):
                return False
            self.changed("epoch", None if math.isinf(whole_steps) else math.ceil(whole_steps))
        self._end = None
        return True

    def changed(self, what: str, whole: int | None = None) -> None:
        self.probe.journal.write("shortened", what=what, step=self.probe.step, whole=whole)
