"""The names in `auditor.pipeline`. The manual's examples of them are run in tests/docs."""

import shutil
import subprocess
import sys

import pytest

from auditor import pipeline, report
from auditor.cli.output import FORMATS
from tests.tools import CHECKOUT


def newly_imported(statement):
    program = f"import sys; before = set(sys.modules); {statement}; print(*sorted(set(sys.modules) - before))"
    return subprocess.check_output([sys.executable, "-c", program], text=True).split()


def test_importing_the_package_loads_nothing_else():
    assert newly_imported("import auditor.pipeline") == ["auditor", "auditor.pipeline"]


def test_a_saved_audit_can_be_read_without_the_scanner():
    loaded = newly_imported("from auditor.pipeline import load_audit, render")
    assert [
        name for name in loaded if name.startswith(("auditor.analysis", "auditor.dryrun", "libcst", "jinja2"))
    ] == []


@pytest.mark.parametrize("name", pipeline.__all__)
def test_a_name_is_there_and_in_the_manual(name):
    assert getattr(pipeline, name).__name__ == name
    assert name in dir(pipeline)
    assert f"`{name}" in (CHECKOUT / "docs/api.md").read_text(encoding="utf-8")


def test_a_misspelt_name_is_an_import_error():
    with pytest.raises(ImportError, match="dry_run"):
        from auditor.pipeline import dry_run  # noqa: F401


def test_the_api_has_the_formats_of_the_command():
    assert tuple(FORMATS) == report.FORMATS


def test_a_wrong_format_or_threshold_is_a_usage_error():
    # `summary` is a module beside the formats.
    with pytest.raises(pipeline.UsageError, match="there is no format `summary`; the formats are text, json"):
        pipeline.render(pipeline.Audit(), "summary")
    with pytest.raises(pipeline.UsageError, match="not `warnings`"):
        pipeline.Audit().exit_status("warnings")


def test_one_path_need_not_be_in_a_list(tmp_path, monkeypatch):
    for name in ("train.py", "other.py"):
        shutil.copy(CHECKOUT / "fixtures/demo/train.py", tmp_path / name)
    monkeypatch.chdir(tmp_path)
    result = pipeline.fix("train.py", unsafe=True)
    assert (result.outcome, list(result.changes.after), result.exit_status("error")) == ("applied", ["train.py"], 0)


def test_a_path_may_be_a_plain_string(tmp_path, monkeypatch):
    for name in ("train.py", "other.py"):
        (tmp_path / name).write_text("import torch\nprint(torch)\n")
    monkeypatch.chdir(tmp_path)
    assert [job.path for job in pipeline.scan("train.py", root=".").jobs] == ["train.py"]
    for run in (pipeline.dryrun, pipeline.estimate):
        with pytest.raises(pipeline.UsageError, match=r"missing\.py"):
            run("missing.py", root=".")
