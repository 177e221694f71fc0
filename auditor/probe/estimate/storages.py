"""Hollow storages: address space whose pages are never touched, so that it costs no RAM and reads as zeros.

A storage that is real, and whose content came from a hollow one, is *guessed*.
"""

from __future__ import annotations

import mmap
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..tracing.patching import wrap
from ..virtual.driver import Driver

_LEAST_HOLLOW = 64 << 10
# Token ids and masks decide shapes and branches, so they keep their values for much longer.
_LEAST_HOLLOW_INTEGERS = 128 << 20
# Without it Linux refuses a single tensor that is larger than RAM. Python names the flag from 3.13 on.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)

storage_of = torch._C.TensorBase.untyped_storage
_capacity_of = torch._C.StorageBase.nbytes
# `deepspeed.zero.Init` replaces the factories in `torch` with ones that go to the GPU.
factories = torch._C._VariableFunctions
# What a hollow storage says that its size is. None for a real one.
torch.UntypedStorage._hollow_bytes = None
# "" for true values, else "values" or, for what follows from a choice among experts, "routing".
torch.UntypedStorage._guess = ""
# The one value that every element of a hollow mask is taken to have.
torch.UntypedStorage._truth = False


def is_too_large(size: int, dtype: Any, *, guessed: bool) -> bool:
    is_worthless = guessed or dtype.is_floating_point or dtype.is_complex
    return size >= (_LEAST_HOLLOW if is_worthless else _LEAST_HOLLOW_INTEGERS)


def is_hollow(tensor: Any) -> bool:
    """Or large enough to be treated so. Torch functions must be disabled, and the tensor must be a plain one."""
    storage = storage_of(tensor)
    if storage._hollow_bytes is not None:
        return True
    return is_too_large(min(tensor.nbytes, _capacity_of(storage)), tensor.dtype, guessed=bool(storage._guess))


def bytes_spanned(shape: Sequence[int], strides: Sequence[int], dtype: Any) -> int:
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    return 0 if 0 in shape else (last + 1) * int(dtype.itemsize)


def hollow_storage(size: int) -> Any:
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    storage = storage_of(torch.frombuffer(pages, dtype=torch.uint8))
    storage._hollow_bytes, storage._guess = size, "values"
    return storage


def blank(shape: Sequence[int], strides: Sequence[int], dtype: Any, guess: str) -> Any:
    """A tensor of zeros. With no `guess`, they are what was asked for."""
    size = bytes_spanned(shape, strides, dtype)
    if is_too_large(size, dtype, guessed=True):
        tensor = factories.empty(0, dtype=dtype).set_(hollow_storage(size), 0, shape, strides)
    else:
        tensor = torch.empty_strided(shape, strides, dtype=dtype)
        tensor.as_strided((size // dtype.itemsize,), (1,)).zero_()
    if guess:
        storage_of(tensor)._guess = guess
    return tensor


def install(driver: Driver) -> None:
    def resize(real: Callable[..., Any], storage: Any, size: int) -> Any:
        """FSDP frees a storage and grows it again. A hollow one keeps its addresses meanwhile."""
        if storage._hollow_bytes is None:
            return real(storage, size)
        if size > _capacity_of(storage):
            driver.refuse("UntypedStorage.resize_", "a hollow tensor cannot grow past its first size")
        storage._hollow_bytes = size
        return storage

    wrap(torch.UntypedStorage, "resize_", resize)
    wrap(torch.UntypedStorage, "share_memory_", _share)
    torch.UntypedStorage.nbytes = torch.UntypedStorage.size = torch.UntypedStorage.__len__ = _size_of


def _size_of(storage: Any) -> int:
    return int(_capacity_of(storage) if storage._hollow_bytes is None else storage._hollow_bytes)


def _share(share: Callable[..., Any], storage: Any, /, *args: Any, **kwargs: Any) -> Any:
    return share(storage, *args, **kwargs) if storage._hollow_bytes is None else storage
