"""What a trial build tells of a model."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...tracing.containers import tensors_within

Shape = tuple[int, ...]


class Weight(NamedTuple):
    shape: Shape
    # From the model down to its own module.
    classes: tuple[str, ...]
    in_block: bool
    # "table" for an embedding, whose rows face the data, "experts" for several matrices in one, or else "layer".
    role: str


class Outline(NamedTuple):
    parameters: int
    weights: dict[str, Weight]
    # The rows of each buffer that is a table, such as that of rotary positions.
    rows: dict[str, int]
    # The integers that the blocks keep as attributes.
    held: list[int]
    # The lists of modules, by name, with their lengths.
    stacks: dict[str, int]
    # The classes of what is in a `ModuleList`, which must suit its neighbours.
    listed: set[str]

    @property
    def in_blocks(self) -> dict[str, Weight]:
        return {name: weight for name, weight in self.weights.items() if weight.in_block}

    @property
    def width(self) -> int:
        """That of the activations between the blocks, which most matrices take or give."""
        sizes = Counter(size for each in self.in_blocks.values() if each.shape[1:] for size in {*each.shape[:2]})
        return max(sizes, key=lambda size: (sizes[size], -size), default=0)


class Pass(NamedTuple):
    """A forward pass."""

    outputs: list[Shape]
    # The names of the weights in the blocks that ran.
    reached: set[str]


def outline_of(model: Any) -> Outline:
    nn = sys.modules["torch"].nn
    stacks = {name: module for name, module in model.named_modules() if _is_list(module)}
    return Outline(
        sum(math.prod(parameter.shape) for parameter in model.parameters()),
        dict(_weights(model, "", (), in_block=False)),
        {name: len(buffer) for name, buffer in model.named_buffers() if buffer.ndim > 1},
        [
            value
            for block in _blocks(model)
            for each in block.modules()
            for value in vars(each).values()
            if type(value) is int
        ],
        {name: len(stack) for name, stack in stacks.items()},
        {
            type(each).__name__
            for stack in stacks.values()
            if isinstance(stack, nn.ModuleList)
            for each in stack.modules()
        },
    )


def pass_through(model: Any) -> Pass | None:
    """None unless the model runs on token ids alone. Other inputs cannot be guessed."""
    torch = sys.modules["torch"]
    ran: set[int] = set()
    for block in _blocks(model):
        block.register_forward_pre_hook(lambda block, _: ran.update(map(id, block.parameters())))
    try:
        with torch.no_grad():
            result = model.eval()(torch.ones(1, 7, dtype=torch.long))
    except Exception:
        return None
    outputs = [tuple(tensor.shape) for tensor in tensors_within(result)]
    reached = {name for name, parameter in model.named_parameters(remove_duplicate=False) if id(parameter) in ran}
    return Pass(outputs, reached) if outputs and reached else None


def _weights(module: Any, prefix: str, above: tuple[str, ...], *, in_block: bool) -> Iterator[tuple[str, Weight]]:
    nn = sys.modules["torch"].nn
    classes = (*above, type(module).__name__)
    for name, parameter in module.named_parameters(recurse=False):
        is_stacked = parameter.ndim == 3 and len(parameter) > 1 and not isinstance(module, nn.modules.conv._ConvNd)
        role = "table" if isinstance(module, (nn.Embedding, nn.EmbeddingBag)) else "experts" if is_stacked else "layer"
        yield prefix + name, Weight(tuple(parameter.shape), classes, in_block, role)
    in_block = in_block or _repeats(module)
    for name, child in module.named_children():
        yield from _weights(child, f"{prefix}{name}.", classes, in_block=in_block)


def _blocks(model: Any) -> Iterator[Any]:
    return (block for stack in model.modules() if _repeats(stack) for block in stack.children())


def _is_list(module: Any) -> bool:
    nn = sys.modules["torch"].nn
    return isinstance(module, (nn.ModuleList, nn.ModuleDict, nn.Sequential))


def _repeats(module: Any) -> bool:
    """Whether its children are blocks. Those of a small MLP are not."""
    if not _is_list(module):
        return False
    kinds = Counter(
        (type(each), bool(each._modules)) for each in module.children() if any(True for _ in each.parameters())
    )
    return any(count > (1 if has_parts else 3) for (_, has_parts), count in kinds.items())
