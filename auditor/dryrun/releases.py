"""Looks in the source for what would empty a growing holder after the few steps that a dry run sees.

A list that is cleared each epoch grows during the first steps exactly as a leak does. Any statement that could be its
release counts, since a false warning costs more than a miss.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from auditor.model.growth import growing_holders
from auditor.model.recording import Holder, Recording, SourceLine
from auditor.sources.python import ir
from auditor.sources.python.store import ModuleStore, default_cache_dir
from auditor.sources.python.walking import SHRINKING_METHODS, walk

_SHRINKING_FUNCTIONS = {"heappop", "heappushpop", "heapreplace", "setattr", "delattr"}
_CUTTING = {"detach", "detach_", "item"}
# What these do to an attribute, they do once.
_SET_UP = {"__init__", "__post_init__", "setup", "configure_model", "on_fit_start", "on_train_start"}


@dataclass(frozen=True)
class _Placed:
    node: ir.Node
    path: str
    # Empty at module level.
    function: str
    in_loop: bool

    @property
    def at(self) -> SourceLine:
        return SourceLine(self.path, self.node.span[0])


def find_releases(recording: Recording, paths: Iterable[str]) -> dict[tuple[str, str, str], SourceLine]:
    """For each growing holder that has one. `paths` are the project's files that the job imported."""
    growing = {h.latest.key: h.latest for rank in recording.by_rank.values() for h in growing_holders(rank)}
    if not growing:
        return {}
    nodes: list[_Placed] = []
    with ModuleStore(default_cache_dir()) as store:
        for path in sorted(paths):
            if isinstance(module := store.load(recording.root / path), ir.Module):
                nodes += _placed_nodes(module.body, path)
    found = {key: next(_releases(holder, nodes), None) for key, holder in growing.items()}
    return {key: at for key, at in found.items() if at}


def _releases(holder: Holder, nodes: list[_Placed]) -> Iterator[SourceLine]:
    local = holder.scope == "local"
    # A local list is dropped when its function returns, which frees it if that happens again and again.
    short_lived = local and _runs_repeatedly(holder.function, nodes)
    for placed in nodes:
        if local and placed.path != holder.path:
            continue
        if _shrinks(placed.node, holder):
            yield placed.at
        elif _rebinds(placed.node, holder):
            if holder.scope == "attribute":
                repeats = placed.in_loop or placed.function not in ("", *_SET_UP)
            elif local:
                repeats = placed.function == holder.function and (placed.in_loop or short_lived)
            else:
                repeats = placed.in_loop if not placed.function else _declares_global(placed, holder.name, nodes)
            if repeats:
                yield placed.at
    if short_lived:
        # It was passed in, or filled by an unpacking: the function itself is the only line to show.
        definitions = (placed for placed in nodes if isinstance(placed.node, ir.FunctionDef))
        yield from (
            placed.at
            for placed in definitions
            if placed.path == holder.path and _name_of(placed.node) == holder.function
        )


def _shrinks(node: ir.Node, holder: Holder) -> bool:
    match node:
        case ir.Call(callee=ir.Attribute(value=owner, name=method)) if (
            method in SHRINKING_METHODS or method == "detach_"
        ):
            return _refers_to(owner, holder)
        case ir.Call(callee=callee, arguments=arguments) if _name_of(callee) in _SHRINKING_FUNCTIONS:
            return any(_refers_to(argument.value, holder) for argument in arguments)
        case ir.Delete(targets=targets):
            return any(_refers_to(target, holder) for target in targets)
        case ir.Assign(targets=[ir.Subscript(value=owner, index=index)]):
            # A slice is replaced, or a ring buffer wraps round.
            wraps = any(isinstance(part, ir.Binary) and part.operator == "%" for part in walk([index]))
            return _refers_to(owner, holder) and (isinstance(index, ir.Slice) or wraps)
        case ir.If(test=ir.Compare(operators=["<" | "<="]), body=body):
            # `if count < capacity` guards the append.
            return any(
                isinstance(one, ir.Attribute) and one.name == "append" and _refers_to(one.value, holder)
                for one in walk(body)
            )
        case ir.Compare(left=left, operands=operands):
            # `if len(buffer) < capacity` guards the append, or starts a trim.
            return any(_is_length_of(side, holder) for side in (left, *operands))
    return False


