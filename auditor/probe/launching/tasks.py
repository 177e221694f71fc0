"""Makes a rank look like the task of `srun` or `mpirun` that it stands for. `dryrun/scheduler.py` decides how."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

from ..virtual.mask import MASK

_LAUNCHERS = ("torch.distributed.", "accelerate.commands.", "deepspeed.launcher.")


def become_task(tasks: dict[str, Any], rank: int, local_rank: int) -> None:
    gpus = os.environ.get(MASK, "").split(",")
    if tasks["binds_gpu"] and len(gpus) > 1:
        os.environ[MASK] = gpus[local_rank % len(gpus)]
    if tasks["first_on_node"]:
        local_rank = 0
        os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
    os.environ.update(dict.fromkeys(tasks["rank"], str(rank)), **dict.fromkeys(tasks["local_rank"], str(local_rank)))
    for name in tasks["hidden"]:
        os.environ.pop(name, None)


def fill_in_arguments() -> None:
    """As the task's shell would have. A launcher passes the words on as they are, to the ranks that it starts."""
    if any(word.startswith(_LAUNCHERS) for word in sys.orig_argv[1:4]):
        return
    variable = re.compile(r"\$\{((?:SLURM|OMPI)_\w+)\}$")
    sys.argv[1:] = [variable.sub(lambda found: os.environ.get(found[1], ""), word) for word in sys.argv[1:]]
