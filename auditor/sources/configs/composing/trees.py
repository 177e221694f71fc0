"""OmegaConf's operations on config trees. Each returns a new tree whose values keep their places."""

import re
from collections.abc import Iterable, Iterator

from auditor.model.finding import Location
from auditor.sources.configs import Entry, Mapping, Node, Plain, Scalar, Sequence
from auditor.sources.configs.tree import MAX_DEPTH

Keys = tuple[Plain, ...]

MANDATORY = "???"
_REFERENCE = re.compile(r"\$\{\s*([\w.\-\[\]/]+)\s*\}")
_DEEPEST_REFERENCES = 16
# References to whole sections can make a small file stand for a huge tree.
_MOST_RESOLVED = 50_000
_LONGEST_TEXT = 1_000


def unknown(at: Location) -> Scalar:
    return Scalar(None, at, "!unknown")


def is_known(node: Scalar) -> bool:
    return node.tag is None and node.value != MANDATORY and "${" not in str(node.value)


def keys_of(dotted: str) -> Keys:
    """Cut off below the depth that a file may have."""
    return tuple(re.findall(r"[^.\[\]]+", dotted)[:MAX_DEPTH])


def children(node: Node | None) -> dict[Plain, Node]:
    if isinstance(node, Mapping):
        return {entry.key.value: entry.value for entry in node.entries}
    return {str(index): item for index, item in enumerate(node.items)} if isinstance(node, Sequence) else {}


def leaves(node: Node, keys: Keys = ()) -> Iterator[tuple[Keys, Scalar]]:
    if isinstance(node, Scalar):
        yield keys, node
    for key, child in children(node).items():
        yield from leaves(child, (*keys, key))


def size(node: Node, most: int) -> int:
    """How many nodes it has. Aliases can make that vast, so counting stops once it is past `most`."""
    count, pending = 1, [node]
    while pending and count <= most:
        inner = children(pending.pop()).values()
        count += len(inner)
        pending += (child for child in inner if not isinstance(child, Scalar))
    return count


def select(node: Node | None, keys: Iterable[Plain]) -> Node | None:
    for key in keys:
        node = children(node).get(key)
    return node


def nested(keys: Keys, node: Node) -> Node:
    for key in reversed(keys):
        node = Mapping((Entry(Scalar(key, node.at), node),), node.at)
    return node


def merge(base: Node | None, over: Node) -> Node:
    """Mappings merge key by key, and anything else replaces."""
    if base is not None and isinstance(over, Scalar) and over.value == MANDATORY:
        return base
    if not (isinstance(base, Mapping) and isinstance(over, Mapping)):
        return over
    entries = base.effective()
    for key, entry in over.effective().items():
        entries[key] = Entry(entry.key, merge(entries[key].value if key in entries else None, entry.value))
    return Mapping(tuple(entries.values()), base.at if base.entries else over.at)


def update(node: Node | None, keys: Keys, value: Node | None) -> Node:
    """Merges `value` in at `keys`, which may index lists. None deletes what is there."""
    if not keys:
        assert value is not None
        return merge(node, value)
    first, rest = keys[0], keys[1:]
    old = children(node).get(first)
    if node is not None and old is None and value is None:
        return node
    new = update(old, rest, value) if rest or value is not None else None
    if isinstance(node, Sequence) and old is not None:
        items = (new if key == first else item for key, item in children(node).items())
        return Sequence(tuple(item for item in items if item is not None), node.at)
    entries = node.effective() if isinstance(node, Mapping) else {}
    if new is None:
        entries.pop(first, None)
    else:
        entries[first] = Entry(entries[first].key if first in entries else Scalar(first, new.at), new)
    at = node.at if node else new.at if new else Location("")
    return Mapping(tuple(entries.values()), at)


def moved(node: Node, at: Location) -> Node:
    """A tree that was parsed from one word or string, with the place of that word."""
    if isinstance(node, Mapping):
        return Mapping(tuple(Entry(Scalar(key, at), moved(one, at)) for key, one in children(node).items()), at)
    if isinstance(node, Sequence):
        return Sequence(tuple(moved(item, at) for item in node.items), at)
    return Scalar(node.value, at, node.tag)


def reference_in(node: Node, keys: Keys) -> Keys | None:
    """Where the value at `keys` points, if it is one reference and nothing else."""
    found = _REFERENCE.fullmatch(node.value) if isinstance(node, Scalar) and isinstance(node.value, str) else None
    return _target(found[1], keys) if found else None


def resolve(root: Node) -> Node:
    """Fills in references to other keys. Resolvers such as `${oc.env:HOME}`, and cycles, stay as they are written."""
    budget = _MOST_RESOLVED
    # By identity, since a hash would walk the tree. Holding the node keeps its identity from being reused.
    indexed: dict[int, tuple[Node | None, dict[Plain, Node]]] = {}

    def child(node: Node | None, key: Plain) -> Node | None:
        if id(node) not in indexed:
            indexed[id(node)] = node, children(node)
        return indexed[id(node)][1].get(key)

    def find(keys: Keys, pending: tuple[Keys, ...]) -> Node | None:
        if keys in pending or len(pending) > _DEEPEST_REFERENCES or budget < 0:
            return None
        node: Node | None = root
        for depth, key in enumerate(keys):
            if isinstance(node, Scalar):
                node = visit(node, keys[:depth], (*pending, keys))
            node = child(node, key)
        return node and visit(node, keys, (*pending, keys))

    def visit(node: Node, keys: Keys, pending: tuple[Keys, ...]) -> Node:
        nonlocal budget
        budget -= 1
        if budget < 0:
            return node
        if isinstance(node, Mapping):
            entries = node.effective().items()
            return Mapping(tuple(Entry(e.key, visit(e.value, (*keys, key), pending)) for key, e in entries), node.at)
        if isinstance(node, Sequence):
            return Sequence(tuple(visit(item, (*keys, key), pending) for key, item in children(node).items()), node.at)
        if not isinstance(node.value, str) or len(node.value) > _LONGEST_TEXT or "${" not in node.value:
            return node
        if (target := reference_in(node, keys)) is not None:
            return find(target, pending) or node

        def text_of(reference: re.Match[str]) -> str:
            found = find(_target(reference[1], keys), pending)
            return (
                str(found.value)[: _LONGEST_TEXT + 1] if isinstance(found, Scalar) and is_known(found) else reference[0]
            )

        text = _REFERENCE.sub(text_of, node.value)
        if text == node.value or len(text) > _LONGEST_TEXT:
            return node
        return visit(Scalar(text, node.at), keys, pending)

    return visit(root, (), ())


def _target(reference: str, keys: Keys) -> Keys:
    levels = len(reference) - len(reference.lstrip("."))
    return (*(keys[:-levels] if levels else ()), *keys_of(reference))
