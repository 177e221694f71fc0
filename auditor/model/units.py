"""Sizes as people read them."""

import re

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) *([KMGT])(i?)B?", re.IGNORECASE)


def format_bytes(n: float) -> str:
    """`4,000 B`, `799 MiB`, `2,397 MiB`. GiB starts at 10 GiB, so that figures can be compared with `nvidia-smi`'s."""
    unit, name = unit_for(n)
    amount = n / unit
    decimals = 1 if unit == GIB or (unit == MIB and abs(amount) < 10) else 0
    return f"{amount:,.{decimals}f}".removesuffix(".0") + f" {name}"


def unit_for(n: float) -> tuple[int, str]:
    """The unit in which `format_bytes` shows `n`: its size and its name."""
    for threshold, unit, name in ((10 * GIB, GIB, "GiB"), (MIB, MIB, "MiB"), (100 * KIB, KIB, "KiB")):
        if abs(n) >= threshold:
            return unit, name
    return 1, "B"


def parse_size(text: str) -> int | None:
    """`8GiB`, `500MB`. None for anything else."""
    size = _SIZE.fullmatch(text.strip())
    if size is None:
        return None
    # `8G` is binary, as it is to Slurm and Docker.
    base: int = 1000 if text.strip().upper().endswith("B") and not size[3] else 1024
    return int(float(size[1]) * base ** ("KMGT".index(size[2].upper()) + 1))
