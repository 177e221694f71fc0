"""Serves the packages that need a CUDA compiler to install. A job that does without them by itself is left to."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ClassVar, NoReturn

from ...shared_names import SERVED_PACKAGES
from ...tracing.frames import PROBE_FOLDER, frames_above
from ...tracing.patching import wrap
from ..driver import Driver

# For each module, the one here whose `__all__` has the equivalents of its names.
_EQUIVALENTS = {
    "flash_attn": "flash",
    "flash_attn.flash_attn_interface": "flash",
    "flash_attn.bert_padding": "padding",
    "flash_attn.layers.rotary": "rotary",
    "flash_attn.losses.cross_entropy": "flash_layers",
    "flash_attn.ops.activations": "flash_layers",
    "flash_attn.ops.rms_norm": "flash_layers",
    "flash_attn.ops.triton.cross_entropy": "flash_layers",
    "flash_attn.ops.triton.layer_norm": "flash_layers",
    "flash_attn_interface": "flash_3",
    "xformers.ops": "xformers",
    "xformers.ops.fmha": "xformers",
    "xformers.ops.fmha.attn_bias": "xformers",
    "apex.normalization": "apex",
    "apex.normalization.fused_layer_norm": "apex",
    "apex.optimizers": "apex",
    "apex.optimizers.fused_adam": "apex",
}


class _Absent(type):
    """A name with no equivalent. A job may import it and derive from it, as long as it does not call it."""

    driver: ClassVar[Driver]

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        _Absent.driver.refuse(cls.__name__, "it is native CUDA code, and torch has no equivalent")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Absent(f"{cls.__name__}.{name}", (), {})


class _Finder:
    def __init__(self, driver: Driver) -> None:
        self._probe = driver.probe
        self._served: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        # Only an import gets it. Whoever asks whether it is installed is told that it is not.
        if package not in SERVED_PACKAGES or not _is_importing():
            return None
        if name == package:
            self._probe.journal.write("cuda-absent", package=package)
        elif package not in self._served:
            return None
        if not (package in self._served and _is_known(name)) and self._falls_back():
            return None
        if not self._served:
            wrap(importlib.util, "find_spec", self._find_installed)
        self._served.add(package)
        self._probe.stood_in("kernel", package, "plain equivalents, since this package is not installed")
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(equivalents_of(module.__name__), __getattr__=partial(self._missing, module.__name__))
        if module.__name__ in SERVED_PACKAGES:
            vars(module)["__version__"] = SERVED_PACKAGES[module.__name__]

    def _missing(self, module: str, attribute: str) -> Any:
        name = f"{module}.{attribute}"
        if _is_known(name):
            return importlib.import_module(name)
        if attribute.startswith("__") or self._falls_back():
            raise AttributeError(f"module {module!r} has no attribute {attribute!r}")
        return _Absent(name, (), {})

    def _find_installed(self, find_spec: Callable[..., Any], name: str, package: str | None = None) -> Any:
        return None if name.partition(".")[0] in self._served else find_spec(name, package)

    def _falls_back(self) -> bool:
        from ..handlers import handler_of

        files, plumbing = self._probe.files, (PROBE_FOLDER, "<frozen", importlib.__file__)
        frames = [each for each in frames_above(sys._getframe()) if not each.f_code.co_filename.startswith(plumbing)]
        near = next((depth + 1 for depth, each in enumerate(frames) if each.f_code.co_name != "<module>"), None)
        if handler_of(ModuleNotFoundError, frames[:near], files):
            return True
        # Above the function that imports, a handler of every error is about something else.
        return handler_of(ModuleNotFoundError, frames, files) != handler_of(Exception, frames, files)

    def overlay(self, module: ModuleType) -> None:
        """An installed package keeps all but its kernels. The project's own package of that name is left alone."""
        file = vars(module).get("__file__")
        if file and not self._probe.files.path_of(file):
            equivalents = equivalents_of(module.__name__)
            vars(module).update({name: equivalents[name] for name in equivalents.keys() & vars(module).keys()})


def equivalents_of(module: str) -> dict[str, Any]:
    if module not in _EQUIVALENTS:
        return {}
    ours = importlib.import_module(f"{__package__}.{_EQUIVALENTS[module]}")
    return {name: getattr(ours, name) for name in ours.__all__}


def _is_importing() -> bool:
    asker = next((each.f_back for each in frames_above(sys._getframe()) if each.f_code.co_name == "_find_spec"), None)
    return asker is not None and asker.f_code.co_name == "_find_and_load_unlocked"


def _is_known(module: str) -> bool:
    return any(f"{each}.".startswith(f"{module}.") for each in _EQUIVALENTS)


def install(driver: Driver) -> None:
    _Absent.driver = driver
    finder = _Finder(driver)
    # Last, so that it is asked only for what is not installed.
    sys.meta_path.append(finder)
    for name in _EQUIVALENTS.keys() - {"flash_attn.bert_padding"}:
        driver.probe.imports.after(name, finder.overlay)
