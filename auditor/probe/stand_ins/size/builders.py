"""Brings to the shrinker the calls of functions that make the blocks first and then a model of them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from importlib.machinery import SourceFileLoader
from types import FunctionType
from typing import Any

from ...state import Probe
from ...tracing.patching import wrap
from ...tracing.syntax import kind_of, nodes_in, parse, project_frames
from .shrinker import Shrinker

# They build models in constructors, and parsing their files would be slow.
_WITHOUT_BUILDERS = ("torch", "transformers", "diffusers", "deepspeed", "timm", "torchvision")


def install(probe: Probe, shrinker: Shrinker) -> None:
    def intercepted(builder: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(builder)
        def build(*args: Any, **kwargs: Any) -> Any:
            return shrinker.build(builder, builder, args, kwargs) if shrinker.is_looking else builder(*args, **kwargs)

        return build

    def intercept(namespace: dict[str, Any]) -> None:
        with probe.journal.attempt("find the functions that build models"):
            namespace.update({name: intercepted(namespace[name]) for name in _builders_in(namespace)})

    def execute(run: Callable[..., None], loader: Any, module: Any) -> None:
        run(loader, module)
        if hasattr(sys.modules.get("torch.nn"), "Module") and loader.name.partition(".")[0] not in _WITHOUT_BUILDERS:
            intercept(vars(module))

    def join(run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # A script's import never ends, but its functions are defined by the time it joins the other ranks.
        for frame in project_frames(probe.files):
            intercept(frame.f_globals)
        return run(*args, **kwargs)

    wrap(SourceFileLoader, "exec_module", execute)
    probe.imports.after("torch.distributed.distributed_c10d", lambda c10d: wrap(c10d, "_update_default_pg", join))


def _builders_in(namespace: dict[str, Any]) -> list[str]:
    return [
        name
        for name, function in list(namespace.items())
        if type(function) is FunctionType and function.__globals__ is namespace and _is_builder(function)
    ]


def _is_builder(function: FunctionType) -> bool:
    """It calls at least two modules' classes, and returns what such a call gave."""
    code, namespace = function.__code__, function.__globals__
    nn = sys.modules["torch.nn"]
    is_likely = any(
        _is_class(namespace.get(name)) or namespace.get(name) is nn or name == "nn" for name in code.co_names
    )
    if not is_likely or not code.co_argcount + code.co_kwonlyargcount:
        return False
    definitions = nodes_in(parse(code.co_filename), "FunctionDef")
    tree = next((each for each in definitions if each.lineno >= code.co_firstlineno), None)
    made = [call for call in nodes_in(tree, "Call") if _is_class(_resolved(call.func, namespace))] if tree else []
    if len(made) < 2:
        return False
    names = {getattr(each.targets[0], "id", "") for each in nodes_in(tree, "Assign") if each.value in made}
    return any(each.value in made or getattr(each.value, "id", None) in names for each in nodes_in(tree, "Return"))


def _resolved(node: Any, namespace: dict[str, Any]) -> Any:
    if kind_of(node) == "Attribute":
        return inspect.getattr_static(_resolved(node.value, namespace), node.attr, None)
    return namespace.get(getattr(node, "id", ""))


def _is_class(value: Any) -> bool:
    return issubclass(type(value), type) and issubclass(value, sys.modules["torch.nn"].Module)
