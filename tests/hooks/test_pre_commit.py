"""The pre-commit hook, installed by pre-commit itself."""

import subprocess
import sys

import pytest

from tests.review.comments.fake_host import Repository
from tests.tools import CHECKOUT


@pytest.mark.slow
def test_try_repo_installs_the_hook_and_it_fails_on_a_finding(clone, environment, tmp_path):
    project = Repository(tmp_path / "project", environment)
    script = CHECKOUT / "fixtures/rules/load-without-map-location/resume.py"
    project.commit({"train.py": script.read_text(), "notes.txt": "not Python ("})
    done = subprocess.run(
        [sys.executable, "-m", "pre_commit", "try-repo", clone, "training-auditor", "--all-files"],
        cwd=project.folder,
        env=environment | {"PRE_COMMIT_HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert "- exit code: 1\n" in done.stdout, done.stdout + done.stderr
    assert "[load-without-map-location]" in done.stdout
    assert "Scanned 1 file" in done.stdout
    assert done.returncode == 1
