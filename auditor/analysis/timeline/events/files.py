"""The events of files, and of the runs of experiment trackers."""

from typing import Literal, NamedTuple

from auditor.analysis.domain.values import Value
from auditor.analysis.timeline.events.base import Event
from auditor.frameworks.writers import WriteKind

# The hidden attribute in which an open file, and the text that is read from it, keep their path.
FILE_PATH = ("path", None)

# `own data` comes from the rank's own batches. `settings` are flags, configs and their like.
Content = Literal["weights", "own data", "settings", "unknown"]


class SharedPath(NamedTuple):
    path: Value
    # Its end, as far as that is known.
    name: str
    # Every part of it was followed to where it comes from.
    is_traced: bool
    # The first rank has a path of its own, and the rest share this one.
    but_first: bool = False


class Written(Event):
    """A file was changed or opened for that, or a tracker's run was started, alike on every rank that gets here."""

    what: str
    kind: WriteKind
    target: SharedPath
    # The package that writes from one rank by itself, in the release that is taken for want of a pin.
    safe_in_newest: str | None
    # The code uses a framework that calls its hooks on every rank.
    framework_has_hooks: bool


class Filled(Event):
    """Something was put into such a file or run, at once or later."""

    file: Written
    content: Content


class FileRead(Event):
    path: Value
