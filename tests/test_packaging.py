"""An editable install hides files that a wheel leaves out, so these tests build a real one."""

import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import Distribution
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
INSTALLED_AS = {"auditor": "auditor", "rules": "auditor_rules", "templates": "auditor_templates"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, since a build leaves files behind and reuses those of the one before."""
    copy = tmp_path_factory.mktemp("source")
    for folder in INSTALLED_AS:
        shutil.copytree(CHECKOUT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, copy)
    return copy


@pytest.fixture(scope="module")
def unpacked(source, tmp_path_factory):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    built = subprocess.run(command, cwd=source, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    (wheel,) = (source / "dist").glob("*.whl")
    target = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(target)
    return target


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.parametrize(("folder", "package"), INSTALLED_AS.items())
def test_the_wheel_holds_every_module_stub_and_template(source, unpacked, folder, package):
    assert files_in(unpacked / package) == files_in(source / folder)


def test_the_wheel_claims_no_other_top_level_name(unpacked):
    assert {path.name for path in unpacked.iterdir() if path.suffix != ".dist-info"} == set(INSTALLED_AS.values())


def test_the_wheel_declares_the_command_and_the_rule_pack(unpacked):
    entry_points = Distribution.at(next(unpacked.glob("*.dist-info"))).entry_points
    assert {(entry.group, entry.name, entry.value) for entry in entry_points} == {
        ("console_scripts", "audit", "auditor.cli:main"),
        ("auditor.rules", "builtin", "auditor_rules"),
    }


def test_torch_is_only_ever_an_extra(unpacked):
    requirements = Distribution.at(next(unpacked.glob("*.dist-info"))).requires
    assert [line for line in requirements if "torch" in line and "extra ==" not in line] == []


def test_the_wheel_renders_a_page_from_its_own_templates(unpacked, tmp_path):
    program = (
        "import auditor_templates; from auditor.model.audit import Audit; from auditor.report import html;"
        "print(auditor_templates.__file__, html.__file__, html.render(Audit()), sep='\\n')"
    )
    environment = os.environ | {"PYTHONPATH": str(unpacked)}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True)
    templates, renderer, page = printed.split("\n", 2)
    assert Path(templates).is_relative_to(unpacked)
    assert Path(renderer).is_relative_to(unpacked)
    assert page.startswith("<!doctype html>")
