"""The temporary folder that takes whatever a job writes. It goes however the auditor ends."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from auditor.model.errors import UsageError
from auditor.model.units import MIB
from auditor.probe.shared_names import NOTHING_LOST
from auditor.sources.files.reading import describe_os_error

MORE_ROOM = "Make room there, or set `TMPDIR` to a folder on a larger disk."
# What a job must leave to the disk's other users: this share of what was free, and at most this much.
_RESERVE_SHARE = 0.05
_LARGEST_RESERVE = 512 * MIB
# It waits for its input to close, which takes the death of all who hold the other end. A job may lock its folders.
_SWEEPER = """
trap '' INT TERM HUP
read -r nothing
rm -rf "$FOLDER" || { find "$FOLDER" -type d -exec chmod u+rwx {} \\; ; rm -rf "$FOLDER"; }
"""


class Scratch:
    """Leaving the `with` block removes it."""

    def __init__(self) -> None:
        self.parent = _temporary_folder()
        with self.preparing():
            self._folder = tempfile.TemporaryDirectory(prefix="audit-", dir=self.parent, ignore_cleanup_errors=True)
        self.path = Path(self._folder.name).resolve()
        self.journals, self.shadow = self.path / "journals", self.path / "shadow"
        self.room_bytes = shutil.disk_usage(self.parent).free
        self._sweeper = subprocess.Popen(
            ["/bin/sh", "-c", _SWEEPER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"FOLDER": str(self.path), "PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    @property
    def lifeline(self) -> int:
        """A descriptor. After the auditor's death, the folder stays for as long as another process has it open."""
        assert self._sweeper.stdin
        return self._sweeper.stdin.fileno()

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """For the auditor's own writes, before the job starts."""
        try:
            yield
        except OSError as error:
            cause = describe_os_error(error)
            raise UsageError(f"cannot write to the temporary folder {self.parent}: {cause}. {MORE_ROOM}") from None

    def begin_journals(self) -> None:
        """What an earlier start of the job wrote to the shadow stays."""
        shutil.rmtree(self.journals, ignore_errors=True)
        self.journals.mkdir()
        self.shadow.mkdir(exist_ok=True)
        (self.journals / NOTHING_LOST).touch()

    @property
    def lost_records(self) -> bool:
        """Whether the probe has found no room for a line of its journal."""
        return not (self.journals / NOTHING_LOST).exists()

    @property
    def is_nearly_full(self) -> bool:
        return shutil.disk_usage(self.parent).free < min(self.room_bytes * _RESERVE_SHARE, _LARGEST_RESERVE)

    def remove(self) -> None:
        self._folder.cleanup()
        with self._sweeper:
            self._sweeper.kill()


def _temporary_folder() -> Path:
    """`tempfile` would pass over a full one in silence, and in the end take the current folder: the project."""
    for name in (*map(os.environ.get, ("TMPDIR", "TEMP", "TMP")), "/tmp", "/var/tmp"):
        if name and os.access(name, os.W_OK | os.X_OK) and Path(name).is_dir():
            return Path(name).absolute()
    raise UsageError("a dry run needs a temporary folder that it can write to; set `TMPDIR` to one")
