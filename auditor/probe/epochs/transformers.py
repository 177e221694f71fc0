"""The Transformers Trainer, steered through the flags that its own callbacks use."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..tracing.patching import wrap
from .loaders import Passes
from .schedule import Schedule

Event = Callable[..., Any]


class _Training:
    """Each handler takes a method of `CallbackHandler`, then its arguments."""

    def __init__(self, schedule: Schedule, passes: Passes) -> None:
        self._schedule = schedule
        self._passes = passes
        self._attempt = partial(schedule.probe.journal.attempt, "shorten the Trainer's epoch")
        self._epoch = 0

    def begin_training(self, event: Event, /, *args: Any, **kwargs: Any) -> Any:
        self._epoch = -1
        return event(*args, **kwargs)

    def begin_epoch(self, event: Event, handler: Any, args: Any, state: Any, /, *rest: Any, **kwargs: Any) -> Any:
        with self._attempt():
            # The state counts from a checkpoint's epoch, but takes no notice of one that was ended early.
            self._epoch = max(self._epoch + 1, int(state.epoch or 0))
            last = self._epoch + 1 >= state.num_train_epochs
            self._schedule.begin_epoch(last=last)
        return event(handler, args, state, *rest, **kwargs)

    def end_step(self, event: Event, handler: Any, args: Any, state: Any, control: Any, /, **kwargs: Any) -> Any:
        if self._schedule.is_due:
            with self._attempt():
                self._end_epoch(args, state, control)
        return event(handler, args, state, control, **kwargs)

    def _end_epoch(self, args: Any, state: Any, control: Any) -> None:
        done = state.epoch - self._epoch
        finished = state.global_step >= state.max_steps
        if not self._schedule.end_epoch(round(state.global_step / state.epoch), over=finished or done >= 1) or finished:
            return
        control.should_epoch_stop = True
        # Callbacks look for the training loss in the log, once there has been an evaluation.
        control.should_log |= args.logging_strategy == "steps"
        strategy = getattr(args, "eval_strategy", None) or args.evaluation_strategy
        if strategy == "steps" and not args.eval_delay:
            control.should_evaluate = True
            if state.global_step % state.eval_steps:
                self._schedule.changed("validation-time")
        if args.save_strategy == "steps" and state.save_steps > 0:
            control.should_save = True
            if state.global_step % state.save_steps:
                self._schedule.changed("save-time")

    def evaluate(self, evaluate: Event, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A subclass with its own `evaluate` may match predictions to the whole set, and does not come here."""
        self._schedule.milestones.reach("validation")
        before, self._passes.in_evaluation = self._passes.in_evaluation, True
        try:
            return evaluate(trainer, *args, **kwargs)
        finally:
            self._passes.in_evaluation = before

    def end_training(self, end: Event, /, *args: Any, **kwargs: Any) -> Any:
        self._schedule.end_training()
        return end(*args, **kwargs)


def install(schedule: Schedule, passes: Passes) -> None:
    training = _Training(schedule, passes)

    def patch_callbacks(module: Any) -> None:
        wrap(module.CallbackHandler, "on_train_end", training.end_training)
        wrap(module.CallbackHandler, "on_train_begin", training.begin_training)
        wrap(module.CallbackHandler, "on_epoch_begin", training.begin_epoch)
        wrap(module.CallbackHandler, "on_step_end", training.end_step)

    schedule.probe.imports.after("transformers.trainer_callback", patch_callbacks)
    schedule.probe.imports.after(
        "transformers.trainer", lambda module: wrap(module.Trainer, "evaluate", training.evaluate)
    )
