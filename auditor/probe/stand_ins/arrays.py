"""Makes up NumPy's files, and the raw ones that `memmap` and `fromfile` read."""

from __future__ import annotations

import io
import math
import os
import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from ..sample_text import parse_sample
from ..state import Probe
from ..tracing.patching import edit_arguments, wrap
from ..tracing.syntax import kind_of, nodes_in, project_frames, scope_of
from ._contents import is_for_data
from ._folders import SAMPLES
from ._makers import MAKERS, Maker
from ._missing import JOB, provide, shown, words_of

MOST_BYTES = 256 << 20
# Even a vocabulary of characters has this many.
_VOCABULARY = 64
# It can be cut into rows of any power of two up to 2**17, and of 3 or 5 times that.
_STREAM = 15 << 17
_FEATURES = 32
_LABELS = re.compile(r"\b(y|labels?|targets?|class(es)?)\b")
_IMAGES = re.compile(r"\b(images?|imgs?)\b")
_TOKENS = re.compile(r"\b(tokens?|tokenized|ids)\b")


def install(probe: Probe) -> None:
    MAKERS[".npy"] = Maker("data", _npy)
    MAKERS[".npz"] = Maker("data", _npz)
    MAKERS[".bin"] = Maker("data", _tokens_of_any_width)
    probe.imports.after("numpy", _patch)


def generator(seed: str) -> Any:
    import numpy

    return numpy.random.default_rng(zlib.crc32(os.fsencode(seed)))


def _patch(numpy: Any) -> None:
    def map_file(call: dict[str, Any]) -> None:
        if call["mode"] not in ("w+", "write"):
            provide(call["filename"], Maker("data", partial(_raw, call["dtype"], call["shape"], call["offset"])))

    def read_file(read: Callable[..., Any], /, file: Any, dtype: Any = float, *args: Any, **kwargs: Any) -> Any:
        provide(file, Maker("data", partial(_raw, dtype, None, kwargs.get("offset", 0))))
        return read(file, dtype, *args, **kwargs)

    edit_arguments(numpy.memmap, "__new__", map_file)
    wrap(numpy, "fromfile", read_file)


def _numbers(seed: str, dtype: Any, shape: tuple[int, ...], bound: int = _VOCABULARY) -> Any:
    import numpy

    if numpy.dtype(dtype).kind == "f":
        return generator(seed).random(shape, "float32").astype(dtype)
    return generator(seed).integers(bound, size=shape, dtype="uint32").astype(dtype)


def _described(array: Any) -> str:
    return f"{array.dtype}[{','.join(map(str, array.shape))}]"


def _raw(dtype: Any, shape: Any, offset: int, name: str) -> tuple[bytes, str] | None:
    import numpy

    shape = (_STREAM,) if shape is None else tuple(numpy.atleast_1d(shape).tolist())
    if math.prod(shape) * numpy.dtype(dtype).itemsize + offset > MOST_BYTES:
        return None
    array = _numbers(shown(name), dtype, shape)
    return bytes(offset) + array.tobytes(), f"random {_described(array)}"


def _tokens_of_any_width(name: str) -> tuple[bytes, str] | None:
    """For a job that has not yet said its type. Read as narrower integers, these are still small."""
    is_data = is_for_data(shown(name)) or _TOKENS.search(words_of(os.path.basename(name)))
    return _raw("uint32", None, 0, name) if is_data else None


def _npy(name: str) -> tuple[bytes, str]:
    import numpy

    array = _array(shown(name), os.path.basename(name).removesuffix(".npy"))
    numpy.save(content := io.BytesIO(), array)
    return content.getvalue(), f"random {_described(array)}"


def _npz(name: str) -> tuple[bytes, str]:
    import numpy

    arrays = {key: _array(f"{shown(name)} {key}", key) for key in _keys_read() or ["arr_0"]}
    numpy.savez(content := io.BytesIO(), **arrays)
    return content.getvalue(), "random " + ", ".join(f"{key}={_described(array)}" for key, array in arrays.items())


def _array(seed: str, title: str) -> Any:
    """Only its title, the function that reads it and `--sample` hint at its type and shape."""
    words, readers = words_of(title), project_frames(JOB.probe.files)[:1]
    is_label = bool(_LABELS.search(words))
    if JOB.probe.orders.sample:
        fields = parse_sample(JOB.probe.orders.sample)
        field = next((each for each in fields if each.name and each.name in title), fields[-1 if is_label else 0])
        rows = max(1, min(SAMPLES, MOST_BYTES // 8 // math.prod(field.shape)))
        dtype = "float32" if field.dtype == "bfloat16" else field.dtype
        return _numbers(seed, dtype, (rows, *field.shape), field.bound or 2)
    if is_label:
        return _numbers(seed, "int64", (SAMPLES,), 2)
    if _IMAGES.search(words):
        return _numbers(seed, "uint8", (SAMPLES, 32, 32, 3), 256)
    if _TOKENS.search(" ".join([words, *(words_of(frame.f_code.co_name) for frame in readers)])):
        return _numbers(seed, "uint16", (_STREAM,))
    return _numbers(seed, "float32", (SAMPLES, _FEATURES))


def _keys_read() -> list[str]:
    """The strings with which the function that opens an archive goes on to index anything."""
    frames = project_frames(JOB.probe.files)[:1]
    indexed = [
        node for each in frames for node in nodes_in(scope_of(each), "Subscript") if node.lineno >= each.f_lineno
    ]
    keys = [node.slice.value for node in indexed if kind_of(node.slice) == "Constant"]
    return [key for key in keys if isinstance(key, str)]
