"""What CUDA's kernels demand of their operands, and the CPU's do not: one device, and a type that they have."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from ..tracing.operators import Arguments
from .driver import Driver
from .marks import known_device, storages_of, tensors_in, thread

# Torch generates a check for these that lets no tensor be elsewhere, not even a scalar.
CHECKED = """
    _cdist_forward _embedding_bag _embedding_bag_forward_only _native_batch_norm_legit _prelu_kernel addbmm addmm addmv
    addr baddbmm bincount bmm bucketize cat dot gather grid_sampler_2d grid_sampler_3d huber_loss index_add index_copy
    index_select isin linalg_cross masked_select mm multi_margin_loss native_batch_norm native_group_norm
    native_layer_norm nll_loss2d_forward nll_loss_forward scatter scatter_add scatter_reduce searchsorted take vdot
""".split()  # noqa: SIM905
# These hand their operands to one of those above.
_PASS_THEM_ON = ("embedding", "mv", "stack")
# Like the pointwise operators, these refuse a mix but may take a scalar from the CPU. Under `inference_mode` an
# operator arrives before it is decomposed, so the composite ones are listed too.
_SCALARS_ASIDE = """
    _euclidean_dist _native_batch_norm_legit_no_training _scaled_dot_product_flash_attention_for_cpu batch_norm
    binary_cross_entropy binary_cross_entropy_with_logits conv1d conv2d conv3d convolution cosine_similarity
    cross_entropy_loss einsum eq floor_divide ge group_norm gt l1_loss layer_norm le linear lt masked_fill
    masked_scatter matmul mkldnn_rnn_layer mse_loss ne nll_loss nll_loss_nd rsub scaled_dot_product_attention
    smooth_l1_loss where
""".split()  # noqa: SIM905
# cuBLAS has no products of integers.
_PRODUCTS = ("addbmm", "addmm", "addmv", "baddbmm", "bmm", "dot", "linear", "matmul", "mm", "mv", "vdot")
# cuSOLVER has nothing in half precision.
_FACTORISATIONS = """
    _linalg_det _linalg_eigh _linalg_slogdet _linalg_solve_ex _linalg_svd linalg_cholesky_ex linalg_eig linalg_inv_ex
    linalg_lu_factor_ex linalg_qr
