"""CUDA's autocast, for tensors on virtual GPUs.

Torch's own casts only real CUDA tensors, and the CPU's has other rules. These kernels sit on the dispatch key that
torch keeps for third parties, which is on whenever CUDA's autocast is.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..patching import wrap
from .driver import Driver
from .marks import block_of, tensors_in

_KEY = torch._C.DispatchKey.AutocastPrivateUse1
# The operators that torch casts on CUDA. Each counts only in the releases of torch that cast it.
LOWERED = """
    _convolution _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr
    baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell
    rnn_tanh_cell scaled_dot_product_attention
"""
IN_FP32 = """
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d acos asin binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss
    cosine_similarity cumprod cumsum dist erfinv exp expm1 frobenius_norm group_norm hinge_embedding_loss huber_loss
    kl_div l1_loss layer_norm linalg_matrix_norm linalg_matrix_sqrth linalg_vector_norm log log10 log1p log2 log_softmax
    logsumexp margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss
    nll_loss2d norm nuclear_norm pdist poisson_nll_loss pow prod reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss
    soft_margin_loss softmax softplus sum tan triplet_margin_loss upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
"""
PROMOTED = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot"
BANNED = "binary_cross_entropy"
# On a GPU these reach cuDNN, whose operator is the one that is cast.
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)
# Registrations last as long as their library objects.
_libraries: list[Any] = []


def install(driver: Driver) -> None:
    def banned(tensors: list[Any]) -> Any:
        driver.would_fail("`binary_cross_entropy` is refused under autocast")
        return torch.float32

    everything, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend((everything, aten))
    everything.fallback(torch.library.fallthrough_kernel, _KEY.name)
    for names, choose in (
        ([*LOWERED.split(), *_RECURRENT], lambda tensors: torch.get_autocast_dtype("cuda")),
        (IN_FP32.split(), lambda tensors: torch.float32),
        (PROMOTED.split(), _widest),
        ([BANNED], banned),
    ):
        for operator in (operator for name in names for operator in _cast_on_cuda(name)):
            aten.impl(operator, partial(_run, choose, operator), _KEY.name)
    wrap(torch, "set_autocast_enabled", _follow_cuda)


def _cast_on_cuda(name: str) -> list[Any]:
    packet = getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    known = [each for each in overloads if torch._C._dispatch_has_kernel(each.name())]
    return [each for each in known if name in _RECURRENT or each.has_kernel_for_dispatch_key(_KEY.AutocastCUDA)]


def _follow_cuda(set_enabled: Callable[..., None], /, *args: Any) -> None:
    set_enabled(*args)
    enabled = torch.is_autocast_enabled("cuda")
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, enabled)
    torch._C._dispatch_tls_set_dispatch_key_excluded(_KEY, not enabled)


def _widest(tensors: list[Any]) -> Any:
    return tensors[0].dtype if len({tensor.dtype for tensor in tensors}) == 1 else torch.float32


def _run(choose: Callable[[list[Any]], Any], operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    def cast(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [cast(each) for each in value]
        return torch._C.TensorBase.to(value, dtype) if any(value is tensor for tensor in eligible) else value

    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        eligible = [each for each in tensors_in(args) if each.dtype in _CASTABLE and block_of(each)]
        dtype = choose(eligible) if eligible else None
        return operator(*cast(args), **kwargs)
