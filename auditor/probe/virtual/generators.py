"""CUDA's random number generators, as CPU generators whose state has CUDA's form: a seed and an offset."""

from __future__ import annotations

import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..tracing.patching import wrap
from .classes import divert
from .driver import Driver
from .marks import as_device, cuda_device, is_cuda, known_device, scoped, tensors_in

_Native: Any = torch.Generator
_STATE = struct.Struct("<QQ")
# CUDA's offsets are multiples of this.
_STRIDE = 4
_drawing = threading.RLock()


class Generator(_Native):  # type: ignore[misc]
    def __new__(cls, device: Any) -> Any:
        return super().__new__(cls)

    def __init__(self, device: Any) -> None:
        self._device = device
        self._restart(super().initial_seed(), 0)

    @property
    def device(self) -> Any:
        return self._device

    def manual_seed(self, seed: int) -> Generator:
        return self._restart(seed % (1 << 64), 0)

    def seed(self) -> int:
        return self.manual_seed(super().seed()).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        # Sixteen bytes cannot hold the CPU generator's state, so it moves on to a point that they can name.
        if self._native_state() != self._unused:
            self._restart(self._seed, self._offset + _STRIDE)
        return self._offset

    def set_offset(self, offset: int) -> Generator:
        return self._restart(self._seed, offset)

    def get_state(self) -> Any:
        return torch.frombuffer(bytearray(_STATE.pack(self._seed, self.get_offset())), dtype=torch.uint8)

    def set_state(self, state: Any) -> Generator:
        # Checkpoints from before torch 2.0 have a longer state, which ends in the same two numbers.
        return self._restart(*_STATE.unpack(bytes(state.tolist())[-_STATE.size :]))

    def clone_state(self) -> Generator:
        return Generator(self._device).set_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self._device,), self.get_state()

    def __setstate__(self, state: Any) -> None:
        self.set_state(state)

    def _restart(self, seed: int, offset: int) -> Generator:
        self._seed, self._offset = seed, offset
        super().manual_seed(hash((seed, offset)))
        self._unused = self._native_state()
        return self

    def _native_state(self) -> list[int]:
        with scoped("target", "host"):
            return list(super().get_state().view(torch.int64).tolist())


@contextmanager
def drawing_on(index: int) -> Iterator[None]:
    """Has an operator draw what a GPU's seed and offset name. Many take no generator, so the CPU's is borrowed."""
    host, generator = torch.default_generator, torch.cuda.default_generators[index]
    with _drawing:
        kept, offset = host.get_state(), generator.get_offset()
        host.manual_seed(hash((generator.initial_seed(), offset)))
        generator.set_offset(offset + _STRIDE)
        try:
            yield
        finally:
            host.set_state(kept)


def check_generator(driver: Driver, call: str, generator: Any, result: Any) -> None:
    """Torch compares the kinds of device, and not the GPUs' numbers."""
    device = known_device(result) if type(result) in (torch.Tensor, torch.nn.Parameter) and result.numel() else None
    if device and device.type != generator.device.type:
        what = f"`{call}` was given a `{generator.device.type}` generator for a tensor on `{device}`"
        driver.rejections.report("generator", what)


def install(driver: Driver) -> None:
    def initialise(real: Any) -> None:
        real()
        torch.cuda.default_generators = tuple(Generator(cuda_device(index)) for index in range(len(driver.visible)))
        # Without a seed from the job, each process draws numbers of its own.
        for generator in torch.cuda.default_generators:
            generator.seed()

    def build(device: Any = "cpu") -> Generator | None:
        return Generator(as_device(device)) if is_cuda(as_device(device)) else None

    def set_state(real: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if any(is_cuda(known_device(state)) for state in tensors_in((*args, *kwargs.values()))):
            driver.rejections.report("host", "a generator was given its state on a GPU", TypeError)
        return real(*args, **kwargs)

    wrap(Generator, "set_state", set_state)
    wrap(torch.random, "set_rng_state", set_state)
    torch.set_rng_state = torch.random.set_rng_state
    wrap(torch._C, "_cuda_init", initialise)
    divert(torch, "Generator", build)
