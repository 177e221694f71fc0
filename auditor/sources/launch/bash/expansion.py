"""Turns the words of a command into the strings that the shell would pass."""

import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from auditor.sources.launch.bash import arithmetic
from auditor.sources.launch.bash.budget import WORD_COST, Budget
from auditor.sources.launch.bash.state import Shell
from auditor.sources.launch.bash.text import FORWARDED, START, Sources, Text, joined, made_up, size_of
from auditor.sources.launch.slurm import slurm_variable
from auditor.sources.launch.words import UNKNOWN

if TYPE_CHECKING:
    from tree_sitter import Node

LONGEST_VALUE = 50_000
LONGEST_MATCHED = 1000

_ESCAPE = re.compile(r"\\(?:\n|(.))", re.S)
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
_LITERALS = ("word", "string_content", "heredoc_content")
_QUOTED_DEFAULT = re.compile(r"""[-=+](["'])[^"']*\1\}+$""")
_PARAMETER = re.compile(r"\$\{?([#!](?=[\w@]))?(\w+|[@*#])(?:\[([^\]]*)\])?(:?[-=+?]|##?|%%?|//?|:|[^}])?")


class _Part(NamedTuple):
    text: Text
    # It is the result of an unquoted expansion, so blanks divide it.
    splits: bool = False
    # It is a further item of an array.
    begins_word: bool = False


