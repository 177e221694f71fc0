"""Makes records of a given shape. Each depends only on its data set's name and its number."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from random import Random
from typing import Any

from .._folders import is_held_out
from .._makers import MAKERS
from .._missing import words_of
from .conventions import kind_of, named_kind
from .shapes import Demand, Shape

CLASSES = 2
# Data that is stored as tokens is mostly packed, and its loader does not pad it.
_TOKENS = 128
_TRAINING_ROWS, _HELD_OUT_ROWS = 4096, 128
# Thousands are made at once. Models that take no other size take this one.
_HELD_IMAGE = "32x32"
# Any tokenizer for English has each of them whole.
_WORDS = re.findall(
    r"\w+",
    "the a one some every this that and or but with from over under near after before she he we they it sees makes "
    "takes finds keeps brings opens follows small large old new quiet bright green cold early slow river house road "
    "garden window letter market forest table morning winter child teacher friend bird horse stone paper water light",
)


class Row:
    """What the values of one record share."""

    def __init__(self, source: str, number: int, texts: int, *, holds_images: bool) -> None:
        self.random = Random(f"{source}/{number}")
        self.source, self.number, self.holds_images = source, number, holds_images
        # Words and their tags line up.
        self.length = self.random.randint(16, 96)
        # A long text fills a packed batch. Several together would make each step slow.
        self._longest_text = 128 if texts <= 1 else 32

    @property
    def stem(self) -> str:
        return f"images/{words_of(os.path.basename(self.source)).strip().replace(' ', '_')}_{self.number:06}"

    def words(self, count: int) -> list[str]:
        return [_WORDS[byte % len(_WORDS)] for byte in self.random.randbytes(count)]

    def text(self) -> str:
        return " ".join(self.words(self.random.randint(8, self._longest_text))).capitalize() + "."

    def image(self) -> bytes:
        made = MAKERS[".jpg"].make(f"{self.stem}_{_HELD_IMAGE}.jpg")
        return made[0] if made else b""


SCALARS: dict[str, Callable[[Row], Any]] = {
    "text": Row.text,
    "role": lambda row: "user",
    "label": lambda row: row.random.randrange(CLASSES),
    "flag": lambda row: row.random.random() < 0.5,
    "id": lambda row: row.number,
    "size": lambda row: row.length,
    "float": lambda row: round(row.random.random(), 4),
    "date": lambda row: str(datetime(2020, 1, 1) + timedelta(hours=row.number)),
    "split": lambda row: ("val", "test", "valid", "validation", *["train"] * 12)[row.number % 16],
    "box": lambda row: [row.random.randint(low, low + 7) for low in (0, 0, 16, 16)],
    "words": lambda row: row.words(row.length),
    "tags": lambda row: row.random.choices(range(CLASSES), k=row.length),
    # Above the usual special tokens, and within any vocabulary.
    "tokens": lambda row: row.random.choices(range(5, 60), k=_TOKENS),
    "mask": lambda row: [1] * _TOKENS,
    "bytes": Row.image,
    "image": lambda row: {"bytes": row.image(), "path": None} if row.holds_images else f"{row.stem}.jpg",
    "image path": lambda row: f"{row.stem}.jpg",
    "audio path": lambda row: f"{row.stem}.wav",
    "array path": lambda row: f"{row.stem}.npy",
}
_LISTS = ("words", "tags", "tokens", "mask", "box")


def row_count(demand: Demand, name: str) -> int:
    return min(
        (_HELD_OUT_ROWS if is_held_out(os.path.basename(name)) else _TRAINING_ROWS) + demand.fewest_rows,
        demand.most_rows,
    )


def make_rows(record: Shape, source: str, count: int, *, holds_images: bool = False) -> list[Any]:
    """With `holds_images` an image is in the record, and otherwise its path is."""
    if "input_ids" in record.fields and "labels" in record.fields:
        record.fields["labels"].kind = "tokens"
    texts = sum({"text": 1, "chat": 3}.get(kind_of(part), 0) for part in record.fields.values())
    make = _maker(record)
    return [make(Row(source, number, texts, holds_images=holds_images)) for number in range(count)]


def _maker(shape: Shape) -> Callable[[Row], Any]:
    kind = kind_of(shape)
    if stated := shape.stated:
        return lambda row: stated(row.random)
    if kind == "chat":
        return _chat_maker(shape)
    # A text that is split into words is still a text, and a path that is taken apart is still a path.
    is_words = shape.separator == " " and set(shape.fields) == {0} and not shape.fields[0].kind
    if shape.fields and not is_words and not (shape.separator and kind.endswith("path")):
        return _fields_maker(shape)
    if is_list(shape):
        make = _maker(shape.element())
        return lambda row: [make(row) for _ in range(4)]
    if shape.choices and (shape.is_exclusive or named_kind(shape) not in ("text", "split")):
        return lambda row: row.random.choice(shape.choices)
    if shape.lacks_ending and kind.endswith("path"):
        return lambda row: row.stem
    return SCALARS[kind]


def is_list(shape: Shape) -> bool:
    """A text can be indexed and looped over too."""
    item = shape.item
    if not item or shape.separator:
        return False
    is_plural = any(name.endswith("s") for name in shape.names[:1])
    return bool(item.fields or item.item) or (kind_of(shape) not in _LISTS and (is_plural or kind_of(shape) != "text"))


def _fields_maker(shape: Shape) -> Callable[[Row], Any]:
    if all(type(key) is int for key in shape.fields):
        parts = [_maker(part) for part in in_order(shape)]
        if separator := shape.separator:
            # A text must not bring more separators with it.
            return lambda row: separator.join(str(make(row)).replace(separator, "-") for make in parts)
        return lambda row: [make(row) for make in parts]
    makers = {key: _maker(part) for key, part in shape.fields.items() if type(key) is str}
    return lambda row: {key: make(row) for key, make in makers.items()}


def in_order(shape: Shape) -> list[Shape]:
    """Its fields by position, with those between them that the job skips."""
    count = max(shape.fields) + 1 - min(0, *shape.fields)
    return [shape.fields.get(place) or shape.fields.get(place - count) or Shape(kind="label") for place in range(count)]


def _chat_maker(shape: Shape) -> Callable[[Row], Any]:
    fields = shape.item.fields if shape.item else {}
    is_sharegpt = "from" in fields or "value" in fields
    is_sharegpt |= not fields and not shape.kind and "conversations" in shape.names[:1]
    role, content, speakers = (
        ("from", "value", ("human", "gpt")) if is_sharegpt else ("role", "content", ("user", "assistant"))
    )
    others = {key: _maker(part) for key, part in fields.items() if key not in (role, content)}
    # A prompt ends before the answer.
    counts = (1,) if "prompt" in shape.names[:1] else (2, 2, 4)

    def make(row: Row) -> list[dict[str, Any]]:
        return [
            {role: speakers[turn % 2], content: row.text(), **{key: make(row) for key, make in others.items()}}
            for turn in range(row.random.choice(counts))
        ]

    return make


def described(record: Shape, count: int) -> str:
    names = [str(key) for key in record.fields if type(key) is str]
    listed = ", ".join(f"`{name}`" for name in names)
    return f"{count:,} made-up records with {listed}" if names else f"{count:,} made-up lines"
