"""The work that one CUDA graph has captured.

A GPU does none of it during the capture. Here it is done, so that the job's Python gets its tensors, and then undone.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..collectives.schemas import NAMESPACES
from ..tracing.operators import Arguments, Keywords, Runner
from ..tracing.samples import unobserved
from .driver import Driver
from .marks import Target, mapped, scoped, tensors_in
from .meters import Use
from .storages import RESIZE_LISTENERS

_NAME = "torch.cuda.CUDAGraph"


class _Memory:
    """A storage. One that the capture made is held weakly, since most are intermediate results."""

    def __init__(self, storage: Any, *, is_made: bool) -> None:
        self.is_made = is_made
        self.original: Callable[[], Any] = weakref.ref(storage) if is_made else lambda: storage
        self.last_step = 0


class _View(NamedTuple):
    memory: _Memory
    dtype: Any
    # The offset, the shape and the strides.
    layout: tuple[Any, ...]


class _Step(NamedTuple):
    function: Callable[..., Any]
    # The arguments and keywords, with a `_View` for each tensor.
    call: Any
    # For each result, where it is new: its memory. And the device of those.
    made: list[_Memory | None]
    target: Target


class Capture:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._steps: list[_Step] = []
        self._memories: weakref.WeakKeyDictionary[Any, _Memory] = weakref.WeakKeyDictionary()
        # What older storages held before they were written to.
        self._before: dict[Any, Any] = {}
        self._optimizers: list[Any] = []
        self._hook = register_optimizer_step_post_hook(lambda optimizer, *call: self._optimizers.append(optimizer))
        RESIZE_LISTENERS.append(self._note_resize)

    def run_operator(self, proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
        run = partial(proceed, operator, args, kwargs)
        if not hasattr(operator, "_schema"):
            # Those that manage random numbers run their operator through here again.
            return run() if "rng" in operator.__name__ else self._driver.refuse(_NAME, f"it captures `{operator}`")
        if torch.Tag.inplace_view in operator.tags or operator.namespace == "profiler":
            return run()
        # Collectives and batch norms write without declaring it.
        may_write = operator._schema.is_mutable or operator.namespace != "aten" or "batch_norm" in operator.__name__
        return self.run(operator, args, kwargs, run, may_write=may_write)

    def run(self, function: Any, args: Arguments, kwargs: Keywords, run: Callable[[], Any], *, may_write: bool) -> Any:
        inputs = self._storages_in((*args, *kwargs.values()))
        is_captured = any(self._is_captured(storage) for storage in inputs)
        for storage in inputs if may_write and is_captured else ():
            self._keep(storage)
        result = run()
        made = [None if each in inputs else each for each in self._storages_in((result,))]
        block = next((each._virtual_block for each in made if each is not None), None)
        if block or (is_captured and (may_write or any(each is not None for each in made))):
            call = mapped(self._view_of, (args, kwargs))
            memories = [None if each is None else self._memory_of(each, is_made=True) for each in made]
            self._steps.append(
                _Step(function, call, memories, Use(None, block.index, block.meter) if block else "host")
            )
        return result

    def end(self) -> None:
        self._hook.remove()
        RESIZE_LISTENERS.remove(self._note_resize)
        for storage, content in self._before.items():
            # FSDP has freed some by now.
            if storage.nbytes() == content.nbytes():
                _copy(content, storage)
        self._before.clear()

    def replay(self) -> None:
        intermediate: dict[_Memory, Any] = {}
        with torch.no_grad(), torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
            for number, step in enumerate(self._steps):
                self._redo(step, intermediate)
                intermediate = {each: intermediate[each] for each in intermediate if each.last_step > number}
        for optimizer in dict.fromkeys(self._optimizers):
            self._driver.probe.count_step(optimizer)

    def _redo(self, step: _Step, intermediate: dict[_Memory, Any]) -> None:
        def tensor_of(view: _View) -> Any:
            storage = intermediate[view.memory] if view.memory in intermediate else view.memory.original()
            return torch.empty(0, dtype=view.dtype, device="cpu").set_(storage, *view.layout)

        with unobserved():
            args, kwargs = mapped(tensor_of, step.call, _View)
        with scoped("target", step.target):
            result = step.function(*args, **kwargs)
        if getattr(step.function, "namespace", None) in NAMESPACES:
            _wait_for(result)
        for memory, storage in zip(step.made, self._storages_in((result,)), strict=True):
            if memory and (original := memory.original()) is not None:
                if original.nbytes() < storage.nbytes():
                    original.resize_(storage.nbytes())
                _copy(storage, original)
            elif memory:
                intermediate[memory] = storage

    def _note_resize(self, storage: Any, size: int) -> None:
        if self._is_captured(storage):
            view = _View(self._memory_of(storage), torch.uint8, (0, (0,), (1,)))
            self._steps.append(_Step(_resize, ((view, size), {}), [], "host"))

    def _is_captured(self, storage: Any) -> bool:
        """What a job does on the host alone is done once, and is no part of the graph."""
        return bool(storage._virtual_block) or (storage in self._memories and self._memories[storage].is_made)

    def _keep(self, storage: Any) -> None:
        if not self._memory_of(storage).is_made and storage not in self._before:
            self._before[storage] = _copy(storage, torch.UntypedStorage(storage.nbytes(), device="cpu"))

    def _memory_of(self, storage: Any, *, is_made: bool = False) -> _Memory:
        if storage not in self._memories:
            self._memories[storage] = _Memory(storage, is_made=is_made)
        memory = self._memories[storage]
        memory.last_step = len(self._steps)
        return memory

    def _view_of(self, tensor: Any) -> _View:
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        return _View(self._memory_of(tensor.untyped_storage()), tensor.dtype, layout)

    def _storages_in(self, values: Any) -> list[Any]:
        tensors = tensors_in(values)
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors):
            self._driver.refuse(_NAME, "it captures a sparse or nested tensor")
        return [tensor.untyped_storage() for tensor in tensors]


def _copy(source: Any, destination: Any) -> Any:
    with unobserved(), scoped("bare", True):
        whole, part = (torch.empty(0, dtype=torch.uint8, device="cpu").set_(each) for each in (destination, source))
        whole[: len(part)] = part
    return destination


def _resize(tensor: Any, size: int) -> None:
    tensor.untyped_storage().resize_(size)


def _wait_for(result: Any) -> None:
    """The job's own wait for a collective was no operator."""
    for part in result if isinstance(result, (tuple, list)) else (result,):
        if isinstance(part, torch.ScriptObject):
            torch.distributed.Work.unbox(part).wait()
        elif isinstance(part, torch.Tensor):
            torch.ops._c10d_functional.wait_tensor(part)
