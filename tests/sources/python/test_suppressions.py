import pytest

from auditor.sources.python.ir import Suppression
from auditor.sources.python.lowering import lower

IGNORE = "# audit: ignore[a]"


def suppressions(source):
    return lower(source.encode()).suppressions


def test_a_comment_gives_its_rules_and_reason():
    source = "f()  # noqa  # audit: ignore[a-b, c] on purpose  #audit:ignore[d]"
    assert suppressions(source) == [Suppression(1, ["a-b", "c"], "on purpose", 1, 1), Suppression(1, ["d"], "", 1, 1)]


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        (f"a\nb  {IGNORE}\nc", (2, 2)),
        (f"a\n{IGNORE}\n\nb\nc", (4, 4)),
        (f"f(\n  a,  {IGNORE}\n)\nb", (1, 3)),
        (f"{IGNORE}\nf(\n  a,\n)\nb", (2, 4)),
        (f"if (a and\n    b):  {IGNORE}\n  c", (1, 2)),
        (f"if a:\n  b\nelse:  {IGNORE}\n  c", (3, 3)),
        (f"@d\ndef f(a=g()):  {IGNORE}\n  b", (1, 2)),
        (f"a; f(  {IGNORE}\n)", (1, 2)),
        (f"a\n{IGNORE}", (2, 2)),
    ],
)
def test_a_comment_covers_its_statement_or_the_next_but_no_block(source, lines):
    [found] = suppressions(source)
    assert (found.first_line, found.last_line) == lines


@pytest.mark.parametrize("source", [f"a = '{IGNORE}'", f'"""\n{IGNORE}\n"""', "# audit: ignored by the team"])
def test_look_alikes_silence_nothing(source):
    assert suppressions(source) == []


@pytest.mark.parametrize("source", ["# audit: ignore", "# audit: ignore[]", "# audit: ignore a", "# audit: ignore[a"])
def test_a_comment_without_a_list_names_no_rule(source):
    assert [found.rules for found in suppressions(source)] == [[]]
