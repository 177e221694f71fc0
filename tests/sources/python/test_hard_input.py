"""Input that the parser refuses, or that would crash or stall it, through a real worker."""

import os

import pytest

from auditor.sources.python import ir, protocol
from auditor.sources.python.store import ModuleStore, Unreadable
from auditor.sources.python.worker import Worker

DEEP = {
    "lists": lambda n: "[" * n + "]" * n,
    "calls": lambda n: "f(" * n + ")" * n,
    "sum": lambda n: "a" + " + a" * n,
    "or": lambda n: "a" + " or a" * n,
    "methods": lambda n: "a" + ".f()" * n,
    "elif": lambda n: "if a: b\n" + "elif a: b\n" * n,
    "minus": lambda n: "-" * n + "a",
    "strings": lambda n: "x = " + "'a' " * n,
}


def indented(levels):
    return ("".join(" " * level + "if a:\n" for level in range(levels)) + " " * levels + "b\n").encode()


@pytest.fixture(scope="module")
def store():
    with ModuleStore(None) as store:
        yield store


@pytest.fixture
def load(store, tree):
    return lambda data: store.load(tree({"a.py": data}) / "a.py")


@pytest.mark.parametrize("kind", DEEP)
def test_depth_that_overwhelms_a_visitor_is_lowered(load, kind):
    assert len(load(DEEP[kind](400)).body) == 1


@pytest.mark.parametrize("kind", DEEP)
def test_depth_that_crashes_the_parser_on_a_usual_stack_is_refused(load, kind):
    assert load(DEEP[kind](9000)).reason.startswith("syntax error" if kind == "strings" else "nested too deeply")


@pytest.mark.parametrize(("kind", "count"), [("elif", 1000), ("strings", 3000), ("sum", 5000)])
def test_depth_that_parses_and_then_stalls_the_position_provider_is_refused(load, kind, count):
    assert load(DEEP[kind](count)).reason.startswith("nested too deeply")


def test_a_raised_limit_admits_a_very_long_string(tree):
    with ModuleStore(None, max_file_bytes=20_000_000) as store:
        assert len(store.load(tree({"a.py": b"x = '" + b"a" * 10_000_000 + b"'"}) / "a.py").body) == 1


def test_the_deepest_accepted_tree_survives_decoding(load):
    assert len(load(DEEP["elif"](980)).body) == 1


@pytest.mark.parametrize(
    ("data", "statements"),
    [
        pytest.param(b"", 0, id="empty"),
        pytest.param(b"(" * 24_000 + b"a" + b")" * 24_000, 1, id="parentheses"),
        pytest.param(indented(99), 1, id="indentation"),
        pytest.param(b"x = " + b"9" * 5000, 1, id="number"),
        pytest.param(b"x = '" + b"a" * 900_000 + b"'", 1, id="string"),
        pytest.param(b"x = [" + b"1234, " * 160_000 + b"]", 1, id="data", marks=pytest.mark.slow),
        pytest.param(b"def f[T, *U, **V](a: T): pass", 1, id="generics"),
        pytest.param(b'x = f"{a["b"]:{f"{c}"}}"', 1, id="quotes in an f-string"),
    ],
)
def test_odd_but_valid_files(load, data, statements):
    assert len(load(data).body) == statements


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"a\nb = = 1\n", "syntax error at line 2"),
        (b"print 'a'\n", "syntax error at line 1"),
        (b"a = 0777\n", "syntax error"),
        (b"a <> b\n", "syntax error"),
        (b"%matplotlib inline\n", "syntax error"),
        (b"a\n<<<<<<< HEAD\n", "syntax error at line 2"),
        (b"if a:\n\tb\n        c\n", "syntax error"),
        (b"f(a,\n", "syntax error"),
        (b"x = 'a' b'b'\n", "syntax error"),
        pytest.param(indented(500), "syntax error", id="indentation"),
        (b"a\0\n", "NUL bytes"),
        (b"# \0\n", "NUL bytes"),
        (b"a = '\0'\n", "NUL bytes"),
        ("a = 1".encode("utf-16"), "UTF-16"),
        ("a = 1".encode("utf-16-le"), "UTF-16"),
        (b"# coding: nonsense\n", "cannot be decoded: unknown encoding"),
        (b"# coding: hex\n", "cannot be decoded"),
        (b"\xef\xbb\xbf# coding: latin-1\n", "cannot be decoded"),
        (b"'\xe9'\n", "cannot be decoded"),
        (b"a\nb\n'\xe9'\n", "line 3 is not valid utf-8"),
        pytest.param(b"#" * 1_000_001, "too large: 1,000,001 bytes", id="large"),
    ],
)
def test_a_refused_file_has_a_reason(load, data, reason):
    assert reason in load(data).reason


@pytest.mark.parametrize("data", [b"(x): int = 1\n", b"\\\nx = 1\n"])
def test_valid_python_that_the_parser_refuses_is_reported(load, data):
    assert "syntax error" in load(data).reason


def test_what_is_not_a_file(store, tmp_path):
    os.mkfifo(tmp_path / "pipe.py")
    assert store.load(tmp_path / "pipe.py") == Unreadable("not a regular file")
    assert store.load(tmp_path / "gone.py") == Unreadable("no such file or directory")
    assert store.load(tmp_path) == Unreadable("a folder, not a file")


@pytest.mark.parametrize(
    ("limits", "data", "reason"),
    [
        pytest.param({}, DEEP["lists"](450_000), "the parser crashed on this file (SIGSEGV)", id="stack"),
        pytest.param({"cpu_seconds": 1}, "x = [" + "1, " * 1_500_000 + "]", "took too long", id="time"),
        pytest.param({"memory_bytes": 300 << 20}, "x = [" + "1, " * 3_000_000 + "]", "too much memory", id="memory"),
    ],
)
def test_a_file_that_kills_the_worker_costs_only_itself(limits, data, reason):
    worker = Worker(**limits)
    try:
        assert reason in worker.lower(data.encode()).reason
        assert isinstance(protocol.decode_result(worker.lower(b"a")), ir.Module)
    finally:
        worker.stop()
