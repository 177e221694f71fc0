"""Puts each operator's new storages on a virtual GPU: the one that was asked for, else the one of its inputs."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple

import torch

from ..tracing.operators import Arguments, Keywords, Runner, is_in_backward
from .driver import Driver
from .generators import drawing_on
from .marks import CPU, Target, block_of, doubt, first_block, is_cuda, mark, scoped, storages_of, tensors_in, thread
from .meters import Block
from .operands import check_operands
from .rejections import FAILED_OPERATOR, is_autograds_own

# The results that are on the host even when the operator ran on a GPU.
_HOST_RESULTS = {"_pack_padded_sequence": 1}


class _Facts(NamedTuple):
    name: str
    # Where its device is, if that is not a keyword.
    device_position: int | None
    mutates: bool
    # It may be written in Python, and is then the kernel for the CPU, which expects CPU tensors.
    custom: bool
    draws: bool = False
    # It sets the state of a GPU's generator around another operator, as DTensor does for each shard.
    manages_draws: bool = False


@cache
def _facts_of(operator: Any) -> _Facts:
    schema = getattr(operator, "_schema", None)
    if schema is None:
        # A higher-order operator. Those that manage random numbers have an implementation for CUDA alone.
        manages_draws = "rng" in operator.__name__
        return _Facts(operator.__name__, None, False, not manages_draws, manages_draws=manages_draws)
    name = schema.name.partition("::")[2]
    devices = (i for i, each in enumerate(schema.arguments) if "Device" in str(each.type) and not each.kwarg_only)
    draws = torch.Tag.nondeterministic_seeded in operator.tags
    return _Facts(name, next(devices, None), schema.is_mutable, operator.namespace != "aten", draws)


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
    mixed = source is not None and any(_index_of(storage) != source.index for storage in inputs)
    if source and not target and not is_autograds_own(driver.probe):
        check_operands(driver, operator, args, mixed=mixed)
        if mixed and torch.is_grad_enabled() and not is_in_backward(torch):
            _return_gradients_to_host(tensors)
    home = target or source or (None if tensors else first_block(thread.beside))
    try:
        if facts.draws and home and home != "host":
            with drawing_on(home.index):
                result = proceed(operator, args, kwargs)
        elif facts.manages_draws:
            result = proceed(operator, tuple(_watched(driver, each) for each in args), kwargs)
        elif facts.custom:
            with scoped("bare", True):
                result = proceed(operator, args, kwargs)
        else:
            result = proceed(operator, args, kwargs)
    except Exception as error:
        on_gpu = bool(source or target not in (None, "host"))
        vars(error).setdefault(FAILED_OPERATOR, {"on_gpu": on_gpu, "empty": not all(map(torch.numel, tensors))})
        raise

    if not target and _is_a_guess(facts, inputs, mixed=mixed):
        doubt((result,), unless_views_of=tensors)
    if home:
        _mark_results(facts, result, inputs, home)
    elif facts.name == "clone" and thread.in_function:
        # A contiguous copy stands for the argument that it was made from.
        thread.beside = (*thread.beside, result)
    return result


def _watched(driver: Driver, argument: Any) -> Any:
    """An operator that another one runs would pass beneath the mode."""

    def run(*args: Any, **kwargs: Any) -> Any:
        with driver.probe.operators.watching():
            return argument(*args, **kwargs)

    return run if isinstance(argument, torch._ops.OpOverload) else argument


def _is_a_guess(facts: _Facts, inputs: list[Any], *, mixed: bool) -> bool:
    """Whether the operator's results might be elsewhere on real GPUs."""
    if inputs:
        has_several_homes = mixed and (facts.name.startswith("_foreach_") or is_in_backward(torch))
        return has_several_homes or any(storage._virtual_doubted for storage in inputs)
    # Native code asks for the CPU when it means the device of some tensor, and only the job's call shows which.
    devices = {block and block.index for block in map(block_of, tensors_in(thread.beside))}
    return len(devices) > 1 or (is_in_backward(torch) if devices else not thread.in_function)


def _mark_results(facts: _Facts, result: Any, inputs: list[Any], home: Target | Block) -> None:
    if home == "host":
        return
    for position, output in enumerate(tensors_in((result,))):
        for storage in storages_of(output):
            if block := storage._virtual_block:
                if facts.mutates:
                    block.resize(storage.nbytes())
            elif _HOST_RESULTS.get(facts.name) != position and not any(storage is each for each in inputs):
                mark(storage, home)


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


def _return_gradients_to_host(tensors: list[Any]) -> None:
    for tensor in tensors:
        if tensor.requires_grad and not tensor.is_meta and list(map(_index_of, storages_of(tensor)[:1])) == [None]:
            _return_gradient_to_host(tensor)


def _return_gradient_to_host(tensor: Any) -> None:
    """Once, since the tensor may be moved to a GPU later."""

    def to_host(gradient: Any) -> Any:
        hook.remove()
        return None if gradient is None else gradient.cpu()

    hook = tensor.register_hook(torch.utils.hooks.unserializable_hook(to_host))
