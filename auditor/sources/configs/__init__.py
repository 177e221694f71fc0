"""Config files in JSON and YAML, as trees with positions."""

from auditor.sources.configs.json_reader import parse_json
from auditor.sources.configs.loading import Syntax, parse_config, read_config, syntax_of
from auditor.sources.configs.tree import (
    Entry,
    Malformed,
    Mapping,
    Node,
    Plain,
    Scalar,
    Sequence,
    as_meant,
    mappings,
    plain,
)
from auditor.sources.configs.yaml_reader import parse_yaml, yaml_scalar

__all__ = [
    "Entry",
    "Malformed",
    "Mapping",
    "Node",
    "Plain",
    "Scalar",
    "Sequence",
    "Syntax",
    "as_meant",
    "mappings",
    "parse_config",
    "parse_json",
    "parse_yaml",
    "plain",
    "read_config",
    "syntax_of",
    "yaml_scalar",
]
