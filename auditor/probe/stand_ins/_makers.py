"""Who makes up a missing file, by the ending of its name."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Maker(NamedTuple):
    # That of a `StandIn`.
    kind: str
    # From the job's name for a file: its content, which must be the same in every process, and a `StandIn.detail`.
    # None leaves it missing.
    make: Callable[[str], tuple[bytes, str] | None]
    # As an image is: a data set has thousands of such files.
    is_one_sample: bool = False


# The longest ending that fits counts, so a whole name such as `tokenizer.json` goes before `.json`.
MAKERS: dict[str, Maker] = {}


def maker_for(path: str) -> Maker | None:
    ending = max((ending for ending in MAKERS if path.lower().endswith(ending)), key=len, default=None)
    return None if ending is None else MAKERS[ending]
