"""Recurrent layers, which run in cuDNN on a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..tracing.operators import Arguments, Keywords
from .driver import Driver
from .marks import known_device

RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}


def run_recurrent(driver: Driver, layer: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
    def refuse_backward(gradient: Any) -> None:
        driver.rejections.report("eval mode", "cuDNN has no backward pass for a recurrent layer in eval mode")

    # oneDNN has no LSTM in half precision on many CPUs.
    with _without_onednn():
        result = layer(*args, **kwargs)
    # A packed sequence is one more argument, ahead of the flag.
    trains = kwargs or args[6 if isinstance(args[3], bool) else 7]
    in_cudnn = torch._C._get_cudnn_enabled() and args[0].dtype != torch.bfloat16 and known_device(args[0])
    for output in result if in_cudnn and not trains else ():
        if output.requires_grad:
            output.register_hook(torch.utils.hooks.unserializable_hook(refuse_backward))
    return result


@contextmanager
def _without_onednn() -> Iterator[None]:
    enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(enabled)
