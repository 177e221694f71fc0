"""Config files in JSON and YAML, as trees with positions."""

from functools import lru_cache
from pathlib import Path
from typing import Literal

from auditor.model.finding import Location
from auditor.sources.configs.json_reader import parse_json
from auditor.sources.configs.tree import Entry, Malformed, Mapping, Node, Plain, Scalar, Sequence, mappings, plain
from auditor.sources.configs.yaml_reader import parse_yaml, yaml_scalar
from auditor.sources.files import Unreadable, read_bytes, unify_line_ends

__all__ = [
    "Entry",
    "Malformed",
    "Mapping",
    "Node",
    "Plain",
    "Scalar",
    "Sequence",
    "Syntax",
    "mappings",
    "parse_config",
    "parse_json",
    "parse_yaml",
    "plain",
    "read_config",
    "syntax_of",
    "yaml_scalar",
]

Syntax = Literal["json", "hjson", "yaml"]


def syntax_of(path: Path) -> Syntax:
    return "yaml" if path.suffix.lower() in (".yaml", ".yml") else "json"


def read_config(path: Path, name: str, syntax: Syntax | None = None) -> Node | Malformed | Unreadable:
    """The one document of a file. `name` is the path that locations carry; the suffix gives the default syntax."""
    data = read_bytes(path)
    if isinstance(data, Unreadable):
        return data
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        return Malformed("it is not UTF-8", Location(name, line, 1, line, 2))
    return parse_config(unify_line_ends(text), name, syntax or syntax_of(path))


@lru_cache(maxsize=512)
def parse_config(text: str, name: str, syntax: Syntax) -> Node | Malformed:
    if syntax != "yaml":
        return parse_json(text, name, lenient=syntax == "hjson")
    documents = parse_yaml(text, name)
    if isinstance(documents, Malformed):
        return documents
    if len(documents) > 1:
        second = documents[1].at
        at = Location(name, second.line, second.column, second.line, second.column + 1)
        return Malformed("expected a single document, but found another", at)
    return documents[0] if documents else Scalar(None, Location(name))
