"""What the job's code expects of data that is not there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any


@dataclass(eq=False)
class Shape:
    """One part of the data: a whole file, a record, or a value in one."""

    # Its key, then the variables that it was put in.
    names: list[str] = field(default_factory=list)
    # By key, or by position.
    fields: dict[Any, Shape] = field(default_factory=dict)
    item: Shape | None = None
    # A key of `rows.SCALARS`, or "chat", where its use shows it.
    kind: str | None = None
    # What the job compares it with. They are exclusive if it can take no other value.
    choices: list[Any] = field(default_factory=list)
    is_exclusive: bool = False
    # Makes its values, where the job or the user has stated its type.
    stated: Callable[[Random], Any] | None = None
    optional: bool = False
    # It is the name of a file, and the job adds the ending.
    lacks_ending: bool = False
    # It is a text, which holds JSON, or its fields with this between them.
    is_json: bool = False
    separator: str | None = None
    # The keys that the job adds by itself.
    added: dict[Any, Any] = field(default_factory=dict)

    def at(self, key: Any, *, optional: bool = False) -> Any:
        if key in self.added:
            return self.added[key]
        found = self.fields.setdefault(key, Shape([key] if isinstance(key, str) else [], optional=optional))
        found.optional &= optional
        return found

    def element(self) -> Shape:
        self.item = self.item or Shape(self.names[:1])
        return self.item

    def used_as(self, kind: str) -> None:
        self.kind = self.kind or kind


@dataclass
class Demand:
    """On one file or data set."""

    content: Shape = field(default_factory=Shape)
    splits: list[str] = field(default_factory=list)
    fewest_rows: int = 0
    most_rows: int = 200_000
    # Of a CSV file. None if its reader has not said.
    has_header: bool | None = None
    # A JSON object whose values are the records.
    is_keyed: bool = False

    @property
    def record(self) -> Shape:
        return self.content.element()
