"""Where an audit goes, and the exit status that comes with it."""

import json
import re
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["clean"], 0),
        (["scan"], 1),
        (["scan", "--fail-on", "never"], 0),
        (["gpus"], 1),
        (["gpus", "--fail-on", "error"], 0),
        (["crashed_run"], 3),
        (["crashed_run", "--fail-on", "never"], 3),
    ],
)
def test_exit_status(deliver, arguments, status):
    done = deliver(*arguments)
    assert (done.returncode, done.stderr) == (status, "")


def test_colour_is_for_terminals_that_want_it(deliver):
    assert "\x1b[1;31merror[import-time-cuda]" in deliver.on_a_terminal("scan")
    for plain in (
        deliver("scan").stdout,
        deliver.on_a_terminal("scan", NO_COLOR="1"),
        deliver.on_a_terminal("scan", TERM="dumb"),
    ):
        assert plain.startswith("error[import-time-cuda]")
        assert "\x1b" not in plain


def test_prose_wraps_to_the_terminal_and_not_in_a_pipe(deliver):
    assert max(map(len, deliver.on_a_terminal("scan", columns=64, NO_COLOR="1").splitlines())) <= 64
    assert re.search("= fix: Keep `MEAN`.*moves with the model.\n", deliver("scan").stdout)


def test_html_is_written_beside_the_main_format(deliver, project):
    done = deliver("scan", "--format", "json", "--html", "new/folder/audit.html")
    page = project / "new/folder/audit.html"
    assert json.loads(done.stdout)["schema"] == 1
    assert page.read_text(encoding="utf-8").startswith("<!doctype html>")
    assert done.stderr == f"HTML audit: {page}\n"


def test_output_replaces_the_file_that_a_link_points_to_and_keeps_its_mode(deliver, project):
    (project / "old.txt").write_text("stale")
    (project / "old.txt").chmod(0o600)
    (project / "latest.txt").symlink_to("old.txt")
    assert deliver("clean", "--output", "latest.txt").stdout == ""
    assert (project / "old.txt").read_text().startswith("No findings.")
    assert (project / "old.txt").stat().st_mode & 0o777 == 0o600
    assert sorted(path.name for path in project.iterdir()) == [".git", "latest.txt", "old.txt"]


@pytest.mark.parametrize("flag", ["--output", "--html"])
@pytest.mark.parametrize(("path", "cause"), [("folder", "Is a directory"), ("file/audit", "Not a directory")])
def test_an_unwritable_file_is_named_and_the_result_is_not_lost(deliver, project, flag, path, cause):
    (project / "folder").mkdir()
    (project / "file").touch()
    done = deliver("scan", flag, path)
    assert (done.returncode, done.stderr) == (2, f"error: cannot write {path}: {cause}\n")
    assert "Found 1 error and 2 warnings." in done.stdout


def test_two_results_do_not_overwrite_each_other(deliver, project):
    done = deliver("scan", "--format", "json", "--output", "result", "--html", "./result")
    assert done.returncode == 2
    assert "the HTML audit goes to the same file" in done.stderr
    assert json.loads(done.stdout)["schema"] == 1
    assert (project / "result").read_text(encoding="utf-8").startswith("<!doctype html>")


@pytest.mark.parametrize("arguments", [["--format", "json"], ["--output", "audit.txt"]])
def test_a_failed_run_is_explained_when_the_report_goes_elsewhere(deliver, arguments):
    done = deliver("crashed_run", *arguments)
    assert done.returncode == 3
    assert done.stderr == "error: the dry run crashed before its first step: Rank 0 exited with status 1.\n"


@pytest.mark.parametrize(("name", "status"), [("clean", 0), ("scan", 1)])
def test_a_closed_pipe_is_quiet_and_keeps_the_status(deliver, name, status):
    done = deliver.into_a_closed_pipe(name)
    assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_behind_standard_output_is_an_error(deliver):
    with Path("/dev/full").open("w") as full:
        done = deliver("clean", stdout=full)
    assert (done.returncode, done.stderr) == (2, "error: cannot write to standard output: No space left on device\n")


def test_an_ascii_locale_escapes_text_and_leaves_json_in_utf8(deliver):
    assert r"nets/model.py\u540d:3:8" in deliver("scan", "--poison", "名", PYTHONIOENCODING="ascii").stdout
    document = json.loads(deliver("scan", "--poison", "名", "--format", "json", PYTHONIOENCODING="ascii").stdout)
    assert document["findings"][0]["path"] == "nets/model.py名"


def test_a_bug_is_reported_as_one_and_never_as_findings(deliver):
    done = deliver("no-such-sample")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: internal error: KeyError: 'no-such-sample'\n")
