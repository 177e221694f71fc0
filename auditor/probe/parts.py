"""Sets up the parts of a package that finds them by itself."""

from __future__ import annotations

import pkgutil
from importlib import import_module

from .state import Probe


def install_parts(probe: Probe, package: str, lead: str = "") -> None:
    """Each module without a leading underscore has an `install(probe)`. `lead` goes before its name if that fails."""
    for found in pkgutil.iter_modules(import_module(package).__path__):
        if not found.name.startswith("_"):
            with probe.journal.attempt(f"set up {lead}`{found.name}`"):
                import_module(f"{package}.{found.name}").install(probe)
