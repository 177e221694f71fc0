"""Lightning's Trainer, 2.0 and later. Its settings stay as they are, and one batch is declared the epoch's last."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..tracing.patching import wrap
from .schedule import Schedule


class _Fit:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._attempt = partial(schedule.probe.journal.attempt, "shorten Lightning's epoch")
        # From the batch that was declared the last, until the next epoch starts.
        self._ending = False
        self._whole_validation: list[float] = []

    def run_epoch(self, run: Callable[..., Any], loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._ending = False
        with self._attempt():
            self._schedule.begin_epoch(last=_is_last_epoch(loop.trainer))
        return run(loop, *args, **kwargs)

    def after_batch(self, update_schedulers: Callable[..., Any], loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The first call after the optimizer's. Schedulers and hooks that wait for the last batch come later."""
        if self._schedule.is_due:
            with self._attempt():
                trainer, progress = loop.trainer, loop.batch_progress
                whole = trainer.num_training_batches / trainer.accumulate_grad_batches
                if self._schedule.end_epoch(whole, over=progress.is_last_batch):
                    self._ending = progress.is_last_batch = True
        return update_schedulers(loop, *args, **kwargs)

    def should_validate(self, is_time: Callable[..., Any], loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (answer := is_time(loop, *args, **kwargs)) or not self._ending:
            return answer
        with self._attempt():
            trainer = loop.trainer
            if trainer.enable_validation and _comes_round(trainer, trainer.check_val_every_n_epoch or 1):
                self._schedule.changed("validation-time")
                return True
        return answer

    def begin_validation(self, reset: Callable[..., Any], loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._attempt():
            if loop.trainer.state.fn == "fit" and not loop.trainer.sanity_checking:
                self._schedule.milestones.reach("validation")
                most = self._schedule.validation_batches
                if most and any(batches > most for batches in loop._max_batches):
                    self._whole_validation = loop._max_batches
                    loop._max_batches = [min(batches, most) for batches in loop._max_batches]
        return reset(loop, *args, **kwargs)

    def end_validation(self, end: Callable[..., Any], loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        whole, self._whole_validation = self._whole_validation, []
        if whole:
            self._schedule.changed("validation")
        try:
            return end(loop, *args, **kwargs)
        finally:
            if whole:
                loop._max_batches = whole

    def save(self, epoch_end: Callable[..., Any], saver: Any, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The intervals are part of a checkpoint's keys, so changing them would spoil resuming from it."""
        result = epoch_end(saver, trainer, *args, **kwargs)
        metrics = None
        if self._ending:
            with self._attempt():
                if _would_save_later(saver, trainer):
                    metrics = saver._monitor_candidates(trainer)
        if metrics is not None and (saver.monitor is None or saver.monitor in metrics):
            self._schedule.changed("save-time")
            saver._save_topk_checkpoint(trainer, metrics)
            saver._save_last_checkpoint(trainer, metrics)
        return result

    def end_training(self, end: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._ending = False
        self._schedule.end_training()
        return end(*args, **kwargs)


def _is_last_epoch(trainer: Any) -> bool:
    return not _comes_round(trainer, trainer.current_epoch + 2)


def _comes_round(trainer: Any, epochs: int) -> bool:
    return trainer.max_epochs in (None, -1) or bool(epochs <= trainer.max_epochs)


def _would_save_later(saver: Any, trainer: Any) -> bool:
    by_epoch = saver._every_n_epochs and _comes_round(trainer, saver._every_n_epochs)
    by_step = saver._every_n_train_steps and not 0 <= trainer.estimated_stepping_batches < saver._every_n_train_steps
    timed = by_epoch or by_step or saver._train_time_interval
    return bool(timed and (saver.save_top_k or saver.save_last)) and not saver._should_skip_saving_checkpoint(trainer)


def install(schedule: Schedule) -> None:
    fit = _Fit(schedule)

    def patch_epoch(module: Any) -> None:
        wrap(module._TrainingEpochLoop, "run", fit.run_epoch)
        wrap(module._TrainingEpochLoop, "_should_check_val_fx", fit.should_validate)
        wrap(module._TrainingEpochLoop, "update_lr_schedulers", fit.after_batch)

    def patch_validation(module: Any) -> None:
        wrap(module._EvaluationLoop, "on_run_end", fit.end_validation)
        wrap(module._EvaluationLoop, "reset", fit.begin_validation)

    def patch_fit(module: Any) -> None:
        # Before 2.0 the loops have other names, and their epochs stay whole.
        if hasattr(module, "_FitLoop"):
            wrap(module._FitLoop, "on_run_end", fit.end_training)

    def patch_saver(module: Any) -> None:
        wrap(module.ModelCheckpoint, "on_train_epoch_end", fit.save)

    for package in ("lightning.pytorch", "pytorch_lightning"):
        schedule.probe.imports.after(f"{package}.loops.fit_loop", patch_fit)
        schedule.probe.imports.after(f"{package}.loops.training_epoch_loop", patch_epoch)
        schedule.probe.imports.after(f"{package}.loops.evaluation_loop", patch_validation)
        schedule.probe.imports.after(f"{package}.callbacks.model_checkpoint", patch_saver)
