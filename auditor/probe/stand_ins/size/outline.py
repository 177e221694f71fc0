"""What a trial build tells of a model."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...memory.sharding import repeated_blocks
from ...tracing.containers import tensors_within

Shape = tuple[int, ...]


class Weight(NamedTuple):
    shape: Shape
    # The classes from its repeated block down to its own module. Empty outside the blocks.
    classes: tuple[str, ...]
    # "table" for an embedding, whose rows face the data, "experts" for several matrices in one, or else "layer".
    role: str


class Outline(NamedTuple):
    parameters: int
    weights: dict[str, Weight]
    # The lists of modules, by name, with their lengths.
    stacks: dict[str, int]
    # The classes of what is in a `ModuleList`, which must suit its neighbours.
    listed: set[str]

    @property
    def in_blocks(self) -> dict[str, Weight]:
        return {name: weight for name, weight in self.weights.items() if weight.classes}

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
    blocks = {id(block) for block in repeated_blocks(model)}
    lists = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
    stacks = {name: module for name, module in model.named_modules() if isinstance(module, lists)}
    return Outline(
        sum(math.prod(parameter.shape) for parameter in model.parameters()),
        dict(_weights(model, "", (), blocks)),
        {name: len(stack) for name, stack in stacks.items()},
        {type(each).__name__ for stack in stacks.values() if isinstance(stack, nn.ModuleList) for each in stack.modules()},
    )


def pass_through(model: Any) -> Pass | None:
    """None unless the model runs on token ids alone. Other inputs cannot be guessed."""
    torch, ran = sys.modules["torch"], set()
    for block in repeated_blocks(model):
        block.register_forward_pre_hook(lambda block, _: ran.update(map(id, block.parameters())))
    try:
        with torch.no_grad():
            result = model.eval()(torch.ones(1, 7, dtype=torch.long))
    except Exception:
        return None
    outputs = [tuple(tensor.shape) for tensor in tensors_within(result)]
    reached = {name for name, parameter in model.named_parameters(remove_duplicate=False) if id(parameter) in ran}
    return Pass(outputs, reached) if outputs and reached else None


def _weights(module: Any, prefix: str, above: tuple[str, ...], blocks: set[int]) -> Iterator[tuple[str, Weight]]:
    nn = sys.modules["torch"].nn
    classes = (*above, type(module).__name__) if above or id(module) in blocks else ()
    for name, parameter in module.named_parameters(recurse=False):
        is_stacked = parameter.ndim == 3 and len(parameter) > 1 and not isinstance(module, nn.modules.conv._ConvNd)
        role = "table" if isinstance(module, (nn.Embedding, nn.EmbeddingBag)) else "experts" if is_stacked else "layer"
        yield prefix + name, Weight(tuple(parameter.shape), classes, role)
    for name, child in module.named_children():
        yield from _weights(child, f"{prefix}{name}.", classes, blocks)
