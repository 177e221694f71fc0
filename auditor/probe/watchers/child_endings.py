"""Records the status of each child that fails. A killed rank cannot say so itself, and only its parent is told."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..shared_names import CHILD_FAILED
from ..state import Probe
from ..tracing.patching import wrap

_MOST_CHILDREN = 256


def install(probe: Probe) -> None:
    reported: set[int] = set()

    def reap(original: Callable[..., Any], child: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(child, *args, **kwargs)
        with probe.journal.attempt("record how a child ended"):
            if child.returncode and child.pid not in reported and len(reported) < _MOST_CHILDREN:
                reported.add(child.pid)
                probe.saw(CHILD_FAILED, [], child=child.pid, status=child.returncode)
        return result

    probe.imports.after("subprocess", lambda module: wrap(module.Popen, "_handle_exitstatus", reap))
    probe.imports.after("multiprocessing.popen_fork", lambda module: wrap(module.Popen, "poll", reap))
