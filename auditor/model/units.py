"""Sizes as people read them."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB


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
