"""Writes files so that a failure never leaves half of one, and so that only their content changes."""

import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    write_bytes_atomically(path, text.encode(errors="backslashreplace"))


def write_bytes_atomically(path: Path, data: bytes) -> None:
    """A file that a new one cannot stand in for, such as one with a second name, is written in place."""
    if path.exists() and not path.is_file():
        # A device or a pipe, such as /dev/stdout, must be written to and never replaced.
        path.write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    if not target.parent.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
    is_new = not target.exists()
    if not is_new and (target.stat().st_nlink > 1 or not os.access(target.parent, os.W_OK)):
        _overwrite(target, data)
        return
    draft = target.with_name(f".audit-{secrets.token_hex(6)}.tmp")
    draft.touch(0o666 if is_new else 0o600, exist_ok=False)
    try:
        draft.write_bytes(data)
        if is_new or _take_on_metadata(draft, target):
            draft.replace(target)
        else:
            _overwrite(target, data)
    finally:
        draft.unlink(missing_ok=True)


def _take_on_metadata(draft: Path, target: Path) -> bool:
    """Whether the draft now has the target's owner, group, mode and extended attributes, which hold its ACL."""
    wanted = owner, group, mode, attributes = _metadata(target)
    with suppress(OSError):
        if _metadata(draft)[:2] != (owner, group):
            os.chown(draft, owner, group)
        for name, value in attributes.items():
            os.setxattr(draft, name, value)
        draft.chmod(mode)
    return _metadata(draft) == wanted


def _metadata(path: Path) -> tuple[int, int, int, dict[str, bytes]]:
    status, attributes = path.stat(), {}
    # Python has no extended attributes on macOS and Windows, and some file systems have none.
    with suppress(OSError, AttributeError):
        attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), attributes


def _overwrite(target: Path, data: bytes) -> None:
    """The part that needs more room goes first, so that a full disk leaves the old content whole."""
    size = target.stat().st_size
    try:
        with target.open("ab") as file:
            file.write(data[size:])
    except OSError:
        with suppress(OSError):
            os.truncate(target, size)
        raise
    with target.open("r+b") as file:
        file.write(data)
        file.truncate()