def _rebinds(node: ir.Node, holder: Holder) -> bool:
    """Whether the holder gets a value that is not just its old one, extended."""
    match node:
        case ir.Assign(targets=targets, value=value):
            pass
        case ir.AnnotatedAssign(target=target, value=value) if value is not None:
            targets = [target]
        case _:
            return False
    pairs = [pair for target in targets for pair in _unpacked(target, value)]
    return any(_replaces(target, value, holder) for target, value in pairs if _refers_to(target, holder))


def _unpacked(target: ir.Node, value: ir.Node) -> Iterable[tuple[ir.Node, ir.Node]]:
    if not isinstance(target, ir.Collection):
        return [(target, value)]
    if isinstance(value, ir.Collection) and len(value.items) == len(target.items):
        return zip(target.items, value.items, strict=True)
    return [(item, value) for item in target.items]


def _replaces(target: ir.Node, value: ir.Node, holder: Holder) -> bool:
    if isinstance(target, ir.Subscript):
        # Assigning to a key adds an entry, unless what it assigns is empty.
        return isinstance(value, ir.Collection) and not value.items
    parts = list(walk([value]))
    if not any(_refers_to(part, holder) for part in parts):
        return True
    cut = any(isinstance(p, ir.Attribute) and p.name in _CUTTING and _refers_to(p.value, holder) for p in parts)
    return cut or any(isinstance(part, ir.Slice) for part in parts)


def _refers_to(node: ir.Node, holder: Holder) -> bool:
    """By name alone: the holder itself, or an entry of it."""
    while isinstance(node, ir.Subscript):
        node = node.value
    kinds = {"attribute": (ir.Attribute, ir.Constant), "global": (ir.Name, ir.Attribute)}
    return isinstance(node, kinds.get(holder.scope, ir.Name)) and _name_of(node) == holder.bare_name


def _is_length_of(node: ir.Node, holder: Holder) -> bool:
    if not isinstance(node, ir.Call) or _name_of(node.callee) != "len":
        return False
    return any(_refers_to(argument.value, holder) for argument in node.arguments)


def _name_of(node: ir.Node) -> object:
    return node.value if isinstance(node, ir.Constant) else getattr(node, "name", None)


def _declares_global(placed: _Placed, variable: str, nodes: list[_Placed]) -> bool:
    return any(
        isinstance(each.node, ir.FunctionDef) and each.node.name == placed.function and variable in each.node.globals
        for each in nodes
    )


def _runs_repeatedly(function: str, nodes: list[_Placed]) -> bool:
    """Whether a loop calls it, directly or through other functions."""
    calls = [(_name_of(placed.node.callee), placed) for placed in nodes if isinstance(placed.node, ir.Call)]
    pending, seen = [function], {function, ""}
    while pending:
        callee = pending.pop()
        callers = [placed for name, placed in calls if name == callee]
        if any(placed.in_loop for placed in callers):
            return True
        pending += {placed.function for placed in callers} - seen
        seen.update(pending)
    return False


def _placed_nodes(nodes: Iterable[ir.Node], path: str) -> Iterator[_Placed]:
    """In the order of the source, so that the first release is the one that is named."""
    pending = [_Placed(node, path, "", False) for node in nodes][::-1]
    while pending:
        placed = pending.pop()
        yield placed
        node, function = placed.node, placed.function
        in_loop = placed.in_loop or isinstance(node, (ir.For, ir.While, ir.Comprehension))
        if isinstance(node, ir.FunctionDef):
            function, in_loop = node.name, False
        fields = [getattr(node, name) for name in node.__struct_fields__]
        children = [child for value in fields for child in (value if isinstance(value, list) else [value])]
        pending += [
            _Placed(child, path, function, in_loop) for child in reversed(children) if isinstance(child, ir.Node)
        ]
