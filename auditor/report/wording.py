"""Words that every format shares."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from auditor.model.units import format_bytes

NOT_MEASURED = "not measured"

_CODE = re.compile(r"`([^`\n]+)`")
_PLAIN_WORD = re.compile(r"[a-z][a-z'-]*[,.:;]?(\s|$)")


def split_code(prose: str) -> Iterator[tuple[str, bool]]:
    """The pieces of a text, each with whether it stood in backticks."""
    return ((piece, index % 2 == 1) for index, piece in enumerate(_CODE.split(prose)) if piece)


def count(n: int, noun: str, plural: str | None = None) -> str:
    return f"{n:,} {noun if n == 1 else plural or noun + 's'}"


def listing(items: Iterable[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """`GPU 3`, `GPUs 0-4, 9`."""
    ordered = sorted(set(numbers))
    runs = [[n for _, n in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return f"{noun}{'' if len(ordered) == 1 else 's'} {', '.join(parts)}"


def size(n: int | None) -> str:
    return NOT_MEASURED if n is None else format_bytes(n)


def change(n: int | None) -> str:
    return f"+{size(n)}" if n is not None and n > 0 else size(n)


def capitalised(text: str) -> str:
    """Only a plain word changes: `train.py` and `cuda:0` are names, and keep their case."""
    return text[:1].upper() + text[1:] if _PLAIN_WORD.match(text) else text


def spoken(identifier: str) -> str:
    """`not-reproduced` as `not reproduced`."""
    return identifier.replace("-", " ")


def in_job(name: str | None) -> str:
    return f" in the job `{name}`" if name else ""


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."


def first_few(items: list[str], most: int = 3) -> str:
    more = [f"{len(items) - most:,} more"] if len(items) > most else []
    return listing([*items[:most], *more])
