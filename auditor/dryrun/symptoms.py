"""How other people's code words the failures that a dry run itself can cause. Native code leaves only text."""

import errno
import os
import re

_LACK_OF_CUDA = re.compile(
    "|".join(
        (
            "not compiled with CUDA",
            "not linked with support for cuda",
            "No CUDA GPUs are available",
            "Found no NVIDIA driver",
            "without ATen_cuda",
            "doesn't have NCCL built in",
            "NCCL is only supported with GPUs",
            "has no attribute '_cuda_",
            "deserialize object on a CUDA device",
            "CUDAAccelerator` can not run",
            "No supported gpu backend",
            "needs a non-CPU accelerator",
            "Cannot access accelerator device when none is available",
            "with arguments from the 'CUDA' backend",
            "dummy base class",
            "no visible CUDA devices",
            r"(assert|%|/) .*cuda\.(is_available|device_count)\(",
            r"\b(cuda|gpus?) (is |are )?(not available|not found|unavailable|required)",
            r"\b(requires?|needs?|no) (an? |at least \w+ )?(cuda|gpus?)\b",
        )
    ),
    re.IGNORECASE,
)
_NATIVE_NOT_FOUND = re.compile("No such file or directory|Directory nonexistent")


def lacks_cuda(clue: str) -> bool:
    return bool(_LACK_OF_CUDA.search(clue))


def lacks_torch(clue: str) -> bool:
    return "No module named 'torch'" in clue


def lacks_room(error: str) -> bool:
    return any(os.strerror(code) in error for code in (errno.ENOSPC, errno.EDQUOT))


def lacks_input(clue: str) -> bool:
    return "EOF when reading a line" in clue


def native_code_was_denied(clue: str) -> bool:
    """Python's own errors carry a number, and Python's writes are redirected."""
    return "Permission denied" in clue and f"[Errno {errno.EACCES}]" not in clue


def native_code_missed_a_file(clue: str) -> bool:
    return bool(_NATIVE_NOT_FOUND.search(clue)) and f"[Errno {errno.ENOENT}]" not in clue
