"""Opens a config as its reader would, and says so when only the way that it was saved is at fault."""

import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from auditor.model.finding import Location
from auditor.sources.configs.json_reader import parse_json
from auditor.sources.configs.tree import Malformed, Mapping, Node, Scalar, as_meant
from auditor.sources.configs.yaml_reader import parse_yaml
from auditor.sources.files.decoding import decode, encoding_of
from auditor.sources.files.reading import Unreadable, read_bytes, unify_line_ends

Syntax = Literal["json", "hjson", "yaml"]

BYTE_ORDER_MARK = "it starts with a byte order mark; save it as UTF-8 without one"
SEVERAL_DOCUMENTS = "expected a single document, but found another"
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
    `takes_tabs` is for libyaml, which allows a tab between two words where PyYAML's own parser does not.
    """
    data = read_bytes(path)
    if isinstance(data, Unreadable):
        return data
    syntax = syntax or syntax_of(path)
    text = _decoded(data, encoding, name)
    found = text if isinstance(text, Malformed) else parse_config(text, name, syntax)
    if isinstance(found, Malformed) and isinstance(text, str) and takes_tabs:
        found = parse_config(_without_inner_tabs(text), name, syntax)
    if not isinstance(found, Malformed) or found.refused:
        return found
    as_opened = _meant(text, name, syntax) if isinstance(text, str) else None
    return replace(found, meant=as_opened or _meant(decode(data), name, syntax))


@lru_cache(maxsize=512)
def parse_config(text: str, name: str, syntax: Syntax) -> Node | Malformed:
    if syntax == "json" and text.startswith("\ufeff"):
        return Malformed(BYTE_ORDER_MARK, Location(name, 1, 1, 1, 2))
    if syntax != "yaml":
        return parse_json(text, name, lenient=syntax == "hjson")
    documents = parse_yaml(text, name)
    if isinstance(documents, Malformed):
        return documents
    if len(documents) > 1:
        second = documents[1].at
        at = Location(name, second.line, second.column, second.line, second.column + 1)
        first = next((document for document in documents if isinstance(document, Mapping)), None)
        return Malformed(SEVERAL_DOCUMENTS, at, meant=first)
    return documents[0] if documents else Scalar(None, Location(name))


def _decoded(data: bytes, encoding: str | None, name: str) -> str | Malformed:
    if encoding == LENIENT:
        return decode(data)
    saved_as, line = encoding_of(data), 1
    is_wide = not saved_as.startswith("utf-8")
    try:
        text = data.decode(encoding or saved_as)
        # Without a mark, UTF-16 decodes as UTF-8 in which every other character is NUL.
        if not is_wide or "\0" not in text:
            return unify_line_ends(text)
    except UnicodeDecodeError as error:
        line += 0 if is_wide else data.count(b"\n", 0, error.start)
    except (LookupError, ValueError):
        return decode(data)  # the reader's codec is unknown here, which is not the file's fault
    wanted = (encoding or "utf-8").upper().removesuffix("-SIG")
    reason = f"it is saved as {saved_as[:6].upper()}, not {wanted}" if is_wide and encoding else f"it is not {wanted}"
    return Malformed(reason, Location(name, line, 1, line, 2))


def _meant(text: str, name: str, syntax: Syntax) -> Node | None:
    text = text.removeprefix("\ufeff")
    # One blank for each tab, so that columns hold.
    return as_meant(parse_config(text.replace("\t", " ") if syntax == "yaml" else text, name, syntax))


def _without_inner_tabs(text: str) -> str:
    return _LINE_AFTER_ITS_INDENT.sub(lambda line: line[0].replace("\t", " "), text)
