import msgspec
import pytest

from auditor.sources.python import ir, protocol
from auditor.sources.python.lowering import lower

EXPRESSIONS = {
    "None": "Constant(None)",
    "True": "Constant(True)",
    "0x_10": "Constant(16)",
    "-1.5": "Constant(-1.5)",
    "'a' \"\\n\" r'\\d'": r"Constant('a\n\\d')",
    "b'a'": "Opaque()",
    "...": "Opaque()",
    "1j": "Opaque()",
    "1e999": "Opaque()",
    "9223372036854775808": "Opaque()",
    "'\\ud800'": "Opaque()",
    "t'{a}'": "Opaque()",
    "a.b": "Attribute(a, 'b')",
    "a[b]": "Subscript(a, b)",
    "a[b,]": "Subscript(a, Collection('tuple', [b]))",
    "a[b::c, *d]": "Subscript(a, Collection('tuple', [Slice(b, None, c), Starred(d)]))",
    "f(a, *b)": "Call(f, [Argument(a, None, ''), Argument(b, None, '*')])",
    "f(k=a, **b)": "Call(f, [Argument(a, 'k', ''), Argument(b, None, '**')])",
    "a + b @ c": "Binary('+', a, Binary('@', b, c))",
    "not -a": "Unary('not', Unary('-', a))",
    "a or b and c": "Boolean('or', a, Boolean('and', b, c))",
    "a < b is  not c": "Compare(a, ['<', 'is not'], [b, c])",
    "a if b else c": "Conditional(b, a, c)",
    "[a, *b]": "Collection('list', [a, Starred(b)])",
    "{a}": "Collection('set', [a])",
    "{a: b, **c}": "Dictionary([a, None], [b, c])",
    "'cuda' f':{a!r:>3}{{\\t'": r"FormattedString([Constant('cuda:'), a, Constant('{\t')])",
    "[a for a in b if c for d in e]": "Comprehension('list', None, a, [Clause(a, b, [c]), Clause(d, e, [])])",
    "{a for a in b}": "Comprehension('set', None, a, [Clause(a, b, [])])",
    "(a for a in b)": "Comprehension('generator', None, a, [Clause(a, b, [])])",
    "{k: a for a in b}": "Comprehension('dict', k, a, [Clause(a, b, [])])",
    "(a := b)": "NamedExpr('a', b)",
    "await a": "a",
    "yield": "Yield(None, False)",
    "yield from a": "Yield(a, True)",
    "lambda: a": "Lambda(FunctionDef('<lambda>', [], [Return(a)], [], False, [], []))",
}
STATEMENTS = {
    "'doc'; pass; type T = int": "",
    "a": "Evaluate(a)",
    "f'{a}'": "Evaluate(FormattedString([a]))",
    "a = b, *c = d": "Assign([a, Collection('tuple', [b, Starred(c)])], d)",
    "a: b = c; d: e": "AnnotatedAssign(a, b, c); AnnotatedAssign(d, e, None)",
    "a //= b": "AugmentedAssign(a, '//', b)",
    "del a, (b, [c])": "Delete([a, b, c])",
    "return; raise a from b; assert c, d": "Return(None); Raise(a); Assert(c)",
    "if a: b\nelif c: pass\nelse: d": "If(a, [Evaluate(b)], [If(c, [], [Evaluate(d)])])",
    "for a in b: break\nelse: c": "For(a, b, [Break()], [Evaluate(c)])",
    "while a: continue\nelse: b": "While(a, [Continue()], [Evaluate(b)])",
    "async with a as b, c: d": "With(a, b, [With(c, None, [Evaluate(d)])])",
    "try: a\nexcept b as e: pass\nelse: c\nfinally: d": (
        "Try([Evaluate(a)], [Handler(b, 'e', [])], [Evaluate(c)], [Evaluate(d)])"
    ),
    "try: pass\nexcept* a: pass": "Try([], [Handler(a, None, [])], [], [])",
    "match a:\n case 1 | b.c as d if e: f": (
        "Match(a, [Case([Constant(1), Attribute(b, 'c')], False, ['d'], e, [Evaluate(f)])])"
    ),
    "match a:\n case [b, *c, {1: _, **d}]: pass\n case _: pass": (
        "Match(a, [Case(None, False, ['b', 'c', 'd'], None, []), Case(None, True, [], None, [])])"
    ),
    "import a.b as c, d": "Import('a.b', 'c'); Import('d', None)",
    "from ..a import b as c, d": "ImportFrom('a', 2, [('b', 'c'), ('d', None)])",
    "from . import *": "ImportFrom('', 1, [('*', None)])",
    "def f(a, /, b: c = d, *e, g, **h): pass": (
        "FunctionDef('f', [Parameter('a', 'positional', None, None), Parameter('b', 'positional', d, c), "
        "Parameter('e', '*', None, None), Parameter('g', 'keyword', None, None), Parameter('h', '**', None, None)], "
        "[], [], False, [], [])"
    ),
    "@d\ndef f():\n global a\n def g(): nonlocal b; yield": (
        "FunctionDef('f', [], [FunctionDef('g', [], [Evaluate(Yield(None, False))], [], True, [], ['b'])], "
        "[d], False, ['a'], [])"
    ),
    "@d\nclass C(a, *b, metaclass=m): c": "ClassDef('C', [a, Starred(b)], [Evaluate(c)], [d])",
    # Syntax that is newer than the oldest Python that we run on.
    "class C[T = int]: pass": "ClassDef('C', [], [], [])",
    'f"{a["k"]}"': "Evaluate(FormattedString([Subscript(a, Constant('k'))]))",
    "try: pass\nexcept a, b: pass": "Try([], [Handler(Collection('tuple', [a, b]), None, [])], [], [])",
    "lazy import a; lazy from b import c": "Import('a', None); ImportFrom('b', 0, [('c', None)])",
}


def shape(node):
    """A node as it would be constructed, without spans, and with a Name as the bare name."""
    if isinstance(node, ir.Name):
        return node.name
    if isinstance(node, ir.Node):
        return f"{type(node).__name__}({', '.join(map(shape, msgspec.structs.astuple(node)[1:]))})"
    return f"[{', '.join(map(shape, node))}]" if isinstance(node, list) else repr(node)


def lowered(source):
    """The statements as the analysis gets them, after their passage through JSON."""
    return protocol.decode_result(protocol.encode_result(lower(source.encode()))).body


@pytest.mark.parametrize("source", EXPRESSIONS)
def test_expression(source):
    [assignment] = lowered(f"x = {source}")
    assert shape(assignment.value) == EXPRESSIONS[source]


@pytest.mark.parametrize("source", STATEMENTS)
def test_statement(source):
    assert "; ".join(map(shape, lowered(source))) == STATEMENTS[source]


def test_the_tables_cover_every_kind_of_node():
    expected = " ".join((*EXPRESSIONS.values(), *STATEMENTS.values()))
    kinds = set(ir.Node.__subclasses__()) - {ir.Name}
    assert [kind for kind in kinds if f"{kind.__name__}(" not in expected] == []


@pytest.mark.parametrize("operator", [*"+-*/%|&^@", "//", "**", "<<", ">>"])
def test_arithmetic_operators_are_kept_as_written(operator):
    [statement] = lowered(f"a {operator}= b {operator} c")
    assert statement.operator == statement.value.operator == operator


def test_comparisons_are_kept_as_written():
    operators = ["==", "!=", "<", "<=", ">", ">=", "in", "not in", "is", "is not"]
    [statement] = lowered("a " + " a ".join(operators) + " a")
    assert statement.value.operators == operators
