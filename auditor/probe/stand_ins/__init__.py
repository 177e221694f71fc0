"""Under `--stand-ins`: what takes the place of weights, data and RAM that the machine does not have.

Each module or package here is a part with an `install(probe)`, unless its name begins with an underscore.
"""

from __future__ import annotations

import importlib
import pkgutil

from ..state import Probe
from ._missing import JOB


def install(probe: Probe) -> None:
    JOB.start(probe)
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            with probe.journal.attempt(f"set up the stand-ins for `{found.name}`"):
                importlib.import_module(f"{__name__}.{found.name}").install(probe)
