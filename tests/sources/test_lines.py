import pytest

from auditor.sources.lines import read_lines


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"a\r\nb\rc\n\nd", ["a", "b", "c", "", "d"]),
        ("a\fb\u2028c\n".encode(), ["a\fb\u2028c"]),
        (b"\xef\xbb\xbfa\n", ["a"]),
        (b"# coding: latin-1\n\xe9\n", ["# coding: latin-1", "é"]),
        (b"# coding: nonsense\n\xe9\n", []),
        (b"", []),
    ],
)
def test_lines_are_decoded_and_counted_as_python_does(tree, data, lines):
    assert read_lines(tree({"a.py": data}) / "a.py") == lines


def test_a_missing_file_has_no_lines(tmp_path):
    assert read_lines(tmp_path / "gone.py") == []
