"""Reports a rank that fails for naming a GPU which its node lacks, where several nodes are played."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..launching.tasks import own_node
from ..shared_names import TOO_FEW_GPUS
from ..state import Crash, Probe
from ..tracing.syntax import kind_of, nodes_in, parse

# The launcher ends every node as soon as this rank has gone. Real nodes would go on, and may come to the same line.
_SECONDS_FOR_THE_FIRST_NODE = 5


def install(probe: Probe) -> None:
    if (probe.orders.nodes or 1) > 1:
        probe.on_crash["look at a GPU that is missing"] = partial(_examine, probe)


def _examine(probe: Probe, crash: Crash) -> None:
    if re.search(TOO_FEW_GPUS, str(crash.error)):
        probe.saw("GpuMissing", crash.stack, may_be_reduced=_may_be_reduced(probe, crash))
        time.sleep(_SECONDS_FOR_THE_FIRST_NODE if own_node() else 0)


def _may_be_reduced(probe: Probe, crash: Crash) -> bool:
    """`rank % 8` is right on nodes of eight GPUs, and equals the global rank in a smaller run."""
    files = {path: parse(namespace["__file__"]) for path, namespace in probe.files.loaded_modules().items()}
    sources: defaultdict[object, list[Any]] = defaultdict(list)
    for name, value in (binding for tree in files.values() for binding in _bindings(tree)):
        sources[name].append(value)
    pending = [
        argument
        for at in crash.stack
        for call in (nodes_in(files[at["path"]], "Call") if at["path"] in files else ())
        if call.lineno <= at["line"] <= call.end_lineno
        for argument in (*call.args, *call.keywords)
    ]
    while pending:
        nodes = nodes_in(pending.pop(), "BinOp", "AugAssign", "Name", "Attribute", "Constant")
        if any(map(_reduces, nodes)):
            return True
        pending += [value for node in nodes for value in sources.pop(_name_of(node), ())]
    return False


def _bindings(tree: Any) -> Iterator[tuple[object, Any]]:
    """By bare names, whatever their scope."""
    for node in nodes_in(tree, "Assign", "AnnAssign", "AugAssign", "NamedExpr"):
        for target in getattr(node, "targets", None) or [node.target]:
            yield from ((name, node) for name in map(_name_of, getattr(target, "elts", [target])) if name)
    for function in nodes_in(tree, "FunctionDef"):
        yield from ((function.name, exit) for exit in nodes_in(function, "Return"))


def _name_of(node: Any) -> object:
    """That of a variable, an attribute, or a key."""
    node = getattr(node, "slice", node)
    return getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "value", None)


def _reduces(node: Any) -> bool:
    is_a_format = kind_of(getattr(node, "left", None)) == "Constant"
    return _name_of(node) == "divmod" or (kind_of(getattr(node, "op", None)) in ("Mod", "Sub") and not is_a_format)
