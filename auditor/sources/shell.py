"""Splits one shell command into words, wherever it is written: in a script, a string, a comment or prose."""

import re
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Language, Node

# Stands in a word for text that is not known: a variable, a substitution, a placeholder.
UNKNOWN = "\ufffc"

_LONGEST_COMMAND = 8000
# Docstrings double the backslash, comments repeat their `#`, and prose leaves blanks after it.
_CONTINUATION = re.compile(r"\\{1,2}[ \t]*\n(?:[ \t]*(?:#|>>>|\.\.\.(?= )))?")
_PLACEHOLDER = re.compile(r"<[\w-][\w /.-]*>|(?<!\$)\{\{?[\w .]+\}\}?|(?<= )(?:\[[^\[\]]+\]|\(\.\.\.[^()]*\)|\.\.\.)")
# A quote that cannot open a word closes the string or the code span that the command is written in.
_BEFORE_CLOSING_QUOTE = re.compile(
    r"""(?:\$\([^()]*\)|(?<=[\s=/:])(?:"(?:\$\([^()]*\)|[^"])*+"|'[^']*'|`[^`]+`)|[^"'`])*+"""
)
_LITERALS = ("word", "number", "string_content")


class Word(NamedTuple):
    text: str
    # The offset one past its end, in the text that was given.
    end: int


def words_from(text: str, start: int) -> list[Word]:
    """The words from `start` to the end of that command, without their quotes."""
    from tree_sitter import Parser

    # Each replacement keeps the length, and so the offsets.
    line = _CONTINUATION.sub(lambda found: " " * len(found[0]), text[start : start + _LONGEST_COMMAND])
    line = _PLACEHOLDER.sub(lambda found: "${" + "_" * (len(found[0]) - 3) + "}", line.partition("\n")[0])
    if quoted := _BEFORE_CLOSING_QUOTE.match(line):
        line = quoted[0]
    # `:` stands for the name of the command, so that every word is an argument.
    source = f": {line}\n".encode()
    node = Parser(_bash()).parse(source).root_node
    while node.type != "command" and node.children:
        node = node.children[0]
    return [
        Word(_text(word, source), start + len(source[2 : word.end_byte].rstrip(b"\n").decode(errors="ignore")))
        for word in node.children_by_field_name("argument")
    ]


def _text(node: "Node", source: bytes) -> str:
    written = source[node.start_byte : node.end_byte].decode(errors="replace")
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
