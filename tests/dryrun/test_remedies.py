"""A run that cannot start says what would let it."""

import pytest

from tests.dryrun.harness import run_job, write


def test_one_message_lists_every_missing_package(tmp_path):
    write(tmp_path, "import absent_in_helper\nfrom . import sibling\n", "vendor/helpers/__init__.py")
    write(tmp_path, "from absent_in_sibling.layers import Block\n", "vendor/helpers/sibling.py")
    write(tmp_path, "import absent_and_never_imported\n", "unused.py")
    script = write(
        tmp_path,
        """
        import json, sys, typing
        sys.path.append("vendor")
        import absent_first
        import helpers
        try:
            import absent_and_optional
        except ImportError:
            pass
        if typing.TYPE_CHECKING:
            import absent_for_types

        def log():
            import absent_in_function

        if __name__ == "__main__":
            import absent_in_main
        """,
    )
    run, _ = run_job(script)
    needed = "`absent_first`, `absent_in_helper`, `absent_in_main`, `absent_in_sibling`."
    assert run.outcome == "crashed"
    assert f"lacks these packages that the job imports: {needed}" in run.reason
    assert "may not run import these, which are missing: `absent_in_function`." in run.reason


def test_a_name_that_a_package_lacks_is_no_missing_package(tmp_path):
    run, _ = run_job(write(tmp_path, "from json import absent"))
    assert "cannot import name" in run.reason
    assert "lacks" not in run.reason


@pytest.mark.parametrize(
    ("source", "is_offered"),
    [
        ("open('data/train.jsonl')", True),
        ("import os\nassert os.path.isdir('images')", True),
        ("raise RuntimeError('Dataset not found or corrupted. You can use download=True')", True),
        ("{}['label']", False),
    ],
)
def test_stand_ins_are_offered_for_missing_inputs(tmp_path, source, is_offered):
    run, _ = run_job(write(tmp_path, source))
    assert run.outcome == "crashed"
    assert ("`--stand-ins`" in run.reason) is is_offered
    assert run.stand_ins == []


def test_stand_ins_are_offered_at_the_cap_on_ram(tmp_path):
    run, _ = run_job(write(tmp_path, "import time\nheld = b'x' * 300_000_000\ntime.sleep(200)"), max_ram=100 << 20)
    assert run.stopped_by == "ram-cap"
    assert "`--stand-ins` makes the model small" in run.reason


def test_an_error_is_named_though_the_job_has_its_own_hook(tmp_path):
    run, _ = run_job(write(tmp_path, "import sys\nsys.excepthook = lambda *error: None\nopen('train.csv')"))
    assert "raised FileNotFoundError at train.py:3" in run.reason
    assert "`--stand-ins`" in run.reason
