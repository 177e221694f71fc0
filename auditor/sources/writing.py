"""Writes files so that a failure never leaves half of one."""

import os
import secrets
import shutil
from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    write_bytes_atomically(path, text.encode(errors="backslashreplace"))


def write_bytes_atomically(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():
        # A device or a pipe, such as /dev/stdout, must be written to and never replaced.
        path.write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    if not target.parent.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".audit-{secrets.token_hex(6)}.tmp")
    file = draft.open("xb")
    try:
        with file:
            file.write(data)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
