"""Runs code right after a module is imported, without importing it.

Torch is often imported from the middle of a framework's own import, so a hook must never import another framework.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ..journal import Journal

Hook = Callable[[Any], None]

# Importing these is most of a short run's work.
HEAVY_IMPORTS = (
    "torch",
    "torch._dynamo",
    "lightning",
    "pytorch_lightning",
    "deepspeed",
    "transformers",
    "transformers.modeling_utils",
    "transformers.trainer",
    "accelerate",
    "peft",
    "ray",
    "ray.train",
)


class ImportHooks:
    """A finder that lets the others find, and wraps the loader that they choose."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._after: dict[str, list[Hook]] = {}
        self._around: dict[str, list[Callable[[], AbstractContextManager[None]]]] = {}
        self._finding = threading.local()
        sys.meta_path.insert(0, self)

    def after(self, name: str, hook: Hook) -> None:
        if name in sys.modules:
            self._run(name, hook, sys.modules[name])
        else:
            self._after.setdefault(name, []).append(hook)

    def around(self, name: str, context: Callable[[], AbstractContextManager[None]]) -> None:
        self._around.setdefault(name, []).append(context)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # Other tools' finders delegate as this one does, and would call it back.
        if (name not in self._after and name not in self._around) or getattr(self._finding, "name", None) == name:
            return None
        self._finding.name = name
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._finding.name = None
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._execute)  # type: ignore[assignment]
        return spec

    def _execute(self, loader: Any, module: Any) -> None:
        name = module.__spec__.name
        module.__spec__.loader = module.__loader__ = loader
        with ExitStack() as contexts:
            for context in self._around.get(name, ()):
                contexts.enter_context(context())
            loader.exec_module(module)
        for hook in self._after.pop(name, ()):
            # A lazy package puts another object in its own place.
            self._run(name, hook, sys.modules.get(name, module))

    def _run(self, name: str, hook: Hook, module: Any) -> None:
        with self._journal.attempt(f"hook into `{name}`"):
            hook(module)


class _Loader:
    def __init__(self, loader: Any, execute: Callable[[Any, Any], None]) -> None:
        self._loader = loader
        self._execute = execute

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._execute(self._loader, module)
