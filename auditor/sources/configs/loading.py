"""Opens a config as its reader would, and says so when only the way that it was saved is at fault."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from auditor.model.finding import Location
from auditor.sources.configs.json_reader import parse_json
from auditor.sources.configs.tree import Malformed, Mapping, Node, Scalar, as_meant
from auditor.sources.configs.yaml_reader import parse_yaml
from auditor.sources.files.decoding import decode
from auditor.sources.files.reading import Unreadable, read_bytes

Syntax = Literal["json", "hjson", "yaml"]

# Stands for an encoding that is not known, or one whose errors the reader ignores.
LENIENT = "lenient"
_LINE_AFTER_ITS_INDENT = re.compile(r"\S[^\n]*")


def syntax_of(path: Path) -> Syntax:
    return "yaml" if path.suffix.lower() in (".yaml", ".yml") else "json"


def read_config(
    path: Path, name: str, syntax: Syntax | None = None, *, encoding: str | None = "utf-8", takes_tabs: bool = False
) -> Node | Malformed | Unreadable:
    """The one document of a file. `name` is the path that locations carry; the suffix gives the default syntax.

    `encoding` is what the reader opens the file in, or None if the parser is given bytes and works it out.
    With `takes_tabs`, a tab may stand between two words.
    """
    data = read_bytes(path)
    if isinstance(data, Unreadable):
        return data
    syntax = syntax or syntax_of(path)
    try:
        text = decode(data) if encoding == LENIENT else decode(data, encoding, "strict")
    except UnicodeError as error:
        return replace(_misencoded(data, encoding, error, name), meant=_meant(decode(data), name, syntax))
    except (LookupError, ValueError):
        return Unreadable(f"the job opens it in an unknown encoding, {encoding!r}")
    found = parse_config(text, name, syntax)
    if isinstance(found, Malformed) and takes_tabs:
        found = parse_config(_without_inner_tabs(text), name, syntax)
    if not isinstance(found, Malformed) or found.refused:
        return found
    return replace(found, meant=_meant(text, name, syntax) or _meant(decode(data), name, syntax))


@lru_cache(maxsize=512)
def parse_config(text: str, name: str, syntax: Syntax) -> Node | Malformed:
    if syntax == "json" and text.startswith("\ufeff"):
        reason = "it starts with a byte order mark; save it as UTF-8 without one"
        return Malformed(reason, Location(name, 1, 1, 1, 2), kind="byte-order-mark")
    if syntax != "yaml":
        return parse_json(text, name, lenient=syntax == "hjson")
    documents = parse_yaml(text, name)
    if isinstance(documents, Malformed):
        return documents
    if len(documents) > 1:
        second = documents[1].at
        at = Location(name, second.line, second.column, second.line, second.column + 1)
        first = next((document for document in documents if isinstance(document, Mapping)), None)
        return Malformed("expected a single document, but found another", at, meant=first, kind="several-documents")
    return documents[0] if documents else Scalar(None, Location(name))


def _misencoded(data: bytes, encoding: str | None, error: UnicodeError, name: str) -> Malformed:
    wanted, saved_as = (encoding or "utf-8").upper().removesuffix("-SIG"), json.detect_encoding(data)[:6].upper()
    if encoding and not saved_as.startswith("UTF-8"):
        return Malformed(f"it is saved as {saved_as}, not {wanted}", Location(name, 1, 1, 1, 2))
    line = 1 + (error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0)
    return Malformed(f"it is not {wanted}", Location(name, line, 1, line, 2))


def _meant(text: str, name: str, syntax: Syntax) -> Node | None:
    text = text.removeprefix("\ufeff")
    # One blank for each tab, so that columns hold.
    return as_meant(parse_config(text.replace("\t", " ") if syntax == "yaml" else text, name, syntax))


def _without_inner_tabs(text: str) -> str:
    return _LINE_AFTER_ITS_INDENT.sub(lambda line: line[0].replace("\t", " "), text)
