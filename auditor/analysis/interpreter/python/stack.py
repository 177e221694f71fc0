"""Room on CPython's own stack for the interpreter's deep recursion.

CPython keeps its frames in chunks of 16 KiB, and maps and unmaps one whenever a call crosses the end of another. A
frame that is too large for that gets a chunk of the next power of two, and the frames below it fit in the rest.
"""

from collections.abc import Callable


def in_one_chunk(action: Callable[[], None]) -> None:
    action()


# In words: a chunk of 2 MiB, half of which is free. Pages that are not used cost nothing.
in_one_chunk.__code__ = in_one_chunk.__code__.replace(co_stacksize=1 << 17)
