"""The one way in which the config readers leave some of a job's options out."""

from collections.abc import Sequence
from typing import TypeVar

from auditor.analysis.interpreter.python.machine import Machine

T = TypeVar("T")


def at_most(m: Machine, most: int, options: Sequence[T], name: str) -> Sequence[T]:
    """`name` is the script, file or group that has them."""
    if len(options) > most:
        m.give_up("too-many", name)
    return options[:most]
