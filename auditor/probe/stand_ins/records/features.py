"""Between shapes and the `Features` of the `datasets` library."""

from __future__ import annotations

import sys
from typing import Any

from .conventions import kind_of
from .rows import CLASSES
from .shapes import Shape

_NUMBERS = ("label", "id", "size", "tokens", "mask", "tags", "box")


def features_for(record: Shape, rows: list[Any], *, holds_images: bool) -> Any:
    import pyarrow

    datasets = sys.modules["datasets"]
    features = datasets.Features.from_arrow_schema(pyarrow.Table.from_pylist(rows[:8]).schema)
    label = datasets.ClassLabel(names=[f"class_{number}" for number in range(CLASSES)])
    for name, shape in record.fields.items() if holds_images else ():
        kind, value = kind_of(shape), rows[0][str(name)]
        if kind == "image" and type(value) is dict and not shape.fields:
            features[name] = datasets.Image()
        elif kind == "label" and type(value) is int and not shape.stated:
            features[name] = label
        elif kind == "tags":
            features[name] = datasets.Sequence(label)
    return features


def shape_for(feature: Any, used: Shape) -> Shape:
    """A shape of the stated type. `used` is what the code does with the value."""
    shape, type_name = Shape(used.names, kind=used.kind, choices=used.choices), type(feature).__name__
    if isinstance(feature, dict):
        shape.fields = {key: shape_for(part, used.fields.get(key) or Shape([key])) for key, part in feature.items()}
    elif isinstance(feature, list) or hasattr(feature, "feature"):
        shape.item = shape_for(feature[0] if isinstance(feature, list) else feature.feature, used.element())
        if kind_of(shape) == "chat":
            # What a turn may have besides, such as calls of tools, is left empty.
            for key, part in shape.item.fields.items():
                part.stated = None if key in ("role", "content", "from", "value") else lambda random: None
        elif kind_of(shape) not in ("tokens", "mask", "tags", "words", "box"):
            shape.kind, shape.names = "label", []
    elif type_name == "ClassLabel":
        shape.stated = lambda random: random.randrange(feature.num_classes)
    elif type_name == "Image":
        shape.kind = "image"
    elif type_name != "Value":
        shape.stated = lambda random: None
    elif "string" not in feature.dtype:
        number = kind_of(shape) if kind_of(shape) in ("id", "size") else "label"
        shape.kind = {"floa": "float", "doub": "float", "bool": "flag"}.get(feature.dtype[:4], number)
    elif kind_of(shape) in (*_NUMBERS, "float", "chat", "words"):
        shape.kind = "text"
    return shape
