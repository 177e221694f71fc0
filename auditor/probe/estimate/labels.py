"""Says what each block of GPU memory is for: by when it was taken, and then by who turns out to hold it."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..collectives.schemas import meaning_of
from ..tracing.frames import frames_above
from ..tracing.operators import Arguments, Keywords, Runner
from ..tracing.patching import wrap
from ..virtual.driver import Driver
from ..virtual.marks import block_of, tensors_in
from ..virtual.meters import Block
from .ledger import LEDGER, Kind

aten = torch.ops.aten
_BY_PHASE = {"set-up": Kind.BUFFERS, "optimizer": Kind.OPTIMIZER}
_SHARDING_CODE = ("/fsdp/", "/deepspeed/runtime/zero/")

_modules: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# The numbers of the blocks that the last `cat` of a backward pass joined, by that of its result.
_joined: dict[int | None, list[int]] = {}


def install(driver: Driver) -> None:
    def remember(method: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        _modules[id(module)] = module
        return method(module, *args, **kwargs)

    for name in ("__init__", "__setstate__"):
        wrap(torch.nn.Module, name, remember)
    Block.on_resize = _resized
    driver.probe.operators.add(_follow)


def _resized(block: Block, size: int) -> None:
    if size and block.number is not None and not block.size:
        # Only sharding frees a storage and fills it again.
        LEDGER.label(block, Kind.GATHERED)
    is_new = block.number is None
    kind = Kind.GRADIENTS if is_new and _is_accumulating() else _BY_PHASE.get(LEDGER.phase, Kind.ACTIVATIONS)
    LEDGER.resized(block, size, kind)


def _is_accumulating() -> bool:
    """Autograd is handing a parameter its gradient, or running the hooks that reduce it."""
    return type(torch._C._current_autograd_node()).__name__ == "AccumulateGrad"


def _label(tensors: object, kind: Kind) -> None:
    for tensor in tensors_in((tensors,)):
        LEDGER.label(block_of(tensor), kind)


def _follow(proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    result = proceed(operator, args, kwargs)
    if LEDGER.phase in _BY_PHASE:
        return result
    if operator is aten._to_copy.default:
        if (kind := LEDGER.kind_of(block_of(args[0]))) in (Kind.PARAMETERS, Kind.GATHERED):
            _label(result, kind)
    elif operator is aten.cat.default:
        _follow_cat(args[0], result)
    elif operator in (aten.detach.default, aten.add_.Tensor):
        if _is_accumulating() and (block := block_of(args[-1])):
            LEDGER.label(block, Kind.GRADIENTS)
            for number in _joined.pop(block.number, ()):
                LEDGER.kinds[number] = max(LEDGER.kinds[number], Kind.GRADIENTS)
    elif meaning := meaning_of(operator):
        if meaning.operation == "all_gather" and _is_called_to_unshard():
            _label(args[0] if operator.namespace == "c10d" else result, Kind.GATHERED)
        elif meaning.operation in ("all_reduce", "reduce", "reduce_scatter") and operator.namespace == "c10d":
            _label(args[:2], Kind.BUFFERS)
    return result


def _follow_cat(parts: list[Any], whole: Any) -> None:
    """ZeRO-3 joins gathered shards into a parameter, and FSDP joins its parameters' gradients into a flat one."""
    blocks = [block for block in map(block_of, parts) if block]
    if blocks and LEDGER.kind_of(blocks[0]) is Kind.GATHERED and not torch.is_grad_enabled():
        _label(whole, Kind.GATHERED)
    elif LEDGER.phase == "backward" and (joined := block_of(whole)):
        _joined.clear()
        _joined[joined.number] = [block.number for block in blocks if block.number is not None]


def _is_called_to_unshard() -> bool:
    for frame in frames_above(sys._getframe()):
        code = frame.f_code
        if any(part in code.co_filename for part in _SHARDING_CODE):
            return True
        if code.co_name == "_call_impl" or LEDGER.probe.files.path_of(code.co_filename):
            break
    return False


def watch_optimizer(optimizer: Any) -> None:
    _optimizers[id(optimizer)] = optimizer


def all_modules() -> list[Any]:
    return list(_modules.values())


def label_models() -> None:
    with torch._C.DisableTorchFunction():
        for module in all_modules():
            for weight in tensors_in(vars(module).get("_parameters", {}).values()):
                shard = getattr(weight, "ds_tensor", None)
                _label(weight, Kind.PARAMETERS if shard is None else Kind.GATHERED)
                _label(shard, Kind.PARAMETERS)
                _label(weight.grad if weight.is_leaf else None, Kind.GRADIENTS)
            _label(list(vars(module).get("_buffers", {}).values()), Kind.BUFFERS)


def label_optimizers() -> None:
    """Master weights in full precision are the keys of the state, and count as a part of it."""
    for optimizer in list(_optimizers.values()):
        _label(getattr(optimizer, "grad_partitions_flat_buffer", None), Kind.GRADIENTS)
        for weight, state in list(getattr(optimizer, "state", {}).items()):
            _label(weight, Kind.PARAMETERS if isinstance(weight, torch.nn.Parameter) else Kind.OPTIMIZER)
            _label([each for each in tree_leaves(state) if torch.is_tensor(each)], Kind.OPTIMIZER)
