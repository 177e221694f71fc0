"""How a scan tells its caller how far it is."""

from collections.abc import Callable

# Called with a stage's name, the items done and their total.
Progress = Callable[[str, int, int], None]
