import os
import shutil
import subprocess
from pathlib import Path

import pytest

from auditor.model.errors import UsageError
from auditor.sources.project import Project, find_root
from auditor.sources.settings import Settings


def listed(root, *paths, **settings):
    project = Project(root, Settings(**settings))
    return [project.relative(file) for file in project.python_files([root / path for path in paths or ["."]])]


def importers(root, name, **options):
    project = Project(root, Settings())
    return [project.relative(file) for file in project.importers([root / name], **options)]


@pytest.mark.parametrize("mark", [".git/HEAD", ".git", "pyproject.toml"])
def test_the_root_is_the_nearest_marked_folder(tree, mark):
    top = tree({"pyproject.toml": "", f"inner/{mark}": "", "inner/a/train.py": "", "other.py": ""})
    assert find_root([top / "inner/a/train.py"], None) == top / "inner"
    assert find_root([top / "inner"], None) == top / "inner"
    assert find_root([top / "inner/a/train.py", top / "other.py"], None) == top
    assert find_root([top / "inner/a/train.py", top / "mistyped.py"], None) == top / "inner"


def test_without_a_mark_the_root_is_the_scripts_folder(tree, monkeypatch):
    top = tree({"a/train.py": ""})
    monkeypatch.chdir(top)
    assert find_root([Path("a/train.py")], None) == top / "a"
    assert find_root([Path("a/no/such.py")], None) == top / "a"
    assert find_root([], None) == top


def test_a_given_root_is_used_and_must_be_a_folder(tree):
    top = tree({"a/pyproject.toml": "", "a/train.py": ""})
    assert find_root([top / "a/train.py"], top / "a/..") == top
    with pytest.raises(UsageError, match="does not exist"):
        find_root([], top / "b")
    with pytest.raises(UsageError, match="is not a folder"):
        find_root([], top / "a/train.py")


def test_installed_and_hidden_code_is_left_out(tree):
    foreign = ["py311/pyvenv.cfg", "py311/a.py", "c/conda-meta/history", "c/a.py", "x/site-packages/a.py", ".tox/a.py"]
    root = tree(dict.fromkeys([*foreign, "z.py", "env/gym.py", "notes.txt", "folder.py/b.py"], ""))
    assert listed(root) == ["env/gym.py", "folder.py/b.py", "z.py"]


