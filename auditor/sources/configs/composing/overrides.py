"""Words of a command line that set config values: `trainer=ddp`, `+trainer.devices=[0,1]`, `~logger`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product

from auditor.model.finding import Location
from auditor.model.launch import Argument
from auditor.sources.configs import Malformed, Node, Scalar, parse_config, yaml_scalar
from auditor.sources.configs.composing import trees
from auditor.sources.launch.words import UNKNOWN

MOST_SWEPT = 4
_OVERRIDE = re.compile(r"(~|\+{0,2})([A-Za-z_][\w./\-]*)(?:@([\w.]*))?(?:=(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Override:
    # `+` adds, `++` adds or replaces, `~` deletes.
    prefix: str
    key: str
    package: str | None
    value: Node
    written: str


def parse_overrides(words: Iterable[Argument]) -> list[Override]:
    """Words that are no overrides are left out."""
    return [
        Override(found[1], found[2], found[3], parse_value(found[4] or "", word.location), word.text)
        for word in words
        if (found := _OVERRIDE.fullmatch(word.text)) and (found[4] is not None or found[1] == "~")
    ]


def sweep(words: Iterable[Argument]) -> Iterator[list[Argument]]:
    """The first few runs of `--multirun model=a,b`."""

    def alternatives(word: Argument) -> list[Argument]:
        key, _, value = word.text.partition("=")
        if "," not in value or re.search(r"""[\[{("']""", value):
            return [word]
        return [Argument(f"{key}={one}", word.location) for one in value.split(",")]

    return map(list, islice(product(*map(alternatives, words)), MOST_SWEPT))


def parse_value(text: str, at: Location) -> Node:
    if UNKNOWN in text or re.match(r"\w+\(", text):
        return trees.unknown(at)
    if text.startswith(("[", "{", "'", '"')) and "${" not in text:
        # Unlike YAML, the grammar needs no space after a key's colon.
        spaced = text if text[0] in "'\"" else re.sub(r"([{,]\s*\w+:)", r"\1 ", text)
        parsed = parse_config(spaced, at.path, "yaml")
        return trees.unknown(at) if isinstance(parsed, Malformed) else trees.moved(parsed, at)
    is_word = text.isalpha() and text.lower() not in ("true", "false", "null")
    return Scalar(text if is_word or not text else yaml_scalar(text.lower() if text.isalpha() else text), at)


def apply(tree: Node, overrides: Iterable[Override]) -> Node:
    for override in overrides:
        tree = trees.update(tree, trees.keys_of(override.key), None if override.prefix == "~" else override.value)
    return tree
