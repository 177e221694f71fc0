"""`flash_attn.bert_padding`, which packs a padded batch and unpacks it again."""

from __future__ import annotations

import dis
import sys
from types import FrameType
from typing import Any

import torch
import torch.nn.functional as F

__all__ = ["index_first_axis", "index_put_first_axis", "pad_input", "unpad_input"]


def index_first_axis(tensor: Any, indices: Any) -> Any:
    return tensor.index_select(0, indices)


def index_put_first_axis(values: Any, indices: Any, first_axis_dim: int) -> Any:
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_put((indices,), values)


def pad_input(hidden_states: Any, indices: Any, batch: int, seqlen: int) -> Any:
    return index_put_first_axis(hidden_states, indices, batch * seqlen).unflatten(0, (batch, seqlen))


def unpad_input(hidden_states: Any, attention_mask: Any, unused_mask: Any = None) -> tuple[Any, ...]:
    kept = attention_mask if unused_mask is None else attention_mask + unused_mask
    indices, lengths = kept.flatten().nonzero()[:, 0], kept.sum(-1, dtype=torch.int32)
    starts = F.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    result = index_first_axis(hidden_states.flatten(0, 1), indices), indices, starts, int(lengths.max())
    # Release 2.7 added the fifth, and only the caller shows which one it was written for.
    return result if _unpacked_by(sys._getframe(1)) == 4 else (*result, attention_mask.sum(-1, dtype=torch.int32))


def _unpacked_by(caller: FrameType) -> int | None:
    following = next(each for each in dis.get_instructions(caller.f_code) if each.offset > caller.f_lasti)
    return following.arg if following.opname == "UNPACK_SEQUENCE" else None
