"""What takes a missing checkpoint's place on disk: a valid file with nothing in it, which any reader can open."""

from __future__ import annotations

import io
import os
import pickle
import struct
import zipfile

from ...state import Probe
from .._makers import MAKERS, Maker
from .._missing import JOB

DETAIL = "random weights for the model that loads it, and no other state"
_ENDINGS = (
    ".pt",
    ".pth",
    ".ckpt",
    ".pth.tar",
    ".pt.tar",
    ".safetensors",
    "model.bin",
    ".safetensors.index.json",
    ".bin.index.json",
)


def empty_checkpoint(name: str) -> tuple[bytes, str]:
    os.makedirs(_flag(), exist_ok=True)
    if name.endswith(".index.json"):
        return b'{"metadata": {}, "weight_map": {}}', DETAIL
    if name.endswith(".safetensors"):
        header = b"{}".ljust(8)
        return struct.pack("<Q", len(header)) + header, DETAIL
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), pickle.dumps({}, protocol=2))
        archive.writestr(zipfile.ZipInfo("archive/version"), "3\n")
    return content.getvalue(), DETAIL


def is_too_late() -> bool:
    """Once it has trained, a job that misses a checkpoint should have saved that itself."""
    return bool(JOB.probe.step or JOB.probe.orders.saved)


MAKER = Maker("checkpoint", lambda name: None if is_too_late() else empty_checkpoint(name))


def any_was_made_up() -> bool:
    """In any process of the run. One may convert a checkpoint, and save the empty result for the others."""
    return os.path.isdir(_flag())


def claim_folder(resolved: str) -> bool:
    """Whether a sharded checkpoint is made up, as it is again in a second pass if it was in the first."""
    record = _flag() + resolved
    if not is_too_late():
        os.makedirs(record, exist_ok=True)
    return os.path.isdir(record)


def _flag() -> str:
    return os.path.join(JOB.probe.orders.scratch, "made-up-checkpoint")


def install(probe: Probe) -> None:
    MAKERS.update(dict.fromkeys(_ENDINGS, MAKER))
