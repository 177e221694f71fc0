import pytest

from auditor.frameworks.releases import NEWEST
from auditor.model.errors import UsageError
from auditor.sources.versions.resolving import Resolved, resolve_versions

LOCK = """
version = 1
[[package]]
name = "torchvision"
version = "0.16.0"
dependencies = [{ name = "torch" }]
[[package]]
category = "main"
name = "torch"
version = "2.1.0+cu118"
[package.metadata]
version = "9"
"""
POETRY = "[tool.poetry.dependencies]\ntorch = "


def resolve(root, script="train.py", assume=()):
    return resolve_versions(root, root / script, assume)


def test_without_pins_the_newest_known_releases_hold(tmp_path):
    resolved = resolve(tmp_path)
    assert list(resolved) == ["torch", "lightning", "transformers", "accelerate", "deepspeed", "peft"]
    assert resolved == {name: Resolved(version, "newest", "") for name, version in NEWEST.items()}


@pytest.mark.parametrize(
    ("name", "text", "version"),
    [
        ("uv.lock", LOCK, "2.1.0"),
        ("poetry.lock", LOCK + '[[package]]\nname = "torch"\nversion = "2.3.1"\n', "2.3.1"),
        ("Pipfile.lock", '{"default": {"torch": {"version": "==1.9.0"}}}', "1.9.0"),
        ("Pipfile", '[packages]\ntorch = "<1.9"', "1.8.1"),
        ("requirements.txt", "Torch[opt] == 2.0.1+cu118  # note", "2.0.1"),
        ("requirements.txt", "torch==2.0.1 \\\n  --hash=sha256:ab", "2.0.1"),
        ("requirements.txt", "torch==2.0.1\r\n".encode("utf-16"), "2.0.1"),
        ("requirements.txt", "torch>=1.8,<2", "1.13.1"),
        ("requirements.txt", "torch<2.2.2", "2.2.1"),
        ("requirements.txt", "torch~=2.1.0", "2.1.2"),
        ("requirements.txt", "torch>=1.8", NEWEST["torch"]),
        ("requirements.txt", "torch==9.1", "9.1"),
        ("requirements.txt", "torch>9.1,<10", "9.1.1"),
        ("requirements.txt", "torch==2.2.0.dev20231010", "2.2.0"),
        ("requirements.txt", "torch==2.0; sys_platform=='darwin'\ntorch==2.4; sys_platform=='linux'", "2.4.0"),
        ("requirements.txt", "torch @ https://example.org/torch-2.1.1%2Bcu118-cp311-cp311-linux_x86_64.whl", "2.1.1"),
        ("requirements.txt", "git+https://example.org/pytorch/pytorch.git@v2.3.0", "2.3.0"),
        ("requirements-gpu.txt", "torch==1.12.*", "1.12.1"),
        ("pyproject.toml", "[project]\ndependencies = ['torch<2.1']", "2.0.1"),
        ("pyproject.toml", "[project.optional-dependencies]\ngpu = ['torch<2.1']", "2.0.1"),
        ("pyproject.toml", "[dependency-groups]\ngpu = [{include-group = 'a'}, 'torch<2.1']", "2.0.1"),
        ("pyproject.toml", POETRY + "'^1.9'", "1.13.1"),
        ("pyproject.toml", POETRY + "'~1.9'", "1.9.1"),
        ("pyproject.toml", POETRY + "'1.9.0'", "1.9.0"),
        ("pyproject.toml", POETRY + "{version = '>=1.8 <1.10 || 2.0.*', source = 'a'}", "2.0.1"),
        ("setup.cfg", "[options]\ninstall_requires =\n  numpy\n  torch<1.8", "1.7.1"),
        ("environment.yml", "dependencies:\n- pytorch=1.10", "1.10.2"),
        ("environment.yml", "dependencies:\n- pytorch::pytorch=1.12.0=py3.9_cuda11.3", "1.12.0"),
        ("environment.yml", "dependencies:\n- pytorch >=1.8,<=1.11", "1.11.0"),
        ("recon_env.yml", "dependencies:\n- pytorch=1.10 # for CUDA 11.3", "1.10.2"),
        ("environment.yaml", "dependencies:\n- pytorch=1.10\n- pip:\n  - torch==2.0.0", "2.0.0"),
    ],
)
def test_a_pin_gives_the_newest_release_that_it_allows(tree, name, text, version):
    assert resolve(tree({name: text}))["torch"] == Resolved(version, "pinned", name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "torch\ntorchvision==0.15\n# torch==1.0\ntorch=1.4\ntorch>3,<2\n-r gone.txt\n-r \0"),
        ("requirements.txt", "torch==1.4; nonsense"),
        ("pyproject.toml", "[project"),
        ("pyproject.toml", "project = 3\n" + POETRY + "'*'"),
        ("Pipfile.lock", "[1]"),
        ("setup.cfg", "torch==1.4"),
        ("environment.yml", "dependencies: [pytorch=1.4"),
        ("environment.yml", "dependencies: [pytorch3d=0.7, pytorch-cuda=11.8, pytorch]"),
    ],
)
def test_what_pins_nothing(tree, name, text):
    assert resolve(tree({name: text}))["torch"].origin == "newest"


