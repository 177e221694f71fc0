"""CUDA's autocast, for tensors on virtual GPUs.

Torch's own casts only real CUDA tensors, and the CPU's has other rules. These kernels sit on the dispatch key that
torch keeps for third parties, which is on whenever CUDA's autocast is.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..tracing.patching import wrap
from .driver import Driver
from .marks import block_of, known_device, tensors_in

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
# These are told to give fp32, unless the job names a type, and their input is not copied for that.
_TAKE_A_DTYPE = "cumprod cumsum linalg_matrix_norm linalg_vector_norm log_softmax prod softmax sum".split()  # noqa: SIM905
_CASTABLE = (torch.float32, torch.float16, torch.bfloat16)
# Registrations last as long as their library objects.
_libraries: list[Any] = []


class _PerThread(threading.local):
    def __init__(self) -> None:
        # Each weight and its copy in half precision, until the outermost `autocast` block ends.
        self.copies: dict[tuple[int, object, bool], tuple[Any, Any]] = {}


_thread = _PerThread()


def install(driver: Driver) -> None:
    def banned(tensors: list[Any]) -> Any:
        if any(map(known_device, tensors)):
            driver.rejections.report("autocast", "`binary_cross_entropy` is refused under autocast")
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
        for name in names:
            kernel = _run_in_fp32 if name in _TAKE_A_DTYPE else partial(_run, choose)
            for operator in _cast_on_cuda(name):
                aten.impl(operator, partial(kernel, operator), _KEY.name)
    wrap(torch, "set_autocast_enabled", _follow_cuda)
    wrap(torch, "clear_autocast_cache", _forget_copies)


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


def _forget_copies(clear: Callable[[], None]) -> None:
    clear()
    _thread.copies.clear()


def _copy_of(tensor: Any, dtype: Any) -> Any:
    is_weight = tensor.dtype == torch.float32 and tensor.requires_grad and tensor.is_leaf and not tensor._is_view()
    if dtype == torch.float32 or not (is_weight and torch.is_autocast_cache_enabled()):
        return torch._C.TensorBase.to(tensor, dtype)
    if (key := (id(tensor), dtype, torch.is_grad_enabled())) not in _thread.copies:
        _thread.copies[key] = tensor, torch._C.TensorBase.to(tensor, dtype)
    return _thread.copies[key][1]


def _run_in_fp32(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    position = [argument.name for argument in operator._schema.arguments].index("dtype")
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        named = args[position] if position < len(args) else kwargs.get("dtype")
        if named is None and args[0].dtype in _CASTABLE and block_of(args[0]):
            args, kwargs = args[:position], {**kwargs, "dtype": torch.float32}
        return operator(*args, **kwargs)


def _widest(tensors: list[Any]) -> Any:
    return tensors[0].dtype if len({tensor.dtype for tensor in tensors}) == 1 else torch.float32


def _cast(value: Any, eligible: list[Any], dtype: Any) -> Any:
    # Not a closure: one that calls itself is a cycle, and would keep the tensors until a garbage collection.
    if isinstance(value, (list, tuple)):
        return [_cast(each, eligible, dtype) for each in value]
    return _copy_of(value, dtype) if any(value is tensor for tensor in eligible) else value


def _run(choose: Callable[[list[Any]], Any], operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
        eligible = [each for each in tensors_in(args) if each.dtype in _CASTABLE and block_of(each)]
        dtype = choose(eligible) if eligible else None
        return operator(*_cast(args, eligible, dtype), **kwargs)
