import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[2] / "fixtures"
# Between them: imports, library code, configs, launch scripts and pins.
FAMILIES = ("ds-batch-mismatch", "nproc-devices-mismatch", "import-time-cuda", "accelerate-config-conflict")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AUDIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def write(tmp_path):
    def write_files(files):
        """None deletes a file. Gives the root."""
        for name, text in files.items():
            path = tmp_path / "project" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(text)
        return tmp_path / "project"

    return write_files


@pytest.fixture(scope="module")
def monorepo(tmp_path_factory):
    root = tmp_path_factory.mktemp("monorepo")
    for family in FAMILIES:
        shutil.copytree(FIXTURES / "rules" / family, root / family)
    return root
