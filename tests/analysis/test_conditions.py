"""Conditions against truth tables."""

from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.analysis.domain.conditions import ALWAYS, LAUNCHED, NEVER, new_condition, unlikely_condition

ATOMS = [LAUNCHED, *(new_condition() for _ in range(4))]
ROWS = list(product((False, True), repeat=len(ATOMS)))


def combine(parts):
    return st.one_of(
        parts.map(lambda one: (~one[0], frozenset(ROWS) - one[1])),
        st.tuples(parts, parts).map(lambda two: (two[0][0] & two[1][0], two[0][1] & two[1][1])),
        st.tuples(parts, parts).map(lambda two: (two[0][0] | two[1][0], two[0][1] | two[1][1])),
    )


# A condition, and the rows in which it should hold.
formulas = st.recursive(
    st.sampled_from([(atom, frozenset(row for row in ROWS if row[index])) for index, atom in enumerate(ATOMS)]), combine
)


def rows_of(condition):
    def holds(row):
        both = condition
        for atom, value in zip(ATOMS, row, strict=True):
            both &= atom if value else ~atom
        return bool(both)

    return frozenset(filter(holds, ROWS))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(formulas, formulas)
def test_conditions_follow_their_truth_tables(first, second):
    (one, one_rows), (other, other_rows) = first, second

    assert rows_of(one) == one_rows
    assert (one is other) == (one_rows == other_rows)
    assert one.implies(other) == (one_rows <= other_rows)
    assert rows_of(one.given(other)) & other_rows == one_rows & other_rows


def test_a_large_condition_keeps_what_it_says_about_the_scenario():
    large = LAUNCHED
    for _ in range(10):
        large &= new_condition() | new_condition()

    small = large.within(4)

    assert not small.exceeds(4)
    assert small not in (ALWAYS, NEVER, LAUNCHED)
    assert small.implies(LAUNCHED)
    assert (~large).within(4) is ~small


def test_the_path_that_is_named_strays_least_from_the_defaults():
    a, b, c = (new_condition((f"no {name}", name), default=False) for name in "abc")

    assert ((a & b) | c).clauses() == ["c"]
    assert (a & ~b & c).clauses() == ["a", "c"]
    assert (a | ~b).clauses() == []


def test_a_path_that_needs_an_unexpected_exception_is_not_plausible():
    fails, flag = unlikely_condition(), new_condition()

    assert not (fails & flag).is_plausible
    assert (fails | flag).is_plausible
