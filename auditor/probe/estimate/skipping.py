"""The operator layer that computes small tensors, and only works out the shapes of large ones."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, NamedTuple

import torch

from ..tracing.operators import Arguments, Keywords, Runner
from ..virtual.driver import Driver
from ..virtual.marks import mapped, tensors_in
from . import scalars, values
from .course import is_for_a_metric
from .ledger import LEDGER
from .shapes import Forecast, Layout, forecast
from .storages import blank, hollow_storage, is_hollow, is_too_large, storage_of

aten = torch.ops.aten
_Key = torch._C.DispatchKey
_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE
# An operator with no meta kernel is run on zeros, if its inputs are no larger than this.
_MOST_COMPUTED = 256 << 20
# They share memory with their input, and their schemas do not say so.
_SECRET_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk", "lift")
# What stands in for a composite operator where CUDA decomposes it differently.
AS_ON_CUDA: dict[Any, Any] = {}


class _Facts(NamedTuple):
    is_view: bool
    # Torch decomposes it on the way here, except under `inference_mode`.
    is_composite: bool
    takes_device: bool
    # The positions and names of the arguments that it writes to, and whether it ignores what they held.
    written: tuple[tuple[int, str], ...]
    overwrites: bool
    resizes_out: bool
    # Values decide the shape of its result.
    is_dynamic: bool
    returns_tensors: bool


@cache
def _facts_of(operator: Any) -> _Facts:
    schema, has_kernel = operator._schema, operator.has_kernel_for_dispatch_key
    name = schema.name.partition("::")[2]
    arguments = list(enumerate(schema.arguments))
    written = [(place, each) for place, each in arguments if each.alias_info and each.alias_info.is_write]
    has_out = any(each.kwarg_only for _, each in written)
    aliases = any(each.alias_info and not each.alias_info.is_write for each in schema.returns)
    returns_tensors = any("Tensor" in str(each.type) for each in schema.returns)
    is_dispatched = torch._C._dispatch_has_kernel(operator.name())
    return _Facts(
        is_view=aliases or name in _SECRET_VIEWS or name == "set_" or torch.Tag.inplace_view in operator.tags,
        is_composite=is_dispatched and has_kernel(_Key.CompositeImplicitAutograd) and not has_kernel(_Key.CPU),
        takes_device=any(each.name == "device" and each.kwarg_only for each in schema.arguments),
        written=tuple((place, each.name) for place, each in written),
        overwrites=has_out or name in ("copy_", "_foreach_copy_"),
        resizes_out=has_out and returns_tensors,
        is_dynamic=torch.Tag.dynamic_output_shape in operator.tags and name != "index",
        returns_tensors=returns_tensors,
    )


def install(driver: Driver) -> None:
    driver.probe.operators.add(partial(_run, driver))
    # The fused kernels that attention layers use for evaluation have no meta kernels.
    torch.backends.mha.set_fastpath_enabled(False)


def _run(driver: Driver, proceed: Runner, operator: Any, args: Arguments, kwargs: Keywords) -> Any:
    if not hasattr(operator, "_schema") or torch._C._get_dispatch_mode(_FAKE_MODE):
        return proceed(operator, args, kwargs)
    facts = _facts_of(operator)
    if facts.is_composite:
        with driver.probe.operators.watching():
            return AS_ON_CUDA.get(operator, partial(decomposed, operator))(*args, **kwargs)
    if operator is aten.resize_.default:
        _make_room(args[0], args[1])
    if facts.is_view:
        return proceed(operator, args, kwargs)
    tensors = tensors_in((*args, *kwargs.values()))
    if not _is_on_plain_memory(tensors, kwargs):
        return proceed(operator, args, kwargs)
    if operator.namespace == "fsdp":
        # Their kernels are a few of torch's own operators, and return views that their schemas do not declare.
        with driver.probe.operators.watching():
            return operator._op_dk(_Key.CPU, *args, **kwargs)
    if operator is aten.index.Tensor and any(tensor.dtype == torch.bool for tensor in tensors[1:]):
        args = (args[0], _positions(driver, proceed, args[1]))
        tensors = tensors_in(args)
    return _Call(driver, proceed, operator, args, kwargs, tensors, facts).result()


def decomposed(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    return operator._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)


def _is_on_plain_memory(tensors: list[Any], kwargs: Keywords) -> bool:
    """Meta tensors hold nothing already, and sparse or nested ones have no one storage."""
    device = kwargs.get("device")
    if device.type == "meta" if device else tensors and tensors[0].is_meta:
        return False
    is_strided = kwargs.get("layout") in (None, torch.strided)
    return is_strided and all(tensor.layout is torch.strided and not tensor.is_nested for tensor in tensors)


def _make_room(tensor: Any, shape: Any) -> None:
    size = (tensor.storage_offset() + torch.Size(shape).numel()) * tensor.itemsize
    storage = storage_of(tensor)
    is_worthless = is_too_large(size, tensor.dtype, guessed=bool(storage._guess))
    if size > storage.nbytes() and is_worthless and not tensor.is_meta:
        tensor.set_(hollow_storage(size), 0, shape)


def _positions(driver: Driver, proceed: Runner, indices: list[Any]) -> list[Any]:
    """Indices with each mask spelled out, so that their lengths give the result's shape."""
    spelled: list[Any] = []
    for index in indices:
        is_mask = index is not None and index.dtype == torch.bool
        spelled += _run(driver, proceed, aten.nonzero.default, (index,), {}).unbind(1) if is_mask else [index]
    return spelled


