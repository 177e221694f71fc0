"""A command line as jsonargparse reads it, and so LightningCLI: `fit --config base.yaml --trainer.devices 4`."""

from collections.abc import Callable, Collection, Sequence

from auditor.model.finding import Location
from auditor.model.launch import Argument
from auditor.sources import configs
from auditor.sources.configs import Mapping, Node, Scalar
from auditor.sources.configs.composing import trees
from auditor.sources.configs.composing.overrides import parse_value
from auditor.sources.configs.tree import MAX_DEPTH

COMMAND = "subcommand"
CLASS, ARGUMENTS = "class_path", "init_args"
# Values are set one by one, at a cost that grows with their square. A larger block is data, and is merged whole.
_LARGEST_BLOCK = 2_000

Reader = Callable[[Scalar], Node | None]


def parse_flags(words: Sequence[Argument], commands: Collection[str], read: Reader, tree: Node | None = None) -> Node:
    """The settings of the chosen command, with its name under `COMMAND`. `read` loads the file that a word names."""
    command = next((word for word in words if word.text in commands), None)
    tree = tree or Mapping((), Location(""))
    for word, following in zip(words, (*words[1:], None), strict=False):
        flag, equals, text = word.text.partition("=")
        if not flag.startswith("-") or (not equals and (following is None or following.text.startswith("--"))):
            continue
        given = word if equals or following is None else following
        value = parse_value(text if equals else given.text, given.location)
        if flag in ("--config", "-c"):
            content = read(value) if isinstance(value, Scalar) else value
            tree = add_file(tree, content, command.text if command else None, commands, read)
        elif flag.startswith("--") and (keys := trees.keys_of(flag[2:])):
            tree = _set(tree, keys, _included(value, read))
    return trees.update(tree, (COMMAND,), Scalar(command.text, command.location)) if command else tree


def add_file(tree: Node, content: Node | None, command: str | None, commands: Collection[str], read: Reader) -> Node:
    """A file may hold a section for each command."""
    if isinstance(content, Mapping) and len(content.entries) > _LARGEST_BLOCK:
        return trees.merge(tree, content)
    settings = trees.children(content) if isinstance(content, Mapping) else {}
    command = command or next((name for name in commands if name in settings), None)
    for key, value in (settings | trees.children(settings.get(command))).items():
        if key not in commands:
            tree = _set(tree, trees.keys_of(str(key)) or (key,), _included(value, read))
    return tree


def _included(value: Node, read: Reader) -> Node:
    is_file = isinstance(value, Scalar) and str(value.value).endswith((".yaml", ".yml"))
    return (read(value) if is_file and isinstance(value, Scalar) else None) or value


def _set(tree: Node, keys: trees.Keys, value: Node) -> Node:
    if len(keys) > MAX_DEPTH or trees.size(value, _LARGEST_BLOCK) > _LARGEST_BLOCK:
        return trees.update(tree, keys, value)
    if str(keys[-1]).endswith("+"):
        keys = (*keys[:-1], str(keys[-1])[:-1])
        old = trees.select(tree, keys)
        more = value.items if isinstance(value, configs.Sequence) else (value,)
        return trees.update(tree, keys, configs.Sequence((*_items(old), *more), value.at))
    for depth in range(1, len(keys) + 1):
        old = trees.select(tree, keys[:depth])
        goes_inside = depth < len(keys) or (isinstance(value, Mapping) and not value.get(CLASS))
        if isinstance(old, configs.Sequence) and old.items and depth < len(keys):
            # After `--trainer.callbacks+=X`, a flag sets an argument of that last item.
            last = trees.select(_set(trees.nested(("",), old.items[-1]), ("", *keys[depth:]), value), ("",))
            return trees.update(tree, keys[:depth], configs.Sequence((*old.items[:-1], last or value), old.at))
        if isinstance(old, Scalar) and isinstance(old.value, str) and goes_inside:
            tree = trees.update(tree, keys[:depth], old := trees.nested((CLASS,), old))
        if trees.select(old, [CLASS]) and depth < len(keys) and keys[depth] not in (CLASS, ARGUMENTS, "dict_kwargs"):
            return _set(tree, (*keys[:depth], ARGUMENTS, *keys[depth:]), value)
    if isinstance(value, Mapping) and value.entries and not value.get(CLASS):
        for key, inner in trees.children(value).items():
            tree = _set(tree, (*keys, key), inner)
        return tree
    if isinstance(value, Scalar) and isinstance(value.value, str) and trees.select(tree, (*keys, CLASS)):
        keys = (*keys, CLASS)
    return trees.update(tree, keys, value)


def _items(node: Node | None) -> tuple[Node, ...]:
    if isinstance(node, configs.Sequence):
        return node.items
    return () if node is None or (isinstance(node, Scalar) and node.value is None) else (node,)
