"""Keeps the file of a function that is sent to another process. Since 3.1.3, cloudpickle leaves it out."""

from __future__ import annotations

from types import CodeType
from typing import Any

from ..state import Probe

_NO_FILE = "<dynamic-code>"


def install(probe: Probe) -> None:
    for name in ("cloudpickle", "ray.cloudpickle"):
        probe.imports.after(name, _keep_files)


def _keep_files(cloudpickle: Any) -> None:
    reducers = getattr(cloudpickle.CloudPickler, "_dispatch_table", {})
    if (reduce := reducers.get(CodeType)) is None:
        return

    def with_its_file(code: CodeType) -> tuple[object, tuple[object, ...]]:
        build, parts = reduce(code)
        return build, tuple(code.co_filename if type(part) is str and part == _NO_FILE else part for part in parts)

    reducers[CodeType] = with_its_file