""".split()  # noqa: SIM905
CPU_ONLY = ("histogram", "_histogramdd_bin_edges", "_histogramdd_from_bin_cts", "_histogramdd_from_bin_tensors")

# Each gives the kind of fault and a clause, for the operator's name and its positional arguments.
_Check = Callable[[str, Arguments], Iterator[tuple[str, str]]]


def check_operands(driver: Driver, operator: Any, args: Arguments, *, mixed: bool) -> None:
    """For an operator with an input on a GPU. `mixed` says that another input is elsewhere."""
    name, of_a_mix, of_any = _checks_of(operator)
    for check in filter(None, (of_a_mix if mixed else None, of_any)):
        for kind, what in check(name, args):
            driver.rejections.report(kind, what)
            return


@cache
def _checks_of(operator: Any) -> tuple[str, _Check | None, _Check | None]:
    if getattr(operator, "namespace", None) != "aten":
        return "", None, None
    name = operator._schema.name.partition("::")[2]
    stem = name.removesuffix("_")
    of_a_mix: _Check | None = None
    if stem in CHECKED or stem in _PASS_THEM_ON:
        of_a_mix = _all_together
    elif stem in ("index", "index_put"):
        of_a_mix = _indices if stem == "index" else _values
    elif "copy" in stem or stem == "fill":
        of_a_mix = None
    elif stem.startswith(("_foreach_", "_fused_adam", "_fused_sgd")):
        of_a_mix = _list_by_list
    elif stem in _SCALARS_ASIDE or torch.Tag.pointwise in operator.tags:
        of_a_mix = _scalars_aside
    if stem in CPU_ONLY and not operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CUDA):
        return name, of_a_mix, _no_kernel
    if stem in _FACTORISATIONS:
        return name, of_a_mix, _full_precision
    return name, of_a_mix, _floating if stem in _PRODUCTS else _lengths if stem == "_pack_padded_sequence" else None


def _all_together(name: str, args: Arguments) -> Iterator[tuple[str, str]]:
    placed = [(tensor, device) for tensor in tensors_in(args) if (device := known_device(tensor))]
    gpu = next((device for _, device in placed if device.type == "cuda"), None)
    for tensor, device in placed if gpu else ():
        # Native code that moves an operand to `self.device()` moves nothing here, so what it made is not the job's mix.
        if device != gpu and (device.type == "cuda" or _was_passed(tensor)):
            is_weight = device.type == "cpu" and isinstance(_base_of(tensor), torch.nn.Parameter)
            yield "weights" if is_weight else "devices", f"`{name}` was given tensors on `{gpu}` and on `{device}`"


def _scalars_aside(name: str, args: Arguments) -> Iterator[tuple[str, str]]:
    """A scalar on the CPU may be read, and not written to. The value to fill with may be anywhere."""
    operands = tensors_in(args[:2] if name.startswith("masked_fill") else args)
    written = operands[0] if name.endswith("_") and operands else None
    return _all_together(name, tuple(each for each in operands if each is written or not _is_cpu_scalar(each)))


def _list_by_list(name: str, args: Arguments) -> Iterator[tuple[str, str]]:
    lists = [each for each in args if isinstance(each, (list, tuple)) and each and isinstance(each[0], torch.Tensor)]
    for operands in zip(*lists, strict=False):
        yield from _scalars_aside(name, operands)


def _indices(name: str, args: Arguments) -> Iterator[tuple[str, str]]:
    """They may be on the CPU, or with the tensor."""
    home = known_device(args[0])
    for index in tensors_in(each for each in args[1] if each is not None):
        device = known_device(index)
        if home and device and device.type == "cuda" and device != home and _was_passed(args[0]):
            yield "devices", f"a tensor on `{home}` was indexed with one on `{device}`"


def _values(name: str, args: Arguments) -> Iterator[tuple[str, str]]:
    """Torch moves the indices, and a single value."""
    return _all_together(name, (args[0], args[2]) if args[2].numel() > 1 else ())


def _floating(name: str, args: Arguments) -> Iterator[tuple[str, str]]:
    tensors = tensors_in(args)
    if all(_is_on_a_gpu(each) and each.layout is torch.strided and each.numel() for each in tensors):
        dtype = tensors[0].dtype
        if not (dtype.is_floating_point or dtype.is_complex):
            yield "kernel", f"`{name}` has no CUDA kernel for `{dtype}`"


def _full_precision(name: str, args: Arguments) -> Iterator[tuple[str, str]]:
    if _is_on_a_gpu(args[0]) and args[0].numel() and args[0].dtype in (torch.float16, torch.bfloat16):
        yield "kernel", f"`{name}` has no CUDA kernel for `{args[0].dtype}`"


def _no_kernel(name: str, args: Arguments) -> Iterator[tuple[str, str]]:
    if _is_on_a_gpu(args[0]):
        yield "kernel", f"`{name}` has no CUDA kernel"


def _lengths(name: str, args: Arguments) -> Iterator[tuple[str, str]]:
    if _is_on_a_gpu(args[1]):
        yield "host", "`pack_padded_sequence` was given its lengths on a GPU"


def _is_on_a_gpu(tensor: Any) -> bool:
    return (device := known_device(tensor)) is not None and device.type == "cuda"


def _is_cpu_scalar(tensor: Any) -> bool:
    return not tensor.dim() and not _is_on_a_gpu(tensor)


def _base_of(tensor: Any) -> Any:
    """The argument of the job's call that the tensor is a view of, if there is one."""
    storage = storages_of(tensor)[0]
    return next((each for each in tensors_in(thread.beside) if any(storage is one for one in storages_of(each))), None)


def _was_passed(tensor: Any) -> bool:
    return _base_of(tensor) is not None