def test_included_files_are_followed_and_may_loop(tree):
    root = tree({"requirements.txt": "-r more/a.txt", "more/a.txt": "-r ../requirements.txt\npeft==0.4.0"})
    assert resolve(root)["peft"] == Resolved("0.4.0", "pinned", "more/a.txt")


def test_ranges_narrow_each_other_and_a_lock_outranks_them(tree):
    root = tree({"requirements.txt": "torch>=1.8", "setup.cfg": "[options]\ninstall_requires = torch<2"})
    assert resolve(root)["torch"] == Resolved("1.13.1", "pinned", "setup.cfg")
    assert resolve(tree({"uv.lock": LOCK}))["torch"] == Resolved("2.1.0", "pinned", "uv.lock")


def test_each_framework_comes_from_the_nearest_folder_within_the_root(tree):
    top = tree(
        {
            "requirements.txt": "deepspeed==0.9.0",
            "root/requirements.txt": "torch==1.9.0\npeft==0.4.0",
            "root/a/requirements.txt": "torch==2.0.0\npeft",
            "root/b/requirements.txt": "accelerate==0.20.0",
        }
    )
    resolved = resolve(top / "root", "a/deep/train.py")
    assert {name: found.source for name, found in resolved.items() if found.origin == "pinned"} == {
        "torch": "a/requirements.txt",
        "peft": "requirements.txt",
    }


@pytest.mark.parametrize(("module", "version"), [("lightning", "2.1.0"), ("pytorch_lightning", "2.5.0")])
def test_of_two_lightnings_the_imported_one_counts(tree, module, version):
    root = tree({"requirements.txt": "pytorch-lightning==2.5.0\nlightning==2.1.0", "train.py": f"import {module}"})
    assert resolve(root)["lightning"].version == version


def test_an_edited_pin_is_seen(tree):
    assert resolve(tree({"requirements.txt": "torch==1.9.0"}))["torch"].version == "1.9.0"
    assert resolve(tree({"requirements.txt": "torch==1.9.1"}))["torch"].version == "1.9.1"


@pytest.mark.parametrize(
    ("written", "version"),
    [("lightning==2.1", "2.1.0"), ("pytorch_lightning==1.6.5", "1.6.5"), ("pytorch-lightning<2", "1.9.5")],
)
def test_the_last_assumption_outranks_pins(tree, written, version):
    root = tree({"requirements.txt": "lightning==2.4.0"})
    assert resolve(root, assume=["lightning==2.0", written])["lightning"] == Resolved(version, "assumed", written)


@pytest.mark.parametrize("written", ["", "lightning", "lightning=2.1", "lightning==new", "jax==0.4", "torch>3,<2"])
def test_a_bad_assumption_is_named(tmp_path, written):
    with pytest.raises(UsageError, match=f"cannot assume `{written}`"):
        resolve(tmp_path, assume=[written])
