"""Where the keys of a dict are written. The interpreter does not keep that, so it is looked up in the source."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, field

from auditor.analysis.domain.settings import REMOVAL, Keys, Opaque, entry_place
from auditor.analysis.interpreter.python.machine import Machine
from auditor.analysis.timeline.events.config import ConfigFileRead
from auditor.frameworks.conventions import OWN_CONFIG_HOLDERS
from auditor.model.finding import Location
from auditor.sources import configs
from auditor.sources.configs import Plain
from auditor.sources.python import ir
from auditor.sources.python.walking import last_name, walk

# Through these a script reaches a config that a framework already holds.
_HELD_CONFIGS = ("config", "deepspeed_config", "ds_config")


class Mention(Struct, frozen=True):
    """One place that gives a key a value."""

    key_at: Location
    value_at: Location
    literal: Plain | Opaque
    # The dict that it is written in, and the key of that dict.
    owner: Location | None
    parent: str | None

    @property
    def at(self) -> Location:
        return entry_place(self.key_at, self.value_at)


class Index(Struct):
    mentions: defaultdict[str, list[Mention]] = field(default_factory=lambda: defaultdict(list))
    # What is assigned or deleted by subscript, in any object and in a framework's own.
    rewritten: set[Keys] = set()
    rewritten_in_framework: set[Keys] = set()
    files: set[str] = set()
    events_seen: int = 0

    def find(
        self, keys: Keys, value: Plain | Opaque, value_at: Location | None, owner: Location | None
    ) -> Mention | None:
        """The likeliest place at which the key got this value."""
        parent = keys[-2] if len(keys) > 1 else None

        def likelihood(mention: Mention) -> tuple[bool, ...]:
            is_literal = not isinstance(mention.literal, Opaque)
            return (
                mention.value_at == value_at,
                not is_literal or mention.literal == value,
                mention.owner is not None and mention.owner == owner,
                mention.parent == parent,
                is_literal,
                owner is not None and mention.key_at.path == owner.path,
            )

        return max(self.mentions.get(keys[-1], ()), key=likelihood, default=None)


def index_of(m: Machine) -> Index:
    """Of the files that the job has run or read so far."""
    index = m.state(Index)
    for module in (m.main, *m.modules.values()):
        if module.shown and module.started and module.shown not in index.files and module.path.suffix:
            index.files.add(module.shown)
            if isinstance(code := m.store.load(module.path), ir.Module):
                _add_code(index, module.shown, code)
    for event in m.events[index.events_seen :]:
        if isinstance(event, ConfigFileRead) and event.path not in index.files:
            index.files.add(event.path)
            if isinstance(tree := configs.as_meant(event.content), configs.Mapping):
                _add_mapping(index, tree, None)
    index.events_seen = len(m.events)
    return index


def _add_mapping(index: Index, mapping: configs.Mapping, parent: str | None) -> None:
    for name, entry in mapping.effective().items():
        literal = entry.value.value if isinstance(entry.value, configs.Scalar) else Opaque.BLOCK
        index.mentions[str(name)].append(Mention(entry.key.at, entry.value.at, literal, mapping.at, parent))
        if isinstance(entry.value, configs.Mapping):
            _add_mapping(index, entry.value, str(name))


def _add_code(index: Index, path: str, code: ir.Module) -> None:
    parents: dict[int, str] = {}

    def add(name: str, key: ir.Span, value: ir.Expr, owner: ir.Node | None, parent: str | None) -> None:
        parents[id(value)] = name
        literal = value.value if isinstance(value, ir.Constant) else Opaque.UNKNOWN
        owner_at = Location(path, *owner.span) if owner else None
        index.mentions[name].append(
            Mention(Location(path, *key), Location(path, *value.span), literal, owner_at, parent)
        )

    for node in walk(code.body):
        for name, key, value in _literal_entries(node):
            add(name, key, value, node, parents.get(id(node)))
        for whole, key_node in _changed_items(node):
            if (text := _text(key_node)) is None:
                continue
            above = _text(whole.index) if isinstance(whole, ir.Subscript) else None
            keys = (above, text) if above else (text,)
            removes = isinstance(node, ir.Delete) or (isinstance(node, ir.Call) and last_name(node.callee) == "pop")
            changes = {keys, (text, REMOVAL)} if removes else {keys}
            index.rewritten |= changes
            if _is_held_by_a_framework(whole):
                index.rewritten_in_framework |= changes
            if isinstance(node, ir.Assign):
                add(text, key_node.span, node.value, None, above)


def _text(node: ir.Node | None) -> str | None:
    return node.value if isinstance(node, ir.Constant) and isinstance(node.value, str) else None


def _literal_entries(node: ir.Node) -> Iterator[tuple[str, ir.Span, ir.Expr]]:
    if isinstance(node, ir.Dictionary):
        for key, value in zip(node.keys, node.values, strict=True):
            if key and (name := _text(key)) is not None:
                yield name, key.span, value
    elif isinstance(node, ir.Call) and last_name(node.callee) in ("dict", "update", "OrderedDict"):
        for argument in node.arguments:
            if name := argument.keyword:
                line, column = argument.span[:2]
                yield name, (line, column, line, column + len(name)), argument.value


def _changed_items(node: ir.Node) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    """Each object whose item the node sets or removes, with the key."""
    if isinstance(node, ir.Assign | ir.Delete | ir.AugmentedAssign):
        targets = [node.target] if isinstance(node, ir.AugmentedAssign) else node.targets
        yield from ((target.value, target.index) for target in targets if isinstance(target, ir.Subscript))
    elif isinstance(node, ir.Call) and isinstance(node.callee, ir.Attribute) and node.arguments:
        whole, first = node.callee.value, node.arguments[0].value
        if node.callee.name in ("pop", "setdefault"):
            yield whole, first
        elif node.callee.name == "update":
            keywords = [ir.Constant(one.span, one.keyword) for one in node.arguments if one.keyword]
            keys = first.keys if isinstance(first, ir.Dictionary) else []
            yield from ((whole, key) for key in (*keys, *keywords) if key)


def _is_held_by_a_framework(whole: ir.Expr) -> bool:
    while isinstance(whole, ir.Subscript):
        whole = whole.value
    if not isinstance(whole, ir.Attribute) or whole.name not in _HELD_CONFIGS:
        return False
    return last_name(whole.value) not in OWN_CONFIG_HOLDERS
