"""How other people's code words the failures that a dry run itself can cause. Native code leaves only text."""

import errno
import os
import re

# Torch was built without CUDA, or the machine has no driver.
_NO_CUDA_BUILD = re.compile(
    "|".join(
        (
            "not compiled with CUDA",
            "not linked with support for cuda",
            "Found no NVIDIA driver",
            "without ATen_cuda",
            "doesn't have NCCL built in",
            "has no attribute '_cuda_",
            "with arguments from the 'CUDA' backend",
            "dummy base class",
        )
    ),
    re.IGNORECASE,
)
# The process sees no GPU, for whatever reason.
_NO_GPU = re.compile(
    "|".join(
        (
            "No CUDA GPUs are available",
            "NCCL is only supported with GPUs",
            "deserialize object on a CUDA device",
            "CUDAAccelerator` can not run",
            "No supported gpu backend",
            "needs a non-CPU accelerator",
            "Cannot access accelerator device when none is available",
            "no visible CUDA devices",
            r"(assert|%|/) .*cuda\.(is_available|device_count)\(",
            r"\b(cuda|gpus?) (is |are )?(not available|not found|unavailable|required)",
            r"\b(requires?|needs?|no) (an? |at least \w+ )?(cuda|gpus?)\b",
        )
    ),
    re.IGNORECASE,
)
# A file, a folder or a download is not to be had.
_NO_FILES = re.compile(
    "|".join(
        (
            r"^(FileNotFound|NotADirectory|URL|HFValidation|GatedRepo|OfflineMode|\w*(Dataset|Entry|Repository)NotFound)",
            r"no such file|no file named|(data ?set|file|folder|directory|path|checkpoint).* (not found|not exist)",
            r"couldn't (find|reach|connect)|can't load|error downloading|gated repo|not a local folder|repo id must",
            r"assert .*\b(exists|is_?file|is_?dir)\(|num_samples=0|found (0|no valid) ",
        )
    ),
    re.IGNORECASE,
)


def lacks_cuda(clue: str) -> bool:
    return lacks_cuda_build(clue) or bool(_NO_GPU.search(clue))


def lacks_cuda_build(clue: str) -> bool:
    return bool(_NO_CUDA_BUILD.search(clue))


def lacks_package(error: str) -> bool:
    return error.startswith("ImportError") or "No module named " in error


def lacks_ram(error: str) -> bool:
    return error.startswith("MemoryError") or "can't allocate memory" in error


def lacks_files(error: str) -> bool:
    return bool(_NO_FILES.search(error))


def lacks_room(error: str) -> bool:
    return any(os.strerror(code) in error for code in (errno.ENOSPC, errno.EDQUOT))


def lacks_input(clue: str) -> bool:
    return "EOF when reading a line" in clue


def native_code_was_denied(clue: str) -> bool:
    """Python's own errors carry a number, and Python's writes are redirected."""
    return "Permission denied" in clue and f"[Errno {errno.EACCES}]" not in clue
