"""Keeps a job to one process, which stands for all of its ranks."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ..launching.ranks import CLAIMED
from ..state import Probe
from ..tracing.patching import wrap
from ..virtual.mask import MASK


def install(probe: Probe) -> None:
    # DeepSpeed's launcher sets this. It runs as a main module, into which no hook reaches.
    if "CROSS_RANK" in os.environ and "LOCAL_RANK" in os.environ:
        _stand_for_its_ranks(probe.orders.virtual_gpus, probe.orders.nodes or 1)
    probe.imports.after("torch.multiprocessing.spawn", lambda spawn: wrap(spawn, "start_processes", _be_the_first))
    probe.imports.after("torch.distributed.launcher.api", lambda api: wrap(api, "launch_agent", _become_the_script))


def _stand_for_its_ranks(each: int, nodes: int) -> None:
    if os.environ["LOCAL_RANK"] != "0":
        os._exit(0)
    os.environ.update(WORLD_SIZE=str(each * nodes), LOCAL_SIZE=str(each))
    os.environ[MASK] = ",".join(map(str, range(each)))


def _be_the_first(start: Callable[..., Any], /, fn: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
    """What a rank spawns is no rank. A rank that returns has ended the job."""
    if CLAIMED in os.environ:
        return start(fn, args, *rest, **options)
    fn(0, *args)
    sys.exit()


def _become_the_script(launch: object, /, config: object, entrypoint: Any, args: list[Any], **options: Any) -> Any:
    """`accelerate launch` has put its settings in the environment by now."""
    # A world of one was given no variables.
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}.items():
        os.environ.setdefault(name, value)
    return _replace_process(entrypoint, args) if isinstance(entrypoint, str) else {0: entrypoint(*args)}


def _replace_process(program: str, arguments: list[str]) -> NoReturn:
    os.execvp(program, [program, *arguments])
