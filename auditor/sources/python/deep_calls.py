"""Makes deep recursion cheap.

CPython keeps its frames in chunks of 16 KiB. It maps one from the system whenever a call crosses the end of the last,
and unmaps it when that call returns, so a loop at such a depth makes two system calls and a page fault in each pass.
"""

from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_WORDS = 1 << 17


def in_one_chunk(action: Callable[[], Result]) -> Result:
    return action()


# A chunk's size is a power of two. This frame is just over one, so about as much again is free for those that follow.
in_one_chunk.__code__ = in_one_chunk.__code__.replace(co_stacksize=_WORDS)
