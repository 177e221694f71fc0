import dataclasses
from pathlib import Path

import libcst as cst
import pytest
from libcst.metadata import MetadataWrapper, PositionProvider

from auditor.sources.python import expressions, ir
from auditor.sources.python.lowering import lower
from auditor.sources.python.spans import Spans


@pytest.mark.parametrize("module", [expressions, dataclasses])
def test_the_private_hook_agrees_with_the_public_provider(module):
    source = Path(module.__file__).read_text()
    wrapper = MetadataWrapper(cst.parse_module(source), unsafe_skip_copy=True)
    spans = Spans(wrapper.module, source)
    expected = {
        node: (at.start.line, at.start.column + 1, at.end.line, at.end.column + 1)
        for node, at in wrapper.resolve(PositionProvider).items()
        if isinstance(node, cst.BaseExpression | cst.BaseSmallStatement | cst.Arg | cst.Param | cst.Decorator)
    }
    assert len(expected) > 1000
    assert [span for node, span in expected.items() if spans.of(node) != span] == []


@pytest.mark.parametrize(
    ("source", "span"),
    [
        ("x = (f(\n  a))", (1, 6, 2, 5)),
        ("x = ((a, b))", (1, 6, 1, 12)),
        ("x = a, b", (1, 5, 1, 9)),
        ("x = (a for a in b)", (1, 5, 1, 19)),
        ("'🙂é'; x = f()", (1, 11, 1, 14)),
        ("'\u2028'\n\f\nx = f()", (3, 5, 3, 8)),
    ],
)
def test_an_expression_is_placed_in_code_points(source, span):
    assert lower(source.encode()).body[-1].value.span == span


@pytest.mark.parametrize(
    ("source", "span"),
    [
        ("if (a and\n    b):  # why\n    c", (1, 1, 2, 8)),
        ("for a in b: c", (1, 1, 1, 12)),
        ("match {1: 2}:\n case _: pass", (1, 1, 1, 14)),
        ("@d\nasync def name(): pass", (2, 11, 2, 15)),
        ("class Name: pass", (1, 7, 1, 11)),
    ],
)
def test_a_compound_statement_is_its_header_and_a_definition_its_name(source, span):
    assert lower(source.encode()).body[0].span == span


def calls(node):
    if isinstance(node, ir.Call):
        yield node
    elif isinstance(node, ir.Node | list):
        children = node if isinstance(node, list) else [getattr(node, name) for name in node.__struct_fields__]
        for child in children:
            yield from calls(child)


@pytest.mark.parametrize(
    ("data", "line", "column"),
    [
        (b"try: pass\nexcept E : f()\n", 2, 12),
        (b"\x0cf()\n", 1, 2),
        (b"if a:\n\x0c  b\n  f()\n", 3, 3),
        (b"a\rf()\r", 2, 1),
        (b"a\r\nb\rc\nf()", 4, 1),
        (b"if a:\n\tf()\n", 2, 2),
        (b"f()\n# comment \\\n", 1, 1),
        (b"f'{a!r :3}'; f()\n", 1, 14),
        (b"\xef\xbb\xbff()\n", 1, 1),
        (b"# coding: latin-1\n'\xe9'; f()\n", 2, 6),
        (b"# coding: cp932\n'\x87\x90'; f()\n", 2, 6),
    ],
)
def test_positions_describe_the_file_where_printing_would_change_it(data, line, column):
    [call] = calls(lower(data).body)
    assert call.span == (line, column, line, column + 3)