class _Call:
    def __init__(
        self,
        driver: Driver,
        proceed: Runner,
        operator: Any,
        args: Arguments,
        kwargs: Keywords,
        tensors: list[Any],
        facts: _Facts,
    ) -> None:
        self._driver, self._proceed, self._facts = driver, proceed, facts
        self._operator, self._args, self._kwargs, self._tensors = operator, args, kwargs, tensors
        # A factory such as `ones_like` takes only the shape of its input.
        self._read = [] if facts.takes_device and operator is not aten._to_copy.default else tensors
        self._is_hollow = any(map(is_hollow, self._read))
        guesses = {storage_of(tensor)._guess for tensor in self._read}
        self._guess = "routing" if "routing" in guesses else "values" if self._is_hollow or any(guesses) else ""

    def result(self) -> Any:
        facts, operator = self._facts, self._operator
        if facts.is_dynamic:
            if self._guess and not is_for_a_metric():
                LEDGER.doubt_shapes(operator._schema.name.partition("::")[2], routing=self._guess == "routing")
            return self._computed_regardless(NotImplementedError())
        if facts.written and not facts.resizes_out:
            if self._is_hollow:
                return self._left_unwritten()
        elif not facts.returns_tensors:
            return self._answer()
        expected = None if facts.written and not facts.resizes_out else self._forecast()
        if isinstance(expected, Exception):
            return self._computed_regardless(expected)
        if expected and (self._is_hollow or self._is_large(expected) or self._is_a_choice):
            return self._blanks(expected)
        try:
            return self._computed()
        except (RuntimeError, IndexError) as error:
            # The CPU lacks the kernel, or the kernel objects to values that were made up.
            if not (self._guess or isinstance(error, RuntimeError)) or not (expected or self._guess):
                raise
        self._guess = self._guess or "values"
        return self._blanks(expected) if expected else self._left_unwritten()

    def _forecast(self) -> Forecast | Exception:
        return forecast(self._operator, self._args, self._kwargs, takes_device=self._facts.takes_device)

    def _is_large(self, expected: Forecast) -> bool:
        return any(is_too_large(each.size, each.dtype, guessed=bool(self._guess)) for each in expected.layouts)

    @property
    def _is_a_choice(self) -> bool:
        return self._operator is aten.topk.default and bool(self._guess) and self._args[0].dim() > 1

    def _answer(self) -> Any:
        """For an operator that gives a number, or only checks its input."""
        compares = self._operator in (aten.equal.default, aten.allclose.default)
        if self._guess and self._operator._schema.returns:
            scalars.note_native_reading(self._tensors[0], compares=compares)
        if self._is_hollow and compares:
            return self._args[0].shape == self._args[1].shape
        if self._guess and not self._operator._schema.returns:
            return None
        return self._proceed(self._operator, mapped(values.readable, self._args), self._kwargs)

    def _computed(self) -> Any:
        args = mapped(values.readable, self._args) if self._is_hollow else self._args
        result = self._proceed(self._operator, args, self._kwargs)
        if self._guess:
            for tensor in (*tensors_in((result,)), *self._written()):
                if tensor.layout is torch.strided and not is_hollow(tensor):
                    storage_of(tensor)._guess = self._guess
                    # A NaN that comes of made-up zeros would have a loss scaler skip every step.
                    if tensor.is_floating_point() and tensor.itemsize > 1:
                        tensor.nan_to_num_()
        return result

    def _computed_regardless(self, error: Exception) -> Any:
        if not self._is_hollow or sum(tensor.nbytes for tensor in self._tensors) <= _MOST_COMPUTED:
            return self._computed()
        if isinstance(error, NotImplementedError):
            self._driver.refuse(self._operator.name(), "the shape of its result is not known without computing it")
        raise error

    def _written(self) -> list[Any]:
        args, kwargs = self._args, self._kwargs
        return tensors_in(args[at] if at < len(args) else kwargs.get(name) for at, name in self._facts.written)

    def _left_unwritten(self) -> Any:
        written = self._written()
        # It leaves the flag as it is, which then says that all gradients are finite.
        if self._operator is not aten._amp_foreach_non_finite_check_and_unscale_.default:
            for tensor in written:
                storage_of(tensor)._guess = self._guess
                if self._facts.overwrites and not is_hollow(tensor):
                    tensor.zero_()
        if not self._facts.returns_tensors:
            return None
        if len(self._operator._schema.returns) == 1 and self._operator._schema.returns[0].alias_info:
            return written[0]
        expected = self._forecast()
        return self._computed_regardless(expected) if isinstance(expected, Exception) else self._blanks(expected)

    def _blanks(self, expected: Forecast) -> Any:
        result = mapped(self._blank, expected.result, Layout)
        # A top-k accuracy makes the same choice as a router, but moves no features by it.
        if self._guess == "routing" and self._is_large(expected) and expected.layouts[0].dtype.is_floating_point:
            LEDGER.doubt_shapes(self._operator.name(), routing=True)
        if self._is_a_choice:
            scores, dimension = self._args[0], self._args[2] if len(self._args) > 2 else -1
            return result[0], values.evenly_chosen(expected.layouts[1].shape, scores.size(dimension), dimension)
        is_new_mask = isinstance(result, torch.Tensor) and result.dtype == torch.bool and not self._facts.written
        if is_new_mask and values.truth_of(self._operator, self._args, self._kwargs, self._read):
            values.set_truth(result)
        return result

    def _blank(self, layout: Layout) -> Any:
        if layout.argument is None:
            return blank(layout.shape, layout.strides, layout.dtype, self._guess)
        tensor = self._tensors[layout.argument]
        if tensor.shape != layout.shape:
            _make_room(tensor, layout.shape)
            tensor.resize_(layout.shape)
        storage_of(tensor)._guess = self._guess or "values"
        return tensor if is_hollow(tensor) or not self._facts.overwrites else tensor.zero_()
