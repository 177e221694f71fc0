"""How much of the RAM cap one rank's model may take. It rests on the orders alone, so every rank decides alike."""

from __future__ import annotations

from ...orders import Orders

# The interpreter, torch and the frameworks.
_PROCESS_BYTES = 768 << 20
# In fp32: the weight, its gradient, Adam's two moments and DDP's bucket. What will be frozen is not known yet.
# Twice that, since a forked loader worker keeps the old copy of each page that a step rewrites.
_TRAINED_BYTES = 2 * 20
# On real GPUs, the host holds only the weight.
_PASSING_BYTES = 4
_ALWAYS_FIT = 10_000_000


def activation_bytes(orders: Orders) -> int:
    return orders.ram_bytes // orders.ranks // 4


def most_parameters(orders: Orders) -> int:
    room = orders.ram_bytes // orders.ranks - _PROCESS_BYTES - activation_bytes(orders)
    return max(room // (_PASSING_BYTES if orders.backend == "nvml" else _TRAINED_BYTES), _ALWAYS_FIT)
