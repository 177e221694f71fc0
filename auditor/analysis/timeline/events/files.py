"""The events of files, and of the runs of experiment trackers."""

from typing import Literal, NamedTuple

from auditor.analysis.domain.values import Unknown, Value
from auditor.analysis.timeline.events.base import Event
from auditor.frameworks.writers import WriteKind

# The hidden attribute in which an open file, and the text that is read from it, keep their path.
FILE_PATH = ("path", None)

# `settings` are flags, configs and their like.
Content = Literal["weights", "settings", "unknown"]
# How far the parts of a path were followed: all the way, to an attribute that was set out of sight, or nowhere.
Tracing = Literal["whole", "to an attribute", "lost"]


class SharedPath(NamedTuple):
    path: Value
    # Its end, as far as that is known.
    name: str
    tracing: Tracing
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
    # The batches, and the outputs of training passes, that it comes from with no reduction in between.
    data: frozenset[Unknown]


class FileRead(Event):
    path: Value
