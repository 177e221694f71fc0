"""Keeps the job off the real GPUs, while its `CUDA_VISIBLE_DEVICES` chooses among the virtual ones.

`os.environ` holds the mask as the job wrote it. The process's real environment, which the driver reads and children
inherit, holds it behind a prefix that names no GPU: the driver stops at the first entry that it cannot read.
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

from ..tracing.patching import edit_arguments, wrap

MASK = "CUDA_VISIBLE_DEVICES"
PREFIX = "virtual:"
_UNSET = PREFIX + "all"
_UUID_STEM = "00000000-0000-0000-0000-"


def hide_real_gpus() -> None:
    putenv = os.putenv

    def hiding_putenv(real: Callable[..., None], name: Any, value: Any) -> None:
        real(name, PREFIX + os.fsdecode(value) if os.fsdecode(name) == MASK else value)

    def hiding_unsetenv(real: Callable[..., None], name: Any) -> None:
        if os.fsdecode(name) == MASK:
            putenv(MASK, _UNSET)
        else:
            real(name)

    wrap(os, "putenv", hiding_putenv)
    wrap(os, "unsetenv", hiding_unsetenv)
    # A shell script may have set a bare mask for this process.
    inherited = os.environ.get(MASK, _UNSET)
    os.environ[MASK] = inherited.removeprefix(PREFIX)
    if inherited == _UNSET:
        del os.environ[MASK]
    edit_arguments(subprocess.Popen, "__init__", lambda arguments: arguments.update(env=_hidden(arguments["env"])))
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        wrap(os, name, _start_hidden)


def _start_hidden(start: Callable[..., Any], /, path: Any, argv: Any, env: Any, **options: Any) -> Any:
    return start(path, argv, _hidden(env), **options)


def _hidden(given: Mapping[Any, Any] | None) -> dict[str, Any] | None:
    """A child's environment, where the job spells it out."""
    if given is None:
        return None
    environment = {os.fsdecode(name): value for name, value in given.items()}
    return {**environment, MASK: PREFIX + os.fsdecode(environment.get(MASK, _UNSET)).removeprefix(PREFIX)}


def uuid_of(gpu: int) -> str:
    return f"{_UUID_STEM}{gpu:012d}"


def visible_gpus(count: int) -> list[int]:
    """The numbers of the first `count` GPUs that the mask names. Any number exists, as it does on the job's machine."""
    mask = os.environ.get(MASK)
    if mask is None:
        return list(range(count))
    gpus: list[int] = []
    for position, entry in enumerate(map(str.strip, mask.split(","))):
        if number := re.match(rf"(?:GPU-{_UUID_STEM}|\+)?(\d+)", entry):
            gpu = int(number[1])
        elif entry.startswith(("GPU-", "MIG-")):
            gpu = position
        else:
            break
        if gpu in gpus:
            return []
        gpus.append(gpu)
    return gpus[:count]
