"""What a file is, when it is not the JSON or YAML that its name says."""

import json
import re
from dataclasses import dataclass
from typing import Literal

from auditor.sources.configs.json_reader import parse_json
from auditor.sources.configs.tree import Malformed, Scalar, mappings

# `${SIZE}`, `{{ size }}`, `<size>`, or a bare name in capitals.
_JSON_PLACEHOLDER = re.compile(r"\{\{|\{%|:\s*(\$[\w({]|<\w|[%@]\w|\{\w+\}|_*[A-Z][A-Z_0-9]{2,}\s*,?$)", re.MULTILINE)
_YAML_PLACEHOLDER = re.compile(r"\{[{%]|:\s+[%@]\w")
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|#[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")


@dataclass(frozen=True)
class Deviation:
    """`comments` covers trailing commas too. Hjson reads a `slip` as it was meant, and a `misread` value as text."""

    kind: Literal["comments", "slip", "misread", "broken"]
    # What a strict parser says.
    error: Malformed
    misread: Scalar | None = None
    # It has values that only the strict readers fill in.
    has_auto: bool = False


def has_placeholders(text: str, syntax: str) -> bool:
    return bool((_YAML_PLACEHOLDER if syntax == "yaml" else _JSON_PLACEHOLDER).search(text))


def deviation_from_json(text: str, name: str) -> Deviation | None:
    error, lenient = parse_json(text, name), parse_json(text, name, lenient=True)
    if not isinstance(error, Malformed):
        return None
    if isinstance(lenient, Malformed):
        return Deviation("broken", error)
    values = [entry.value for one in mappings(lenient) for entry in one.entries if isinstance(entry.value, Scalar)]
    has_auto = any(value.value == "auto" for value in values)
    lines = text.split("\n")
    for value in values:
        # Without quotes, text runs to the end of its line, comma and all.
        is_bare = lines[value.at.line - 1][value.at.column - 1 : value.at.column] not in ('"', "'")
        if is_bare and isinstance(value.value, str) and (value.value.endswith(",") or value.value in ("False", "None")):
            return Deviation("misread", error, value, has_auto)
    return Deviation("comments" if _is_json_without_comments(text) else "slip", error, None, has_auto)


def _is_json_without_comments(text: str) -> bool:
    for extra in (_COMMENT, _TRAILING_COMMA):
        text = extra.sub(lambda found: found[1] or "", text)
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
