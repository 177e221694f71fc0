"""The few values that a job must get right, although the tensors behind them are hollow."""

from __future__ import annotations

from typing import Any

import torch

from ..tracing.operators import Arguments, Keywords
from ..virtual.marks import mapped
from .storages import factories, is_hollow, storage_of


def truth_of(operator: Any, args: Arguments, kwargs: Keywords, tensors: list[Any]) -> bool:
    """What a mask would hold if hollow numbers were zeros, so that `isfinite(x).all()` is true and `isnan` false."""
    if torch.Tag.pointwise in operator.tags:
        return bool(operator(*mapped(_first_element, args), **kwargs))
    return next((bool(_first_element(tensor)) for tensor in tensors if tensor.dtype == torch.bool), False)


def _first_element(tensor: Any) -> Any:
    if is_hollow(tensor) or not tensor.numel():
        return factories.tensor(storage_of(tensor)._truth and tensor.dtype == torch.bool, dtype=tensor.dtype)
    return tensor.as_strided((), ())


def set_truth(mask: Any) -> None:
    if is_hollow(mask):
        storage_of(mask)._truth = True
    else:
        mask.fill_(True)


def readable(tensor: Any) -> Any:
    """The same tensor to a kernel that really reads it."""
    is_all_true = tensor.dtype == torch.bool and storage_of(tensor)._truth
    return factories.ones((), dtype=torch.bool).expand(tensor.shape) if is_all_true else tensor


def evenly_chosen(shape: tuple[int, ...], candidates: int, dimension: int) -> Any:
    """Indices for `topk` that take the candidates in turn, as a router with a balanced load would."""
    rows = list(shape)
    last = rows.pop(dimension)
    indices = factories.arange(torch.Size(shape).numel()).remainder_(candidates).view(*rows, last)
    indices = indices.movedim(-1, dimension).contiguous()
    storage_of(indices)._guess = "routing"
    return indices
