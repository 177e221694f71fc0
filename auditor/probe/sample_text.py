"""Reads `--sample`: fields such as `image=float32[3,224,224], label=int64<1000`."""

from __future__ import annotations

import re
from typing import NamedTuple

# With the bound that a field has unless it states one, and the largest that it may state.
INTEGERS = {
    "int64": (2, 2**31), "int32": (2, 2**31), "int16": (2, 2**15), "int8": (2, 2**7), "uint8": (256, 256),
}  # fmt: skip
_TYPES = ("float32", "float64", "float16", "bfloat16", *INTEGERS, "bool", "str")
_FIELD = re.compile(
    r"(?:(?P<name>[^=\[\]<]+?)\s*=)?\s*(?P<type>\w+)\s*(?:\[(?P<shape>[^\]]*)\])?\s*(?:<(?P<bound>.*))?"
)
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


class Field(NamedTuple):
    name: str | None
    dtype: str
    shape: tuple[int, ...]
    # An integer is below this, and not negative.
    bound: int | None


def parse_sample(text: str) -> list[Field]:
    """Raises `ValueError` with what is wrong."""
    fields = [_field(part.strip()) for part in _COMMA_OUTSIDE_BRACKETS.split(text)]
    names = [field.name for field in fields if field.name]
    if names and len(names) < len(fields):
        raise ValueError("name every field for a dict, or none for a tuple")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two fields are named `{repeated[0]}`")
    return fields


def _field(text: str) -> Field:
    if not (match := _FIELD.fullmatch(text)):
        what = f"`{text}` is not a field" if text else "a field is empty"
        raise ValueError(f"{what}; write one as in `float32[3,32,32]` or `label=int64<10`")
    if (dtype := match["type"]) not in _TYPES:
        raise ValueError(f"there is no type `{dtype}`; the choices are {', '.join(_TYPES)}")
    shape = tuple(_positive(size, "a size", text) for size in match["shape"].split(",")) if match["shape"] else ()
    if shape and dtype == "str":
        raise ValueError(f"`{text}` has a shape, which a string cannot have")
    bound, largest = INTEGERS.get(dtype, (None, None))
    if match["bound"] is not None:
        if largest is None:
            raise ValueError(f"`{text}` has a bound, which only an integer can have")
        if (bound := _positive(match["bound"], "the bound", text)) > largest:
            raise ValueError(f"the bound in `{text}` can be at most {largest}")
    return Field(match["name"], dtype, shape, bound)


def _positive(number: str, what: str, field: str) -> int:
    if not number.strip().isdecimal() or not int(number):
        raise ValueError(f"{what} in `{field}` must be a whole number above 0, not `{number.strip()}`")
    return int(number)
