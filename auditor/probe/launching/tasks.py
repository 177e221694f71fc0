"""Makes a process look like the task or the node that it stands for. `dryrun/tasks.py` decides how."""

from __future__ import annotations

import os
import re
import sys

from ..shared_names import HOST_NAME, NODE
from ..state import Probe
from ..tracing.patching import provide

_LAUNCHERS = ("torch.distributed.", "accelerate.commands.", "deepspeed.launcher.")


def own_node() -> int:
    return int(os.environ.get(NODE, 0))


def become(probe: Probe, changes: dict[str, str | None]) -> None:
    if changes.get("LOCAL_RANK"):
        # DeepSpeed's launcher passes it as an argument too.
        given = f"--local_rank={os.environ['LOCAL_RANK']}"
        sys.argv[1:] = [f"--local_rank={changes['LOCAL_RANK']}" if word == given else word for word in sys.argv[1:]]
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if NODE in changes:
        probe.journal.write("node", node=own_node())
        os.environ["TMPDIR"] = os.path.join(probe.orders.scratch, "tmp", f"node{own_node()}")
        os.makedirs(os.environ["TMPDIR"], exist_ok=True)


def take_host_name(probe: Probe) -> None:
    """A node's children take it too. Native code keeps the machine's, so NCCL and gloo still use shared memory."""
    if name := os.environ.get(HOST_NAME):
        system, _, *rest = os.uname()
        provide(os, uname=lambda: os.uname_result((system, name, *rest)))
        probe.imports.after("socket", lambda socket: provide(socket, gethostname=lambda: name))


def fill_in_arguments() -> None:
    """As the task's shell would have. A launcher passes the words on as they are, to the ranks that it starts."""
    if any(word.startswith(_LAUNCHERS) for word in sys.orig_argv[1:4]):
        return
    variable = re.compile(r"\$\{((?:SLURM|OMPI)_\w+|NODE_RANK)\}$")
    sys.argv[1:] = [variable.sub(lambda found: os.environ.get(found[1], ""), word) for word in sys.argv[1:]]
