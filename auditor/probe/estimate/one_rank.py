"""Keeps a job to one process, which stands for all of its ranks."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ..launching.ranks import CLAIMED
from ..state import Probe
from ..tracing.patching import wrap


def install(probe: Probe) -> None:
    probe.imports.after("torch.multiprocessing.spawn", lambda spawn: wrap(spawn, "start_processes", _be_the_first))
    probe.imports.after("torch.distributed.launcher.api", lambda api: wrap(api, "launch_agent", _become_the_script))


def _be_the_first(start: Callable[..., Any], /, fn: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
    """What a rank spawns is no rank. A rank that returns has ended the job."""
    if CLAIMED in os.environ:
        return start(fn, args, *rest, **options)
    fn(0, *args)
    sys.exit()


def _become_the_script(launch: object, /, config: object, entrypoint: Any, args: list[Any], **options: Any) -> Any:
    """`accelerate launch` has put its settings in the environment by now."""
    return _replace_process(entrypoint, args) if isinstance(entrypoint, str) else {0: entrypoint(*args)}


def _replace_process(program: str, arguments: list[str]) -> NoReturn:
    os.execvp(program, [program, *arguments])
