"""The quick way to torch's version gives the answer that `importlib.metadata` does."""

import os
import sys

import pytest

from auditor.dryrun.interpreter import find_interpreter
from tests.dryrun.harness import write


@pytest.mark.parametrize(
    ("metadata", "version"),
    [
        ("torch-2.4.1+cu121.dist-info/METADATA", "2.4.1+cu121"),
        ("torch-2.5.0a0_git1a2b.dist-info/METADATA", "2.5.0a0+git1a2b"),
        ("torch-2.3.0-py3.11.egg-info/PKG-INFO", "2.3.0"),
        ("torch.egg-info/PKG-INFO", "2.6.0a0"),
    ],
)
def test_the_first_torch_on_the_path_gives_the_version(tmp_path, metadata, version):
    write(tmp_path, "Name: torchvision\nVersion: 0.1\n", "first/torchvision-0.1.dist-info/METADATA")
    write(tmp_path, f"Name: torch\nVersion: {version}\n", f"second/{metadata}")
    path = os.pathsep.join(str(tmp_path / folder) for folder in ("missing", "first", "second"))
    assert find_interpreter(sys.executable, tmp_path, {**os.environ, "PYTHONPATH": path}).torch_version == version