class Expander:
    def __init__(self, sources: Sources, budget: Budget, output_of: Callable[[Shell, "Node"], Text | None]) -> None:
        self._sources = sources
        self._budget = budget
        self._output_of = output_of

    def words(self, shell: Shell, node: "Node") -> list[Text]:
        words: list[Text] = []
        is_open = False
        for text, splits, begins_word in self._bounded(shell, node, self._parts(shell, node, quoted=False)):
            is_open &= not begins_word and not (splits and text.chars[:1].isspace())
            for piece in text.split() if splits else [text]:
                words.append(words.pop() + piece if is_open else piece)
                self._budget.spend(WORD_COST + len(words[-1]))
                is_open = False
            if text or not splits:
                is_open = not (splits and text.chars[-1].isspace())
        return words

    def value(self, shell: Shell, node: "Node") -> Text:
        """As on the right of an assignment, where nothing is split."""
        parts = self._bounded(shell, node, self._parts(shell, node, quoted=False))
        return joined(made_up(" ") + part.text if part.begins_word else part.text for part in parts)

    def here_document(self, shell: Shell, body: "Node") -> Text:
        return self._inside(shell, body, body.start_byte, body.end_byte, quoted=True)

    def unknown(self, shell: Shell, node: "Node", variable: str | None = None) -> Text:
        return self._sources.marked(UNKNOWN, shell.written(node), variable, shell.starter is None)

    def calculated(self, shell: Shell, node: "Node", expression: Text) -> Text:
        used = [expression]

        def look_up(name: str) -> str:
            used.append(joined((self._variable(shell, name) or [made_up(UNKNOWN)])[:1]))
            return used[-1].chars

        number = arithmetic.evaluate(expression.chars, look_up)
        if number is None:
            return self.unknown(shell, node)
        result = self._sources.marked(str(number), shell.written(node))
        if any(map(self._sources.is_default, used)):
            self._sources.note_default(result)
        return result

    def _bounded(self, shell: Shell, node: "Node", parts: Iterable[_Part]) -> list[_Part]:
        """A value that has grown too long is unknown, so a script that keeps doubling one is still followed."""
        kept, length = [], 0
        for part in parts:
            self._budget.spend(WORD_COST + len(part.text))
            length += len(part.text) + part.begins_word
            if length > LONGEST_VALUE:
                return [_Part(self.unknown(shell, node))]
            kept.append(part)
        return kept

    def _inside(self, shell: Shell, node: "Node", start: int, end: int, quoted: bool) -> Text:
        return joined(part.text for part in self._bounded(shell, node, self._between(shell, node, start, end, quoted)))

    def _parts(self, shell: Shell, node: "Node", quoted: bool) -> Iterator[_Part]:
        if node.type in _EXPANSIONS:
            # The grammar counts the blanks before an expansion in a string as part of it.
            written = shell.written(node)
            if blanks := re.match(r"(?:\s|\\\n)+", written.chars):
                yield _Part(written[: blanks.end()].without(_ESCAPE_IN_QUOTES), splits=not quoted)
            for index, item in enumerate(self._expanded(shell, node, quoted)):
                is_whole = quoted or (self._sources.is_default(item) and _QUOTED_DEFAULT.search(written.chars))
                yield _Part(item, splits=not is_whole, begins_word=index > 0)
        elif node.type == "string":
            yield from self._between(shell, node, node.start_byte + 1, node.end_byte - 1, quoted=True)
            if node.end_byte - node.start_byte == 2:
                yield _Part(Text())
        elif node.type in ("raw_string", "ansi_c_string") and not quoted:
            yield _Part(shell.written(node)[1 + (node.type == "ansi_c_string") : -1])
        elif node.type in ("brace_expression", "process_substitution"):
            yield _Part(self.unknown(shell, node))
        else:
            yield from self._between(shell, node, node.start_byte, node.end_byte, quoted)

    def _between(self, shell: Shell, node: "Node", start: int, end: int, quoted: bool) -> Iterator[_Part]:
        """The part of a node between two offsets: its children, and the text around them."""
        escape = _ESCAPE_IN_QUOTES if quoted else _ESCAPE
        for child in node.named_children:
            if child.start_byte >= start and child.end_byte <= end and child.type not in _LITERALS:
                if child.start_byte > start:
                    yield _Part(shell.code[start : child.start_byte].without(escape))
                with self._budget.nested():
                    yield from self._parts(shell, child, quoted)
                start = child.end_byte
        if end > start:
            yield _Part(shell.code[start:end].without(escape))

    def _expanded(self, shell: Shell, node: "Node", quoted: bool) -> list[Text]:
        spelling = shell.spelling(node).lstrip("\\ \t\n")
        if spelling.startswith(("$((", "$[")):
            margin = 2 if spelling.startswith("$((") else 1
            start = node.end_byte - len(spelling) + 1 + margin
            return [self.calculated(shell, node, self._inside(shell, node, start, node.end_byte - margin, quoted=True))]
        if node.type == "command_substitution":
            output = self._output_of(shell, node)
            return [self.unknown(shell, node) if output is None else output]
        found = _PARAMETER.match(spelling)
        values = self._parameter(shell, node, found, quoted) if found else None
        return [self.unknown(shell, node, found[2] if found else None)] if values is None else values

    def _parameter(self, shell: Shell, node: "Node", found: re.Match[str], quoted: bool) -> list[Text] | None:
        prefix, name, index, operator = found.groups()
        values = self._variable(shell, name)
        self._budget.spend(size_of(values or ()))
        if values is not None and name not in ("@", "*") and index not in ("@", "*"):
            position = arithmetic.evaluate(index or "0", lambda other: joined(shell.variables.get(other, [])).chars)
            if position is None or (position and not all(value.known for value in values)):
                return None
            values = values[position:][:1]
        if prefix:
            is_countable = prefix == "#" and index == "@" and values is not None and joined(values).known
            return [self._sources.marked(str(len(values or ())), shell.written(node))] if is_countable else None
        if values and "*" in (name, index):
            values = [joined(values, " ")]
        if not operator or operator.endswith("?"):
            return values if values or values is None or "@" in (name, index) else [Text()]
        start = node.end_byte - len(found.string) + found.end()
        operand = self._inside(shell, node, start, node.end_byte - 1, quoted)
        if operator[-1] in "-=+":
            return self._with_default(shell, name, values, operator, operand)
        if name == "@" and operator == ":" and values is not None and operand.chars.strip().isdecimal():
            return values if shell.arguments is None else values[max(int(operand.chars[:6]) - 1, 0) :]
        if not values or len(values) > 1 or "\\/" in found.string:
            return None
        self._budget.spend(WORD_COST * min(len(values[0]) + len(operand), LONGEST_MATCHED))
        return _edited(values[0], operator, operand.chars)

    def _with_default(
        self, shell: Shell, name: str, values: list[Text] | None, operator: str, operand: Text
    ) -> list[Text] | None:
        """A variable that the script never sets is taken to be unset, unless a scheduler would set it."""
        if values is None and name.startswith(("SLURM_", "OMPI_", "PMI_")):
            return None
        is_set = bool(values) and (not operator.startswith(":") or any(values or ()))
        if operator.endswith("+"):
            return [operand if is_set else Text()]
        if is_set:
            return values
        self._sources.note_default(operand)
        if operator.endswith("="):
            shell.variables[name] = [operand]
        return [operand]

    def _variable(self, shell: Shell, name: str) -> list[Text] | None:
        if name in shell.variables:
            return shell.variables[name]
        if name in ("@", "*"):
            return [made_up(FORWARDED)] if shell.arguments is None else shell.arguments
        if name == "#" or (name.isdecimal() and name != "0"):
            if shell.arguments is None or any(word.chars == FORWARDED for word in shell.arguments):
                return None
            return [made_up(str(len(shell.arguments)))] if name == "#" else shell.arguments[int(name[:6]) - 1 :][:1]
        places = {"0": shell.name, "BASH_SOURCE": shell.file, "PWD": shell.folder, "SLURM_SUBMIT_DIR": START}
        if name in places:
            return [made_up(places[name])]
        asked = slurm_variable(name, shell.batch, shell.starter)
        return shell.inherited.get(name) if asked is None else [self._sources.placed(asked.text, asked.location)]


def _edited(value: Text, operator: str, pattern: str) -> list[Text] | None:
    """`${name%pattern}` and its relatives."""
    if not value.known or UNKNOWN in pattern or max(len(value), len(pattern)) > LONGEST_MATCHED:
        return None
    cuts = range(len(value) + 1)
    if operator in ("#", "##"):
        ends = [cut for cut in cuts if fnmatchcase(value.chars[:cut], pattern)] or [0]
        return [value[ends[0 if operator == "#" else -1] :]]
    if operator in ("%", "%%"):
        starts = [cut for cut in cuts if fnmatchcase(value.chars[cut:], pattern)] or [len(value)]
        return [value[: starts[-1 if operator == "%" else 0]]]
    old, _, new = pattern.partition("/")
    if operator in ("/", "//") and old and not re.search(r"[*?\[#%]", old):
        return [value.rewritten(value.chars.replace(old, new, 1 if operator == "/" else -1))]
    return None
