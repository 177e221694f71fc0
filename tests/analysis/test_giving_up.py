"""Wherever the interpreter does not follow the project's code, it leaves a record of what that code was."""

import pytest

from auditor.analysis.interpreter.python import calls
from auditor.analysis.jobs.interpreting import analyse_job, room_to_analyse
from auditor.analysis.timeline.events.language import Unfollowed
from auditor.sources.project import Project
from auditor.sources.python.store import ModuleStore
from auditor.sources.settings import load_settings
from auditor.sources.versions.resolving import resolve_versions


@pytest.fixture
def given_up(tmp_path):
    """Each record as its reason and the names of its candidates."""

    def analyse(code):
        script = tmp_path / "train.py"
        script.write_text(code)
        project = Project(tmp_path, load_settings(tmp_path))
        with ModuleStore(None) as store, room_to_analyse():
            timeline = analyse_job(project, store, script, resolve_versions(tmp_path, script, ()), ()).timeline
        return [
            (event.why, [getattr(one, "definition", one).name for one in event.functions])
            for event in timeline.of(Unfollowed)
            if event.why != "uncalled"
        ]

    return analyse


def table_of(count, default=None):
    classes = "".join(f"class T{index}:\n    def setup(self): pass\n" for index in range(count))
    rows = ", ".join(f"'t{index}': T{index}" for index in range(count))
    flag = f"import argparse\np = argparse.ArgumentParser()\np.add_argument('--task', default={default!r})\n"
    return f"{classes}{flag}{{{rows}}}[p.parse_args().task]().setup()\n"


def test_code_that_is_followed_leaves_no_record(given_up):
    assert given_up("def add(a): return a + 1\nadd(add(1))") == []


def test_recursion(given_up):
    assert given_up("def walk(node): walk(node.next)\nwalk(input())") == [("recursion", ["walk"])]


def test_a_call_past_the_budget(given_up, monkeypatch):
    monkeypatch.setattr(calls, "STATEMENT_BUDGET", 0)
    assert given_up("def late(): pass\nlate()") == [("budget", ["late"])]


def test_a_library_that_is_not_there(given_up):
    assert given_up("import elsewhere\nelsewhere.setup()") == [("unresolved", [])]


@pytest.mark.parametrize("count", [7, 8, 16])
def test_a_table_of_classes_is_followed_whole(given_up, count):
    assert given_up(table_of(count)) == []


def test_the_rows_of_a_long_table_that_nothing_asks_for(given_up):
    assert given_up(table_of(20, "t0"))[0] == ("too-many", [f"T{index}" for index in range(1, 20)])