def test_unit_tests_are_left_out_unless_they_are_asked_for(tree):
    units = {"tests/helper.py": "", "test_model.py": "import pytest\n", "io_test.py": "from unittest import mock\n"}
    root = tree({**units, "test.py": "import unittest\n", "test_on_coco.py": "import torch\n"})
    assert listed(root) == ["test.py", "test_on_coco.py"]
    assert listed(root, "tests", "test_model.py") == ["test_model.py", "tests/helper.py"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("folder", [".", "sub"])
def test_gitignore_is_read_as_git_reads_it(tree, folder):
    names = ["a.py", "top.py", "x_gen.py", "keep_gen.py", "out/a.py", "out/back.py", "data/a.py", "data/back.py"]
    root = tree(
        {
            **{prefix + name: "" for prefix in ("", "sub/") for name in names},
            ".gitignore": "/top.py\n*_gen.py\n!keep_gen.py\nout/\n!out/back.py\ndata/*\n!data/back.py\n!\n[z-a]",
            "sub/.gitignore": "!x_gen.py\n/a.py\n",
        }
    )
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    command = ["git", "ls-files", "--others", "--exclude-per-directory=.gitignore", f"{folder}/*.py"]
    by_git = subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout.split()
    assert "sub/x_gen.py" in by_git
    assert listed(root, folder) == sorted(by_git)


def test_a_folder_ignored_but_for_its_python_files_is_entered(tree):
    assert listed(tree({".gitignore": "*\n!*/\n!*.py\n", "a/b/c.py": ""})) == ["a/b/c.py"]


def test_exclude_outranks_gitignore(tree):
    root = tree({".gitignore": "!vendor\n", "vendor/a.py": "", "b.py": "", "c/old_b.py": ""})
    assert listed(root, exclude=("vendor", "old_*.py")) == ["b.py"]


def test_an_invalid_exclude_pattern_is_named(tmp_path):
    with pytest.raises(UsageError, match="invalid pattern: '!'"):
        Project(tmp_path, Settings(exclude=("!",)))


def test_what_is_named_is_included(tree):
    root = tree({".gitignore": "out/\n*_gen.py", "out/a.py": "", "out/b_gen.py": "", ".hidden/c.py": "", "train": ""})
    assert listed(root, "out/b_gen.py", "missing.py", "train", "train") == ["missing.py", "out/b_gen.py", "train"]
    assert listed(root, "out", ".hidden", exclude=("out",)) == [".hidden/c.py", "out/a.py"]


def test_no_paths_mean_the_current_folder_or_else_the_root(tree, monkeypatch):
    top = tree({"a/x.py": "", "b/y.py": ""})
    monkeypatch.chdir(top / "a")
    assert Project(top, Settings()).python_files([]) == [top / "a/x.py"]
    assert Project(top / "b", Settings()).python_files([]) == [top / "b/y.py"]


def test_links_cause_no_loop_and_no_duplicate(tree):
    root = tree({"a/train.py": ""})
    for link, target in {"a/up": "..", "b": "a", "self.py": "self.py", "broken.py": "gone.py"}.items():
        (root / link).symlink_to(target)
    assert listed(root) == ["a/train.py", "broken.py", "self.py"]
    assert listed(root, "b") == ["b/train.py"]


def test_a_folder_that_cannot_be_read_is_reported_once(tree, monkeypatch):
    root = tree({"a.py": ""})
    # Permissions do not stop root, but a path that is too long stops everyone.
    monkeypatch.chdir(root)
    for _ in range(20):
        Path("d" * 250).mkdir()
        os.chdir("d" * 250)
    project = Project(root, Settings())
    assert project.python_files([root]) == project.python_files([root]) == [root / "a.py"]
    assert [reason for _, reason in project.unlisted] == ["file name too long"]


def test_relative_names_can_be_written_as_json(tmp_path):
    project = Project(tmp_path / "root", Settings())
    assert project.relative(tmp_path / "beside.py") == "../beside.py"
    assert project.relative(tmp_path / "root" / os.fsdecode(b"caf\xe9.py")) == "caf\\xe9.py"


@pytest.mark.parametrize(
    "statement",
    [
        "import pkg.model",
        "import os, pkg.model as m",
        "from pkg import model",
        "from pkg import (\n    other,  # (first)\n    model as m,\n)",
        "from pkg \\\n    import model",
        "from pkg.model import *",
        "from . import model",
        "from .model import Net",
        "from ..pkg.model import Net",
        "def f():\n    import model",
        "if True: import pkg.model; pass",
        "importlib.import_module('pkg.model')",
    ],
)
def test_forms_of_import(tree, statement):
    root = tree({"src/pkg/__init__.py": "", "src/pkg/model.py": "", "src/pkg/user.py": statement})
    assert importers(root, "src/pkg/model.py") == ["src/pkg/user.py"]


@pytest.mark.parametrize(
    "statement", ["import models", "import keras.model", "import a as model", "# import model", "from .. import model"]
)
def test_look_alikes_of_an_import(tree, statement):
    assert importers(tree({"pkg/model.py": "", "pkg/user.py": statement}), "pkg/model.py") == []


def test_importing_a_module_runs_its_package(tree):
    root = tree({"pkg/__init__.py": "", "pkg/a.py": "", "train.py": "from pkg.a import f"})
    assert importers(root, "pkg/__init__.py") == ["train.py"]


def test_a_script_imports_the_module_beside_it(tree):
    root = tree({"a/util.py": "", "a/main.py": "import util", "b/util.py": "", "b/main.py": "import util"})
    assert importers(root, "a/util.py") == ["a/main.py"]


def test_importers_are_transitive_and_nearest_first(tree):
    root = tree(
        {
            "lib/core.py": "import lib.top",
            "lib/top.py": "import lib.wrapper",
            "lib/wrapper.py": "import lib.core",
            "apps/far/user.py": "import lib.core",
            "unrelated.py": "import os",
        }
    )
    assert importers(root, "lib/core.py") == ["lib/wrapper.py", "apps/far/user.py", "lib/top.py"]
    assert importers(root, "lib/core.py", limit=1) == ["lib/wrapper.py"]
