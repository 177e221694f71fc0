"""A file that cannot be read, or a rule that fails, costs only itself and is reported."""

import os
from dataclasses import replace

import pytest

from auditor.model.errors import UsageError
from auditor.pipeline.scanning import scan
from auditor.rule.registry import all_rules
from auditor.sources.saved_audit import load_audit
from tests.inputs.capped import capped_scan
from tests.inputs.jobs import DEEPSPEED, FAULT, HYDRA, TRAIN, left_out, rules_of

# How to make one, and what the audit says of it.
OBSTACLES = {
    "pipe": (os.mkfifo, "not a regular file"),
    "loop": (lambda path: path.symlink_to(path.name), "too many levels of symbolic links"),
    "device": (lambda path: path.symlink_to("/dev/zero"), "not a regular file"),
    "forbidden": (lambda path: path.touch(0), "permission denied"),
}
PROJECT = {
    "train.py": f"{TRAIN}    import helper\n",
    "engine.py": DEEPSPEED,
    "composed.py": HYDRA,
    "conf/job.yaml": "defaults:\n  - model: small\n",
    "conf/model/large.yaml": "",
    "run.sh": "source env.sh\ntorchrun --nproc_per_node 2 train.py\n",
    "requirements.txt": "-r more.txt\n",
}
USED = ["helper.py", "ds.json", "conf/model/small.yaml", "env.sh", "more.txt", "README.md", "Makefile"]
FOUND_IN_A_FOLDER = ["other.py", "other.ipynb", "other.sh", "other.yaml", "uv.lock"]
ONLY_CONTEXT = ["notes.md", ".gitignore", ".python-version"]


@pytest.fixture(params=OBSTACLES)
def obstacle(request):
    return OBSTACLES[request.param]


@pytest.mark.parametrize(
    ("named", "reported"),
    [((), USED + FOUND_IN_A_FOLDER), (("run.sh", "engine.py", "composed.py"), [*USED, "uv.lock"])],
    ids=["folder", "jobs"],
)
def test_in_every_place_that_a_scan_reads(tree, obstacle, named, reported):
    root, (make, reason) = tree(PROJECT), obstacle
    for name in USED + FOUND_IN_A_FOLDER + ONLY_CONTEXT:
        make(root / name)

    audit = capped_scan(root, *named)

    said = left_out(audit)
    assert rules_of(audit) == [FAULT]
    assert [name for name in reported if not any(name in line and reason in line for line in said)] == []
    assert [line for line in said if reason not in line] == []


@pytest.mark.parametrize("name", ["scripts/run.sh", "train.mk"])
def test_one_that_may_start_a_named_script(tree, obstacle, name):
    root, (make, reason) = tree({"train.py": TRAIN, "scripts/notes.txt": ""}), obstacle
    make(root / name)

    assert left_out(capped_scan(root, "train.py")) == [f"In {name}, launch commands could not be looked for: {reason}."]


@pytest.mark.parametrize("named", [(), ("train.py",)], ids=["folder", "script"])
@pytest.mark.parametrize("hidden", ["scripts", "scripts/run.sh"])
def test_a_baseline_keeps_what_an_unreadable_launch_explained(tree, named, hidden):
    job = "import torch\nmodel = torch.nn.Linear(1, 1).to('cuda:0')\nmodel(torch.ones(1)).sum().backward()\nprint(1)\n"
    root = tree({"train.py": job, "scripts/run.sh": "torchrun --nproc_per_node 2 train.py\n"})
    baseline = root / "accepted.json"
    options = {"baseline": baseline, "save_baseline": baseline.write_text}
    capped_scan(root, *named, **options)
    accepted = baseline.read_text()
    (root / hidden).chmod(0)
    try:
        audit = capped_scan(root, *named, **options)
    finally:
        (root / hidden).chmod(0o700)

    assert "train.py" in accepted
    assert (baseline.read_text(), [hidden in line for line in left_out(audit)]) == (accepted, [True])


def test_a_named_one_fails_the_scan(tree, obstacle):
    root, (make, reason) = tree({"train.py": TRAIN}), obstacle
    names = ["a.ipynb", "a.json", "a.py", "a.sh"]
    for name in names:
        make(root / name)

    audit = capped_scan(root, "train.py", *names)

    assert (rules_of(audit), audit.exit_status()) == ([FAULT], 2)
    assert left_out(audit) == [f"{name}: {reason}" for name in names]


@pytest.mark.parametrize("name", ["audit.toml", "pyproject.toml", "accepted.json"])
def test_a_scan_does_not_go_on_without_its_settings_or_baseline(tree, obstacle, name):
    root, (make, reason) = tree({"train.py": TRAIN}), obstacle
    make(root / name)

    with pytest.raises(UsageError, match=f"{name}: {reason}$"):
        capped_scan(root, baseline=root / "accepted.json")


@pytest.mark.parametrize(("kind", "cause"), [("loop", "symbolic links"), ("device", "the limit for a saved audit")])
def test_a_saved_audit(tmp_path, kind, cause):
    OBSTACLES[kind][0](tmp_path / "audit.json")

    with pytest.raises(UsageError, match=cause):
        load_audit(tmp_path / "audit.json")


def test_a_folder_that_may_not_be_entered(tree):
    root = tree({"train.py": TRAIN, "private/other.py": TRAIN})
    (root / "private").chmod(0)
    try:
        audit = capped_scan(root)
    finally:
        (root / "private").chmod(0o700)

    assert (rules_of(audit), left_out(audit)) == ([FAULT], ["private: permission denied"])


def test_links_that_give_a_file_endless_names(tree):
    includes = "-r a/requirements.txt\n-r b/requirements.txt\n"
    root = tree({"train.py": TRAIN, "requirements.txt": includes, "run.sh": "source a/run.sh\nsource b/run.sh\n"})
    for name in "ab":
        (root / name).symlink_to(".")

    assert rules_of(capped_scan(root)) == [FAULT]


def test_a_rule_that_fails(tree, monkeypatch):
    def check(timeline):
        raise KeyError("oops")

    failing = "all-ranks-write"
    monkeypatch.setitem(all_rules(), failing, replace(all_rules()[failing], check=check))
    root = tree({"train.py": TRAIN})

    audit = scan([root], root=root, jobs=1, cache=False)

    [gap] = audit.gaps
    assert rules_of(audit) == [FAULT]
    assert gap.startswith(f"The rule `{failing}` failed on train.py: KeyError('oops')")
