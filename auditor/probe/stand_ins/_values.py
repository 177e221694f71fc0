"""Made-up weights. They follow from a name alone, so all ranks get the same, and no generator of the job's moves."""

from __future__ import annotations

import math
import re
import sys
import zlib
from typing import Any

# So many numbers are drawn and then repeated, which is as fast as a copy. A prime keeps the rows distinct.
_MOST_DRAWN = 65521
_NOISE = 0.02
_SCALE = re.compile(r"(weight|weight_g|gamma\w*|scale|running_var|\bg)$")


def made_up(name: str, like: Any, device: Any = "cpu") -> Any:
    """With the shape and dtype of `like`. A `DTensor` gives one that is sharded in the same way."""
    if not hasattr(like, "device_mesh"):
        return _numbers(name, like.shape, like).to(device)
    local = _numbers(name, like.to_local().shape, like).to(
        like.device_mesh.device_type if like.is_meta else like.device
    )
    return type(like).from_local(local, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())


def unsharded(tensor: Any) -> Any:
    """Something `like` the whole of it, as a checkpoint has it."""
    return sys.modules["torch"].empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _numbers(name: str, shape: Any, like: Any) -> Any:
    torch = sys.modules["torch"]
    if not like.dtype.is_floating_point and not like.dtype.is_complex:
        return torch.zeros(shape, dtype=like.dtype, device="cpu")
    count = math.prod(shape)
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    drawn = torch.randn(min(count, _MOST_DRAWN), generator=generator, dtype=torch.float32, device="cpu")
    if like.dim() > 1:
        # Smaller than the usual initial values, since no trained norm or gate holds the activations in check.
        drawn *= 0.5 / math.sqrt(math.prod(like.shape[1:]) or 1)
    else:
        drawn = drawn * _NOISE + bool(_SCALE.search(name))
    numbers = torch.empty(shape, dtype=like.dtype, device="cpu")
    whole = count - count % _MOST_DRAWN
    if whole:
        numbers.view(-1)[:whole].view(-1, _MOST_DRAWN).copy_(drawn)
    numbers.view(-1)[whole:].copy_(drawn[: count - whole])
    return numbers
