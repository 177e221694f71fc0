"""Lowered files on disk, by content. JSON, because a pickle in an audited checkout could run code."""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
import zlib
from pathlib import Path

import msgspec

from auditor import __version__
from auditor.sources.files import Unreadable, read_bytes

_MAX_ENTRY_BYTES = 1 << 30


class _Entry(msgspec.Struct):
    checksum: int
    # Kept as text, so that reading the envelope does not recurse into a deep tree.
    result: str


class LoweringCache:
    """A missing, damaged or read-only cache only costs time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute() / "lowered"

    def get(self, source: bytes) -> bytes | None:
        stored = read_bytes(self._path(source), _MAX_ENTRY_BYTES)
        if isinstance(stored, Unreadable):
            return None
        try:
            entry = msgspec.json.decode(stored, type=_Entry)
        except (ValueError, msgspec.MsgspecError, RecursionError):
            return None
        result = entry.result.encode()
        return result if zlib.crc32(result) == entry.checksum else None

    def put(self, source: bytes, result: bytes) -> None:
        path = self._path(source)
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".tmp")
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(msgspec.json.encode(_Entry(zlib.crc32(result), result.decode())))
                Path(temporary).replace(path)
            finally:
                Path(temporary).unlink(missing_ok=True)

    def _path(self, source: bytes) -> Path:
        return self._folder / lowering_version() / f"{hashlib.sha256(source).hexdigest()}.json"


@functools.cache
def lowering_version() -> str:
    """A digest of all that decides a result, the lowering's own code included, so nobody has a number to raise."""
    from importlib import metadata

    try:
        parser = metadata.version("libcst")
    except metadata.PackageNotFoundError:
        parser = "missing"
    digest = hashlib.sha256(f"{__version__} {parser} {sys.version_info[:2]}".encode())
    package = Path(__file__).parent
    for module in (*sorted(package.glob("*.py")), package.parent / "files.py", package.parent / "comments.py"):
        digest.update(module.read_bytes())
    return digest.hexdigest()[:16]
