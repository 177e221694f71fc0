"""What CUDA's libraries take from torch's allocator beside the tensors that they return."""

from __future__ import annotations

import os
import re
import threading
from typing import Any

import torch

from ..tracing.operators import Arguments, Keywords, Runner, is_in_backward
from ..virtual.driver import Driver
from ..virtual.kernels.attention import workspace_bytes
from ..virtual.marks import first_block
from ..virtual.meters import Block
from ..virtual.streams import stream_number
from .ledger import LEDGER, Kind

aten = torch.ops.aten
_PRODUCTS = {getattr(aten, name).default for name in ("mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot")}
_ATTENTION_BACKWARD = {
    getattr(aten, f"_scaled_dot_product_{kernel}_attention_backward").default
    for kernel in ("flash", "efficient", "cudnn")
}
# Torch's defaults, as pairs of KiB and counts.
_CUBLAS_CONFIG = ":4096:2:16:8"
_CUBLAS_CONFIG_FROM_HOPPER_ON = ":4096:8"
_CUDNN = "cuDNN's workspaces for convolutions are not counted. It picks them on the GPU, to suit what is free there."


def install(driver: Driver) -> None:
    # cuBLAS gets one for each thread and stream, and autograd has a thread of its own.
    kept: dict[tuple[int, int, int], Block] = {}

    def add_workspace(proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
        result = proceed(operator, args, kwargs)
        if operator in _PRODUCTS and (beside := first_block(args)):
            thread = 0 if is_in_backward(torch) else threading.get_ident()
            if (key := (beside.index, thread, stream_number(beside.index))) not in kept:
                kept[key] = _taken(beside, _cublas_bytes(driver.card["capability"]))
        elif operator in _ATTENTION_BACKWARD and (beside := first_block(args)):
            _taken(beside, workspace_bytes(*args[1:3]))
        elif operator is aten.convolution.default and first_block(args):
            driver.probe.journal.note(_CUDNN)
        return result

    driver.probe.operators.add(add_workspace)


def _taken(beside: Block, size: int) -> Block:
    block = Block(beside, size)
    LEDGER.label(block, Kind.BUFFERS)
    return block


def _cublas_bytes(capability: list[int]) -> int:
    default = _CUBLAS_CONFIG_FROM_HOPPER_ON if capability[0] >= 9 else _CUBLAS_CONFIG
    pairs = re.findall(r":(\d+):(\d+)", os.environ.get("CUBLAS_WORKSPACE_CONFIG") or default)
    return sum(int(size) * 1024 * int(count) for size, count in pairs)
