"""Under `--stand-ins`: what takes the place of weights, data and RAM that the machine does not have.

Each module or package here is a part with an `install(probe)`, unless its name begins with an underscore.
"""

from __future__ import annotations

from ..parts import install_parts
from ..state import Probe
from ._missing import JOB


def install(probe: Probe) -> None:
    JOB.start(probe)
    install_parts(probe, __name__, "the stand-ins for ")
