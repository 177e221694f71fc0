"""Scans and dry runs on edited copies of files, while the project's own stay as they are."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from auditor.model.recording import Recording
from auditor.sources.files.reading import reading_copies


@dataclass
class Trial:
    # The content of each copy, by the real path of its file.
    files: Mapping[str, bytes]
    # Of the dry runs that were made.
    recordings: list[Recording] = field(default_factory=list)


# Not a parameter, since the caller of `fix` gives the function that makes the dry run.
current_trial: ContextVar[Trial | None] = ContextVar("trial", default=None)


@contextmanager
def on_copies(files: Mapping[str, bytes]) -> Iterator[Trial]:
    trial = Trial(files)
    token = current_trial.set(trial)
    try:
        # A run also sees the copy of a file that is gone, and a scan does not.
        with reading_copies({path: content for path, content in files.items() if os.path.isfile(path)}):  # noqa: PTH113
            yield trial
    finally:
        current_trial.reset(token)
