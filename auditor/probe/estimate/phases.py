"""Follows a step from forward through backward to the optimizer, and sends the ledger when the last one ends."""

from __future__ import annotations

import atexit
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..tracing.patching import provide, wrap
from ..virtual.driver import Driver
from . import labels, scalars, schedules, untrained
from .course import COURSE
from .ledger import LEDGER

# Where each was built.
_unstepped: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()


class _Phases(threading.local):
    def __init__(self) -> None:
        # How many modules or backward passes, and how many optimizers, the call in progress is inside.
        self._depth = 0
        self._stepping = 0
        # The input shapes of each training call, by its place since the last backward pass.
        self._shapes: dict[tuple[int, int], list[tuple[int, ...]]] = {}
        self._calls = 0
        # A batch may be an object of the job's own, whose tensors show only further in.
        self._awaits_tensors = False

    def call_module(self, call: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if module._modules | module._parameters:
            COURSE.call_model(outermost=not self._depth)
            if not self._depth:
                self._begin_forward()
        if self._awaits_tensors:
            self._compare_shapes((id(module), self._calls), (args, kwargs))
        self._depth += 1
        before, COURSE.in_forward = COURSE.in_forward, True
        try:
            return call(module, *args, **kwargs)
        finally:
            self._depth -= 1
            COURSE.in_forward = before

    def _begin_forward(self) -> None:
        if LEDGER.phase == "set-up":
            labels.label_models()
        LEDGER.enter("forward" if torch.is_grad_enabled() else "evaluation")
        self._awaits_tensors = torch.is_grad_enabled()
        if self._awaits_tensors:
            self._calls += 1

    def _compare_shapes(self, call: tuple[int, int], inputs: object) -> None:
        shapes = [tuple(each.shape) for each in tree_leaves(inputs) if torch.is_tensor(each) and not each.is_nested]
        self._awaits_tensors = not shapes
        if shapes and COURSE.batch is None:
            COURSE.batch = max(shapes, key=math.prod)
        if shapes and all(0 in shape for shape in shapes):
            LEDGER.doubt(f"The batch at {LEDGER.where()} is empty. Values, which are zeros here, may have cut it.")
        for first, now in zip(self._shapes.setdefault(call, shapes), shapes, strict=False):
            if first != now:
                both = " and ".join(" x ".join(map(str, shape)) for shape in (first, now))
                LEDGER.doubt(f"Batches vary in shape ({both}). A larger one than the first few needs more.", "batches")

    def run_backward(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._depth:
            return run(*args, **kwargs)
        LEDGER.enter("backward")
        self._depth, self._calls = 1, 0
        try:
            return run(*args, **kwargs)
        finally:
            self._depth = 0
            labels.label_models()
            # Lightning runs the forward and backward passes inside the optimizer's step.
            LEDGER.enter("optimizer" if self._stepping else "backward")

    def begin_step(self, optimizer: Any, *call: object) -> None:
        labels.watch_optimizer(optimizer)
        _unstepped.pop(optimizer, None)
        COURSE.step()
        untrained.note_step(optimizer)
        self._stepping += 1
        if LEDGER.phase != "set-up":
            LEDGER.enter("optimizer")

    def end_step(self, optimizer: Any, *call: object) -> None:
        # A closure has made the gradients by now.
        untrained.note_step(optimizer)
        self._stepping -= 1
        if not self._stepping and LEDGER.phase == "optimizer":
            LEDGER.enter("forward")

    def step_engine(self, step: Callable[..., Any], engine: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.begin_step(engine.optimizer)
        try:
            return step(engine, *args, **kwargs)
        finally:
            self.end_step(engine.optimizer)


def _note_optimizer(build: Callable[..., None], optimizer: Any, /, *args: Any, **kwargs: Any) -> None:
    build(optimizer, *args, **kwargs)
    _unstepped[optimizer] = LEDGER.where()


def install(driver: Driver) -> None:
    probe, phases = driver.probe, _Phases()
    LEDGER.probe = probe

    def send() -> None:
        labels.label_models()
        labels.label_optimizers()
        for where in _unstepped.values():
            advice = " Raise `--steps`." * (probe.step >= probe.orders.steps)
            LEDGER.doubt(f"The optimizer at {where} took no step, so its state is not counted.{advice}")
        course = COURSE.so_far()
        scalars.doubt_readings(course)
        if probe.step >= probe.orders.steps:
            schedules.doubt_later_steps(course)
        untrained.doubt_weights(course, labels.all_modules())
        COURSE.write()
        LEDGER.write()

    def after_step() -> None:
        if probe.step >= probe.orders.steps:
            send()
        else:
            labels.label_optimizers()

    def watch_optimizers(module: Any) -> None:
        wrap(module.Optimizer, "__init__", _note_optimizer)
        module.register_optimizer_step_pre_hook(phases.begin_step)
        module.register_optimizer_step_post_hook(phases.end_step)

    wrap(torch.nn.Module, "_call_impl", phases.call_module)
    wrap(torch.autograd, "_engine_run_backward", phases.run_backward)
    probe.imports.after("torch.optim.optimizer", watch_optimizers)
    probe.imports.after(
        "deepspeed.runtime.engine", lambda module: wrap(module.DeepSpeedEngine, "_take_model_step", phases.step_engine)
    )
    provide(torch._C, _cuda_emptyCache=LEDGER.empty_cache, _accelerator_emptyCache=LEDGER.empty_cache)
    probe.after_step["send the trace of allocations"] = after_step
    # For a job that ends before it has taken all the steps.
    atexit.register(send)
