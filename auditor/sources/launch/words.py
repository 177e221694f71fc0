"""Splits one shell command into words, wherever it is written: in a script, a string, a comment or prose."""

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# Stands in a word for text that is not known: a variable, a substitution, a placeholder.
UNKNOWN = "\ufffc"

_LONGEST_COMMAND = 8000
# The grammar goes over some texts once for each word. One that it cannot finish in these passes counts as malformed.
_MOST_PASSES = 64
_CHUNK = 1024
_SYNTAX_ERROR = b")"
# Docstrings double the backslash, comments repeat their `#`, and prose leaves blanks after it.
_CONTINUATION = re.compile(r"\\{1,2}[ \t]*\n(?:[ \t]*(?:#|>>>|\.\.\.(?= )))?")
_PLACEHOLDER = re.compile(
    r"<[\w-][\w /.-]*>|(?<!\$)\{\{?[\w .]+\}\}?|(?<= )(?:\[[^\[\]\n]+\]|\(\.\.\.[^()\n]*\)|\.\.\.)"
)
# A quote that cannot open a word closes the string or the code span that the command is written in.
_BEFORE_CLOSING_QUOTE = re.compile(
    r"""(?:\$\([^()]*\)|(?<=[\s=/:])(?:"(?:\$\([^()]*\)|[^"])*+"|'[^']*'|`[^`]+`)|[^"'`])*+"""
)
_WIDE = re.compile(r"[^\x01-\x7f]")
_LITERALS = ("word", "number", "string_content")


class Word(NamedTuple):
    text: str
    # The offset one past its end, in the text that was given.
    end: int


def words_from(text: str, start: int) -> list[Word]:
    """The words from `start` to the end of that command, without their quotes."""
    line = as_shell(text[start : start + _LONGEST_COMMAND]).partition("\n")[0]
    if quoted := _BEFORE_CLOSING_QUOTE.match(line):
        line = quoted[0]
    # `:` stands for the name of the command, so that every word is an argument.
    source = f": {line}\n"
    node = parse(source)
    while node.type != "command" and node.children:
        node = node.children[0]
    return [
        Word(_text(word, source), start + len(source[2 : word.end_byte].rstrip("\n")))
        for word in node.children_by_field_name("argument")
    ]


def as_shell(prose: str) -> str:
    """With continued lines joined, and placeholders made variables. The length is kept, and so the offsets."""
    joined = _CONTINUATION.sub(lambda found: " " * len(found[0]), prose)
    return _PLACEHOLDER.sub(lambda found: "${" + "_" * (len(found[0]) - 3) + "}", joined)


def parse(source: str) -> "Node":
    """The syntax tree. Each character is made one byte, so that its offsets are those of `source`."""
    from tree_sitter import Parser

    narrow = _WIDE.sub(lambda found: "_" if found[0].isalpha() else "%", source).encode()
    reads_left = _MOST_PASSES * (len(narrow) // _CHUNK + 10)

    def read(offset: int, _: object) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return narrow[offset : offset + _CHUNK] if reads_left >= 0 else b""

    tree = Parser(_bash()).parse(read)
    return (tree if reads_left >= 0 else Parser(_bash()).parse(_SYNTAX_ERROR)).root_node


def _text(node: "Node", source: str) -> str:
    written = source[node.start_byte : node.end_byte]
    if node.type in _LITERALS:
        return written
    if node.type == "raw_string":
        return written[1:-1]
    if node.type in ("string", "concatenation"):
        return "".join(_text(child, source) for child in node.children if child.type != '"')
    return UNKNOWN


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())
