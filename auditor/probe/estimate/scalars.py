"""Numbers that the job's own code takes out of tensors whose values were made up."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from ..patching import wrap
from ..virtual.driver import Driver
from ..virtual.marks import storages_of
from .ledger import LEDGER

# Jobs divide by a loss, and take its logarithm, in order to log it.
_ANY_LOSS = 0.5


def install(driver: Driver) -> None:
    def is_made_up_for_the_job(tensor: Any) -> bool:
        # Libraries read flags this way, such as that of an overflow, and those must stay zero.
        if not driver.probe.files.path_of(sys._getframe(3).f_code.co_filename):
            return False
        with torch._C.DisableTorchFunction():
            return any(storage._guess for storage in storages_of(tensor))

    def read_number(read: Callable[..., Any], tensor: Any) -> Any:
        number = read(tensor)
        return _ANY_LOSS if number == 0 and isinstance(number, float) and is_made_up_for_the_job(tensor) else number

    def read_size(read: Callable[..., Any], tensor: Any) -> Any:
        if is_made_up_for_the_job(tensor):
            LEDGER.doubt_number()
        return read(tensor)

    for name in ("item", "__float__"):
        wrap(torch.Tensor, name, read_number)
    for name in ("__int__", "__index__"):
        wrap(torch.Tensor, name, read_size)
    # A scale of zero is no valid argument.
    torch.distributions.Distribution.set_default_validate_args(False)
