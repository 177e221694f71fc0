"""Which of the job's code has run so far: its calls of models, its optimizer steps, and its loaders."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import FrameType
from typing import Any

import torch

from ..tracing.frames import PROBE_FOLDER, frames_above
from ..tracing.patching import wrap
from ..virtual.driver import Driver
from .ledger import LEDGER
from .syntax import Place
from .uses import Course, Line

# What they read from tensors is bookkeeping: overflow flags, norms, metrics.
_FRAMEWORKS = ("torch", "torchmetrics", "lightning", "pytorch_lightning", "lightning_fabric", "accelerate", "deepspeed")


@cache
def package_of(filename: str) -> str:
    """Empty for a file that is not installed."""
    _, found, rest = filename.rpartition(f"-packages{os.sep}")
    return rest.partition(os.sep)[0] if found else ""


def is_framework(filename: str) -> bool:
    return package_of(filename) in _FRAMEWORKS or f"transformers{os.sep}trainer" in filename


def own_frames(frame: FrameType, *, frameworks: bool = False) -> Iterator[FrameType]:
    """Those of the job and its models. With `frameworks`, all but torch's."""
    for each in frames_above(frame):
        filename = each.f_code.co_filename
        is_foreign = package_of(filename) == "torch" if frameworks else is_framework(filename)
        if not is_foreign and not filename.startswith((PROBE_FOLDER, "<frozen")):
            yield each


def is_for_a_metric() -> bool:
    """Whether torchmetrics is running, whose shapes go no further than its counts."""
    caller = next(own_frames(sys._getframe(), frameworks=True), None)
    return caller is not None and package_of(caller.f_code.co_filename) == "torchmetrics"


class _Course:
    def __init__(self) -> None:
        self.in_forward = False
        # The shape of the largest tensor that the first forward pass of training was given.
        self.batch: tuple[int, ...] | None = None
        self._stepping: set[Line] = set()
        self._ran: set[Line] = set()
        self._model_calls: set[Place] = set()
        # The project's lines that led to a model, whether autograd was on, and whether a step had ended by then.
        self._passes: set[tuple[tuple[Line, ...], bool, bool]] = set()
        # Where the project built each loader that is still unread, by its data set and its batch size.
        self._unread: dict[tuple[int, int | None], str] = {}
        # Whether a trainer is set to validate during training. None if the project's own loop trains.
        self._validates: bool | None = None

    def call_model(self, *, outermost: bool) -> None:
        if caller := next(own_frames(sys._getframe()), None):
            self._model_calls.add(Place.of(caller))
            # Under DDP and FSDP, Lightning runs its hooks inside the wrapper's forward pass.
            code = caller.f_code
            outermost |= code.co_name != "forward" and bool(LEDGER.probe.files.path_of(code.co_filename))
        if outermost:
            self._passes.add((self._note_stack(self._ran), torch.is_grad_enabled(), bool(LEDGER.probe.step)))

    def step(self) -> None:
        self._note_stack(self._stepping)

    def _note_stack(self, lines: set[Line]) -> tuple[Line, ...]:
        stack = [(frame.f_code.co_filename, frame.f_lineno or 1) for frame in own_frames(sys._getframe())]
        lines.update(stack)
        return tuple((path, line) for filename, line in stack if (path := LEDGER.probe.files.path_of(filename)))

    def build_loader(self, build: Callable[..., None], loader: Any, /, *args: Any, **kwargs: Any) -> None:
        build(loader, *args, **kwargs)
        caller = next(own_frames(sys._getframe(), frameworks=True), None)
        if caller and LEDGER.probe.files.path_of(caller.f_code.co_filename):
            self._unread[_batches_of(loader)] = LEDGER.where()

    def read_loader(self, iterate: Callable[..., Any], loader: Any) -> Any:
        """Frameworks read a copy of the job's loader, which may wrap its data set too."""
        dataset, size = _batches_of(loader)
        for each in (dataset, id(getattr(loader.dataset, "dataset", None))):
            self._unread.pop((each, size), None)
        return iterate(loader)

    def fit(self, run: Callable[..., Any], loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._validates = bool(loop.trainer.enable_validation and sum(loop.trainer.num_val_batches or [1]))
        return run(loop, *args, **kwargs)

    def train(self, event: Callable[..., Any], handler: Any, options: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._validates = (getattr(options, "eval_strategy", None) or options.evaluation_strategy) != "no"
        return event(handler, options, *args, **kwargs)

    def so_far(self) -> Course:
        files = LEDGER.probe.files
        filenames = [namespace["__file__"] for namespace in files.loaded_modules().values()]
        filenames += (filename for filename, _ in self._stepping if files.path_of(filename))
        filenames = list(dict.fromkeys(filenames))
        by_path = {files.path_of(filename): filename for filename in filenames}
        allocating = {(by_path[path], line) for path, line in LEDGER.lines if path in by_path}
        calling = {(place.filename, place.line) for place in self._model_calls}
        return Course(filenames, self._stepping, self._ran | self._stepping | allocating | calling, self._model_calls)

    def write(self) -> None:
        """`model.estimate.Coverage` is the other side."""
        passes, unread = list(self._passes), list(self._unread.values())
        LEDGER.probe.saw(
            "Coverage", [], passes=passes, unread_loaders=unread, validates=self._validates, batch=self.batch
        )


def _batches_of(loader: Any) -> tuple[int, int | None]:
    sampler = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)
    return id(loader.dataset), getattr(sampler, "batch_size", None)


COURSE = _Course()


def install(driver: Driver) -> None:
    imports = driver.probe.imports

    def watch_loaders(module: Any) -> None:
        wrap(module.DataLoader, "__init__", COURSE.build_loader)
        wrap(module.DataLoader, "__iter__", COURSE.read_loader)

    imports.after("torch.utils.data.dataloader", watch_loaders)
    imports.after("transformers.trainer_callback", lambda it: wrap(it.CallbackHandler, "on_train_begin", COURSE.train))
    for package in ("lightning.pytorch", "pytorch_lightning"):
        imports.after(f"{package}.loops.training_epoch_loop", lambda it: wrap(it._TrainingEpochLoop, "run", COURSE.fit))
