"""Puts each operator's new storages on a virtual GPU: the one that was asked for, else the one of its inputs."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple

import torch

from ..operators import Arguments, Keywords, Runner, is_in_backward
from .driver import Driver
from .marks import CPU, Target, first_block, is_cuda, mark, scoped, storages_of, tensors_in, thread
from .meters import Block

# Besides the pointwise operators, the common ones that refuse tensors from two devices.
_STRICT = frozenset(
    "mm addmm bmm linear matmul convolution embedding cat nll_loss_forward native_layer_norm native_batch_norm".split()  # noqa: SIM905
)
# The results that are on the host even when the operator ran on a GPU.
_HOST_RESULTS = {"_pack_padded_sequence": 1}


class _Facts(NamedTuple):
    name: str
    # Where its device is, if that is not a keyword.
    device_position: int | None
    mutates: bool
    strict: bool
    # It may be written in Python, and is then the kernel for the CPU, which expects CPU tensors.
    custom: bool


@cache
def _facts_of(operator: Any) -> _Facts:
    schema = getattr(operator, "_schema", None)
    if schema is None:
        # A higher-order operator. Those that manage random numbers have an implementation for CUDA alone.
        return _Facts(operator.__name__, None, False, False, "rng" not in operator.__name__)
    name = schema.name.partition("::")[2]
    devices = (i for i, each in enumerate(schema.arguments) if "Device" in str(each.type) and not each.kwarg_only)
    strict = name in _STRICT or torch.Tag.pointwise in operator.tags
    return _Facts(name, next(devices, None), schema.is_mutable, strict, operator.namespace != "aten")


def install(driver: Driver) -> None:
    driver.probe.operators.add(partial(_place, driver))


def _place(driver: Driver, proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    facts = _facts_of(operator)
    target = thread.target
    if kwargs or facts.device_position is not None:
        args, kwargs, target = _for_the_cpu(driver, facts, args, kwargs, target)
    tensors = tensors_in((*args, *kwargs.values()))
    inputs = [storage for tensor in tensors for storage in storages_of(tensor)]
    source = next((storage._virtual_block for storage in inputs if storage._virtual_block), None)
    if source and not target and any(_index_of(storage) != source.index for storage in inputs):
        _handle_mix(driver, facts, tensors, source)
    if facts.custom:
        with scoped("bare", True):
            result = proceed(operator, args, kwargs)
    else:
        result = proceed(operator, args, kwargs)

    home = target or source or (None if tensors else first_block(thread.beside))
    if home is None or home == "host":
        return result
    for position, output in enumerate(tensors_in((result,))):
        for storage in storages_of(output):
            if block := storage._virtual_block:
                if facts.mutates:
                    block.resize(storage.nbytes())
            elif _HOST_RESULTS.get(facts.name) != position and not any(storage is each for each in inputs):
                mark(storage, home)
    return result


def _for_the_cpu(
    driver: Driver, facts: _Facts, args: Arguments, kwargs: Keywords, target: Target | None
) -> tuple[Arguments, Keywords, Target | None]:
    """Most calls were rewritten higher up. This is for those made inside torch's own functions, or by TorchScript."""
    position = facts.device_position
    if is_cuda(kwargs.get("device")):
        target = driver.use(kwargs["device"].index, f"torch.{facts.name}")
        kwargs = {**kwargs, "device": CPU}
    elif position is not None and position < len(args) and is_cuda(args[position]):
        target = driver.use(args[position].index, f"torch.{facts.name}")
        args = (*args[:position], CPU, *args[position + 1 :])
    return args, {**kwargs, "pin_memory": False} if kwargs.get("pin_memory") else kwargs, target


def _index_of(storage: Any) -> int | None:
    return storage._virtual_block.index if storage._virtual_block else None


def _handle_mix(driver: Driver, facts: _Facts, tensors: list[Any], source: Block) -> None:
    # Backward only repeats what the forward pass did.
    if is_in_backward(torch):
        return
    # A mix that torch's own code has made, as in `ctc_loss`, is not the job's.
    passed = [storage for tensor in tensors_in(thread.beside) for storage in storages_of(tensor)]
    for tensor in tensors:
        storage = next(iter(storages_of(tensor)), None)
        if storage is None or tensor.is_meta or (index := _index_of(storage)) == source.index:
            continue
        if index is None and tensor.requires_grad and torch.is_grad_enabled():
            _return_gradient_to_host(tensor)
        is_scalar = index is None and not (tensor.dim() and tensor.numel())
        if facts.strict and not is_scalar and any(storage is each for each in passed):
            other = "the CPU" if index is None else "another GPU"
            driver.would_fail(f"`{facts.name}` was given one tensor on a GPU and one on {other}")


def _return_gradient_to_host(tensor: Any) -> None:
    """Once, since the tensor may be moved to a GPU later."""

    def to_host(gradient: Any) -> Any:
        hook.remove()
        return None if gradient is None else gradient.cpu()

    hook = tensor.register_hook(torch.utils.hooks.unserializable_hook(to_host))
