"""An editable install hides what a real one leaves out, so these tests build a wheel and install as a user does."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import Distribution, distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.hooks.published import bare_environment, publish
from tests.tools import CHECKOUT

INSTALLED_AS = {"auditor": "auditor", "rules": "auditor_rules", "templates": "auditor_templates"}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return bare_environment(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def run(environment, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")

    def output_of(*command, status=0, cwd=outside):
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return output_of


@pytest.fixture(scope="module")
def source(tmp_path_factory, environment):
    """A copy, since a build leaves files behind and reuses those of the one before."""
    return publish(tmp_path_factory.mktemp("source") / "training-auditor", environment)


@pytest.fixture(scope="module")
def wheel(source, run):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    (built,) = (source / "dist").glob("*.whl")
    return built


@pytest.fixture(scope="module")
def unpacked(wheel, tmp_path_factory):
    target = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(target)
    return target


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, source, run, tmp_path_factory):
    """The `bin` of a new environment that holds the auditor and what it requires, and nothing else."""
    home = tmp_path_factory.mktemp("installed")
    venv.create(home, symlinks=True)
    origin = request.getfixturevalue("wheel") if request.param == "wheel" else f"git+{source.as_uri()}"
    run(sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--quiet", origin)
    return home / "bin"


@pytest.fixture(scope="module")
def training_python(tmp_path_factory):
    """A new environment with only torch and what it requires. They are linked, since a CUDA build takes gigabytes."""
    home = tmp_path_factory.mktemp("training")
    venv.create(home, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    for name, target in top_level_files("torch").items():
        (packages / name).symlink_to(target)
    return home / "bin/python"


def top_level_files(name):
    found = distribution(name)
    files = {top: found.locate_file(top) for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}}
    for requirement in map(Requirement, found.requires or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            files |= top_level_files(requirement.name)
    return files


def importable(run, python, *modules):
    program = "import importlib.util, sys; print(*filter(importlib.util.find_spec, sys.argv[1:]))"
    return run(python, "-c", program, *modules).split()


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


def test_an_install_without_torch_scans_and_writes_a_page(installed, run, tmp_path):
    assert importable(run, installed / "python", "torch", "numpy", "auditor") == ["auditor"]
    location = run(installed / "python", "-c", "import auditor; print(auditor.__file__)")
    assert Path(location.strip()).is_relative_to(installed.parent)

    shutil.copy(CHECKOUT / "fixtures/demo/train.py", tmp_path)
    options = ("--no-cache", "--format", "json", "--html", "audit.html")
    audit = json.loads(run(installed / "audit", "scan", "train.py", *options, status=1, cwd=tmp_path))
    assert [finding["rule"] for finding in audit["findings"]] == ["cuda-before-set-device", "unbounded-tensor-list"]
    assert (audit["gaps"], audit["files"]["skipped"]) == ([], [])
    assert "Found 2 warnings" in (tmp_path / "audit.html").read_text(encoding="utf-8")


def test_it_dry_runs_a_job_whose_environment_lacks_the_auditor(installed, training_python, run, tmp_path):
    assert importable(run, training_python, "torch", "msgspec", *INSTALLED_AS.values()) == ["torch"]

    shutil.copy(CHECKOUT / "tests/docs/sample/one_gpu.py", tmp_path / "train.py")
    options = ("--python", training_python, "--backend", "virtual", "--format", "json")
    audit = json.loads(run(installed / "audit", "dryrun", "train.py", *options, status=1, cwd=tmp_path))
    assert (audit["run"]["outcome"], audit["run"]["steps"]) == ("completed", 5), audit["run"]
    assert audit["run"]["command"][0] == str(training_python)
    assert [(one["rule"], one["verdict"]) for one in audit["findings"]] == [("unbounded-tensor-list", "confirmed")]


def test_a_dry_run_without_torch_names_the_option(installed, run, tmp_path):
    shutil.copy(CHECKOUT / "fixtures/demo/train.py", tmp_path)
    options = ("--python", installed / "python", "--devices", "2", "--format", "json")
    audit = json.loads(run(installed / "audit", "dryrun", "train.py", *options, status=1, cwd=tmp_path))
    assert f"{installed / 'python'} lacks these packages that the job imports: `torch`" in audit["run"]["reason"]
