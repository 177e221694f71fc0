"""`flash_attn.layers.rotary`. Tensors are (batch, length, heads, width), and the tables (length, half a width)."""

from __future__ import annotations

from typing import Any

import torch

from . import refuse_options, stand_in

__all__ = ["RotaryEmbedding", "apply_rotary_emb", "apply_rotary_emb_func"]
_NAME = "flash_attn.layers.rotary"


def rotated(tensor: Any, cos: Any, sin: Any, *, interleaved: bool = False) -> Any:
    """Turns as many pairs of the last dimension as the tables have angles."""
    width = 2 * cos.size(-1)
    turned, rest = tensor[..., :width], tensor[..., width:]
    first, second = (turned[..., ::2], turned[..., 1::2]) if interleaved else turned.chunk(2, -1)
    pairs = torch.stack((first * cos - second * sin, first * sin + second * cos), -1 if interleaved else -2)
    return torch.cat((pairs.flatten(-2).to(tensor.dtype), rest), -1)


def apply_rotary_emb(
    x: Any,
    cos: Any,
    sin: Any,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: Any = 0,
    cu_seqlens: Any = None,
    max_seqlen: int | None = None,
) -> Any:
    stand_in(_NAME, "the same rotation in plain torch", same_memory=True)
    positions = torch.arange(x.size(-3), device=x.device)
    if cu_seqlens is None:
        sequences = torch.arange(len(x), device=x.device)[:, None]
    else:
        sequences = torch.bucketize(positions, cu_seqlens[1:-1].long(), right=True)
        positions = positions - cu_seqlens[sequences]
    positions = positions + (seqlen_offsets[sequences] if torch.is_tensor(seqlen_offsets) else seqlen_offsets)
    result = rotated(x, cos[positions].unsqueeze(-2), sin[positions].unsqueeze(-2), interleaved=interleaved)
    if inplace:
        # Autograd forbids writing to some views, such as those of `unbind`, and the kernel does not ask it.
        x.data.copy_(result.detach())
    return result


apply_rotary_emb_func = apply_rotary_emb


class RotaryEmbedding(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, dim: int, base: float = 10000.0, interleaved: bool = False, scale_base: Any = None, **options: Any
    ) -> None:
        super().__init__()
        refuse_options(_NAME, scale_base=scale_base)
        self.dim, self.base, self.interleaved = dim, float(base), interleaved
        self.register_buffer("inv_freq", self._compute_inv_freq(options.get("device")), persistent=False)

    def _compute_inv_freq(self, device: Any = None) -> Any:
        return self.base ** -(torch.arange(0, self.dim, 2, device=device, dtype=torch.float32) / self.dim)

    def forward(
        self, qkv: Any, kv: Any = None, seqlen_offset: Any = 0, max_seqlen: Any = None, num_heads_q: Any = None
    ) -> Any:
        refuse_options(_NAME, num_heads_q=num_heads_q)
        positions = torch.arange(max_seqlen or qkv.size(1) + seqlen_offset, device=qkv.device)
        angles = positions[:, None] * self._compute_inv_freq(qkv.device)

        def turn(tensor: Any) -> Any:
            return apply_rotary_emb(tensor, angles.cos(), angles.sin(), self.interleaved, False, seqlen_offset)

        *turned, value = (qkv if kv is None else kv).unbind(2)
        packed = torch.stack((*map(turn, turned), value), 2)
        return packed if kv is None else (turn(qkv), packed)
