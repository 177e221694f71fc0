"""Saved audits: what is refused, and that whatever is admitted can be rendered."""

import importlib
import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from auditor.cli.output import FORMATS
from auditor.model.errors import UsageError
from auditor.report.json import render
from auditor.sources.saved_audit import LARGEST_FILE, load_audit
from tests.report import samples
from tests.tools import CHECKOUT

ODD_VALUES = {
    int: [0, -1, 1, 2, 19, 10**6, 2**31 - 1, 2**63 - 1, -(2**63) + 1, 10**400],
    float: [0.0, -1.0, 1e308],
    str: ["", " ", "\n", "`", "\x00", "train.py", "nets/model.py", "名" * 3000],
    bool: [True, False],
    list: [[]],
    dict: [{}, None],
    type(None): [0, -1, "", 2**63 - 1],
}


def saved(folder, audit, changes=()):
    document = json.loads(render(audit))
    for (*parents, last), value in changes:
        holder = document
        for key in parents:
            holder = holder[key]
        holder[last] = value
    file = folder / "audit.json"
    file.write_text(json.dumps(document))
    return file


def fields(value, keys=()):
    """The keys that lead to each value of a document, the deepest first."""
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield from fields(child, (*keys, key))
        yield (*keys, key), child


def audit(*arguments, cwd):
    command = [sys.executable, "-m", "auditor", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", timeout=120)


@pytest.mark.parametrize("build", samples.ALL.values(), ids=samples.ALL)
def test_an_audit_opens_whole(build, tmp_path):
    assert load_audit(saved(tmp_path, build())) == build()


def test_fields_may_be_older_or_newer(tmp_path):
    document = json.loads(render(samples.scan())) | {"from_a_later_release": 1}
    for name in ("compared_with", "known", "unused_suppressions"):
        del document[name]
    for finding in document["findings"]:
        del finding["patch"]
    (tmp_path / "audit.json").write_text(json.dumps(document))
    assert load_audit(tmp_path / "audit.json") == samples.scan()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is not JSON"),
        (b"Found 1 error.", "--format json"),
        (b'{"schema": 1, "files": {}, "findings": [], "project": "\xff"}', "is not JSON"),
        (b'{"schema": 1, "x": ' + b"[" * 100_000, "is not JSON"),
        (b"[]", "Expected `object`"),
        (b"{}", "`schema`"),
        (b'{"schema": 1, "files": {"scanned": 1}}', "`findings`"),
        (b'{"schema": 2}', "upgrade training-auditor"),
    ],
    ids=range(8),
)
def test_other_files_are_refused(content, cause, tmp_path):
    (tmp_path / "audit.json").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        load_audit(tmp_path / "audit.json")


def test_a_file_that_is_missing_or_too_large(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        load_audit(tmp_path / "audit.json")
    with (tmp_path / "audit.json").open("wb") as file:
        file.truncate(LARGEST_FILE + 1)
    with pytest.raises(UsageError, match="larger than 64 MiB"):
        load_audit(tmp_path / "audit.json")


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        (("findings", 0, "path"), "../other/a.py", "not inside the project"),
        (("findings", 0, "related", 1, "path"), "/a.py", "not inside the project"),
        (("findings", 0, "patch", "edits", 0, "path"), "a\\..\\..\\b.py", "not inside the project"),
        (("excerpts", 0, "path"), "C:/a.py", "not inside the project"),
        (("unused_suppressions", 0, "path"), "a\0.py", "not a file's path"),
        (("findings", 1, "line"), 0, "finding 2 has a line or a column outside"),
        (("findings", 1, "end_line"), 2, "ends before it starts"),
        (("findings", 0, "severity"), "fatal", r"findings\[0\].severity"),
        (("findings", 0, "fingerprint"), "a --> b", "fingerprint"),
        (("findings", 0, "patch", "edits"), [], "edits no file"),
        (("findings", 0, "related"), [{"path": "", "line": 1, "end_line": 1, "message": ""}] * 2001, "2,000 entries"),
        (("commit",), "../../main", "not a git commit"),
        (("known", 0), "<b>", "`known`"),
        (("suppressed",), 10**30, "too large"),
        (("excerpts", 0, "lines", 0), "a\nb", "line end"),
    ],
)
def test_a_fault_is_named(keys, value, cause, tmp_path):
    with pytest.raises(UsageError, match=cause):
        load_audit(saved(tmp_path, samples.change(), [(keys, value)]))


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.sampled_from([samples.change, samples.nvml_run, samples.cpu_run, samples.gpus]), st.randoms())
def test_whatever_is_admitted_can_be_rendered(tmp_path_factory, build, random):
    candidates = list(fields(json.loads(render(build()))))
    chosen = [candidates[index] for index in sorted(random.sample(range(len(candidates)), 3))]
    changes = [(keys, random.choice(ODD_VALUES[type(value)])) for keys, value in chosen]
    try:
        loaded = load_audit(saved(tmp_path_factory.getbasetemp(), build(), changes))
    except UsageError as error:
        assert "\n" not in str(error)
    else:
        assert all(importlib.import_module(module).render(loaded).encode() for module in FORMATS.values())


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    """A real scan, of a script outside its root."""
    folder = tmp_path_factory.mktemp("scanned")
    script = CHECKOUT / "fixtures/rules/load-without-map-location/resume.py"
    (folder / "root").mkdir()
    (folder / "train.py").write_bytes(script.read_bytes())
    arguments = ["train.py", "--root", "root", "--format", "json", "--output", "audit.json", "--html", "scan.html"]
    assert audit("scan", *arguments, cwd=folder).returncode == 1
    (folder / "train.py").unlink()
    return folder


@pytest.mark.parametrize("format", FORMATS)
def test_report_needs_only_the_saved_audit(scanned, format):
    done = audit("report", "audit.json", "--format", format, cwd=scanned)
    assert (done.returncode, done.stderr) == (1, "")
    assert "load-without-map-location" in done.stdout
    assert "../train.py" in done.stdout


def test_report_takes_the_shared_options(scanned):
    arguments = ["--format", "json", "--output", "again.json", "--html", "again.html", "--fail-on", "never"]
    assert audit("report", "audit.json", *arguments, cwd=scanned).returncode == 0
    assert (scanned / "again.json").read_bytes() == (scanned / "audit.json").read_bytes()
    assert (scanned / "again.html").read_bytes() == (scanned / "scan.html").read_bytes()


def test_report_does_not_replace_its_input(tmp_path):
    before = saved(tmp_path, samples.scan()).read_bytes()
    done = audit("report", "audit.json", "--output", "./audit.json", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "audit.json").read_bytes()) == (2, before)
    assert "would replace audit.json" in done.stderr
