"""`torch.backends` and NVTX: a job may ask for any of CUDA's libraries, and gets the CPU's kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..tracing.patching import provide, provide_inert
from .driver import Driver
from .kernels import is_estimate, stand_in

_CUDNN_VERSION = 91002


class _Silent:
    def __getattr__(self, name: str) -> Callable[..., int]:
        return lambda *args: 0


def _keep_plain_attention(is_allowed: bool) -> None:
    """An estimate chooses among CUDA's kernels as the job allows."""
    if not is_allowed and not is_estimate():
        stand_in("sdpa_kernel", "the CPU's attention, whichever backend the job chose")


def install(driver: Driver) -> None:
    # `torch.backends.cudnn.flags` saves and restores it.
    provide(torch._C, _cuda_get_cudnn_benchmark_limit=lambda: 10, _cuda_set_cudnn_benchmark_limit=lambda limit: None)
    provide(torch.backends.cuda, is_built=lambda: True)
    # The module is an object that forwards to the real one, where its own functions look each other up.
    cudnn: Any = getattr(torch.backends.cudnn, "m", torch.backends.cudnn)
    # With `is_acceptable`, an RNN would hand its weights to cuDNN.
    provide(cudnn, is_available=lambda: True, version=lambda: _CUDNN_VERSION, is_acceptable=lambda tensor: False)
    provide(torch._C, _set_sdp_use_math=_keep_plain_attention)
    provide_inert(torch._C, "_set_linalg_preferred_backend _set_blas_preferred_backend")
    torch.cuda.nvtx._nvtx = _Silent()
    provide(torch.autograd.profiler.emit_nvtx, __enter__=lambda marker: marker, __exit__=lambda *args: None)
