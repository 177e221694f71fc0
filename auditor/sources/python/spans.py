"""Positions of libcst's nodes, found by printing the tree once. The only user of libcst's private API."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import libcst as cst
from libcst._nodes.internal import CodegenState

from auditor.sources.python.ir import Span

MAX_DEPTH = 1000

# Printing drops or repeats only blanks and line continuations, so every other character can be matched by counting.
_SIGNIFICANT = re.compile(r"[^\s\\]")
_MARKED = frozenset({cst.IndentedBlock, cst.SimpleStatementSuite, cst.Comment})


class TooDeepError(Exception):
    """The tree has more than MAX_DEPTH levels."""


class _Recorder(CodegenState):
    """Notes the tokens at which each node starts and ends. It is its own context manager, which saves an object.

    Nodes go by their `id`, since libcst hashes them in Python.
    """

    def __init__(self, module: cst.Module) -> None:
        super().__init__(default_indent=module.default_indent, default_newline=module.default_newline)
        self.add_token = self.tokens.append  # type: ignore[method-assign, assignment]
        self.ranges: dict[int, tuple[int, int]] = {}
        self.nodes: list[cst.CSTNode] = []
        self.comments: list[cst.Comment] = []
        # The first token of each block and comment.
        self.marks: dict[int, int] = {}
        self._open: list[tuple[cst.CSTNode, int, cst.CSTNode | None, cst.CSTNode | None]] = []
        self._depth = 0

    def before_codegen(self, node: cst.CSTNode) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise TooDeepError
        if type(node) in _MARKED:
            self.marks[id(node)] = len(self.tokens)
            if type(node) is cst.Comment:
                self.comments.append(node)

    def after_codegen(self, node: cst.CSTNode) -> None:
        self._depth -= 1

    def record_syntactic_position(
        self, node: cst.CSTNode, *, start_node: cst.CSTNode | None = None, end_node: cst.CSTNode | None = None
    ) -> Any:
        self._open.append((node, len(self.tokens), start_node, end_node))
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        node, start, start_node, end_node = self._open.pop()
        end = len(self.tokens)
        if start_node is not None and id(start_node) in self.ranges:
            start = self.ranges[id(start_node)][0]
        if end_node is not None and id(end_node) in self.ranges:
            end = self.ranges[id(end_node)][1]
        self.ranges[id(node)] = (start, end)
        self.nodes.append(node)


class Spans:
    """Where the nodes of `module` are in `source`, whose lines all end in a newline."""

    def __init__(self, module: cst.Module, source: str) -> None:
        recorder = _Recorder(module)
        module._codegen(recorder)
        self._tokens, self._ranges, self._marks = recorder.tokens, recorder.ranges, recorder.marks
        self._nodes, self._comments = recorder.nodes, recorder.comments
        self._offsets = [0, *accumulate(map(len, self._tokens))]
        printed = "".join(self._tokens)
        self._realignment: tuple[list[int], list[int]] | None = None
        if printed != source:
            in_printed, in_source = _significant_offsets(printed), _significant_offsets(source)
            if len(in_printed) == len(in_source):
                self._realignment = (in_printed, in_source)
            else:
                source = printed
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", source))]

    def nodes(self) -> Iterator[cst.CSTNode]:
        return iter(self._nodes)

    def of(self, node: cst.CSTNode) -> Span:
        """A node without the parentheses around it."""
        return self._span(*self._ranges[id(node)])

    def with_own_parentheses(self, node: cst.Tuple | cst.GeneratorExp) -> Span:
        start, end = self._ranges[id(node)]
        if node.lpar:
            start, end = start - 1, self._tokens.index(")", end) + 1
            while self._tokens[start] != "(":
                start -= 1
        return self._span(start, end)

    def header(self, node: cst.CSTNode) -> Span:
        """A compound statement or clause from its keyword to its colon."""
        if isinstance(node, cst.Match):
            end = self._tokens.index(":", self._ranges[id(node.subject)][1]) + 1
        else:
            end = self._marks[id(node.body)]  # type: ignore[attr-defined]
        return self._span(self._ranges[id(node)][0], end)

    def comments(self) -> Iterator[tuple[int, str]]:
        """The line and text of each comment."""
        for node in self._comments:
            index = self._marks[id(node)]
            yield self._span(index, index + 1)[0], node.value

    def _span(self, first_token: int, end_token: int) -> Span:
        start, end = self._offsets[first_token], self._offsets[end_token]
        if self._realignment:
            in_printed, in_source = self._realignment
            start = in_source[min(bisect_left(in_printed, start), len(in_source) - 1)]
            end = max(start, in_source[bisect_left(in_printed, end) - 1] + 1)
        starts = self._line_starts
        line = bisect_right(starts, start)
        end_line = line if line < len(starts) and start <= end < starts[line] else bisect_right(starts, end)
        return (line, start - starts[line - 1] + 1, end_line, end - starts[end_line - 1] + 1)


def _significant_offsets(text: str) -> list[int]:
    return [match.start() for match in _SIGNIFICANT.finditer(text)]
