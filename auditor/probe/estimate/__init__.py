"""An estimate: one rank on virtual CUDA, with large tensors that hold no values and a group that has no peers.

A surface has an `install(driver)`, as those of `virtual` do, and runs once torch is imported.
"""

from __future__ import annotations

from .. import virtual
from ..state import Probe
from . import downloads, loaders, one_rank, wrap_policy

# Virtual CUDA wraps the first of these, and the others wrap it.
_BENEATH = ("storages", "skipping", "collectives", "groups")
_ABOVE = ("course", "phases", "labels", "checkpoints", "scalars")
_CORRECTIONS = ("attention", "kernels", "workspaces")
# They serve real arithmetic and real collectives.
_NOT_NEEDED = ("half_precision", "gloo_gaps", "kernels.bitsandbytes")


def install(probe: Probe) -> None:
    above = (*_ABOVE, *(_CORRECTIONS if probe.orders.corrections else ()))
    surfaces = {
        **{f"{__name__}.{name}": "torch" for name in _BENEATH},
        **virtual.surfaces(without=_NOT_NEEDED),
        **{f"{__name__}.{name}": "torch" for name in above},
        f"{__name__}.pretrained": "transformers.modeling_utils",
    }
    virtual.install_surfaces(probe, surfaces)
    for part in (one_rank, loaders, downloads, wrap_policy):
        part.install(probe)
