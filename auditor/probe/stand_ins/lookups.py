"""Lets a data set of remote files fail soon, though it has hundreds and each look-up of their host takes seconds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..data.datasets import dataset_among
from ..state import Probe
from ..tracing.patching import wrap
from ._needs import callers

# A resolver may fail once or twice and then answer.
_TRIES = 3


def install(probe: Probe) -> None:
    failures: dict[object, list[tuple[Any, ...]]] = {}

    def start(socket: Any) -> None:
        def look_up(real: Callable[..., Any], /, host: Any, *args: Any, **kwargs: Any) -> Any:
            if len(failed := failures.get(host, [])) >= _TRIES and dataset_among(callers(), probe.files):
                raise socket.gaierror(*failed[-1])
            try:
                addresses = real(host, *args, **kwargs)
            except socket.gaierror as error:
                failures.setdefault(host, []).append(error.args)
                raise
            failures.pop(host, None)
            return addresses

        wrap(socket, "getaddrinfo", look_up)

    probe.imports.after("socket", start)
