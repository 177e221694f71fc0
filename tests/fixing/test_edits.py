"""Fixes in the layouts and encodings that people really use."""

import ast
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from auditor.fixing.changeset import plan_changes
from auditor.model.errors import UsageError
from auditor.pipeline.fixing import fix
from auditor.pipeline.scanning import scan

START = """\
import os, torch
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
model = torch.nn.Linear(2, 2).cuda()
if os.environ["RANK"] == "0":
    torch.save(model.state_dict(), "last.pt")
"""
LOAD = 'model.load_state_dict(torch.load("last.pt"))'
LOADED = 'model.load_state_dict(torch.load("last.pt", map_location="cpu"))'


def fixed(tmp_path, source, **options):
    script = tmp_path / "train.py"
    script.write_bytes(source if isinstance(source, bytes) else source.encode())
    result = fix([script], root=tmp_path, **options)
    assert not result.objections
    assert result.changes.fixed or result.audit.findings
    return script.read_bytes() if isinstance(source, bytes) else script.read_bytes().decode()


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("torch.load((path))", 'torch.load((path), map_location="cpu")'),
        ("torch.load(path,)", 'torch.load(path, map_location="cpu",)'),
        ('torch.load("é,)#/" + path)', 'torch.load("é,)#/" + path, map_location="cpu")'),
        ("torch.load(\n    path  # (why, though\n)", 'torch.load(\n    path, map_location="cpu"  # (why, though\n)'),
        ("torch.load(\n\tpath,  # why\n)", 'torch.load(\n\tpath,  # why\n\tmap_location="cpu",\n)'),
        ("torch.load(path, map_location = None)", 'torch.load(path, map_location="cpu")'),
        ("torch.load(path, f=lambda a, b: a)", 'torch.load(path, f=lambda a, b: a, map_location="cpu")'),
        ("torch.load(path, **{})", None),
        ("torch.load(path, None)", None),
        ("torch.load(path, map_location=(None or None))", None),
    ],
)
def test_a_keyword_is_added_in_the_calls_own_layout(tmp_path, call, expected):
    result = fixed(tmp_path, f"{START}state = {call}\nmodel.load_state_dict(state)\n")

    assert result == f"{START}state = {expected or call}\nmodel.load_state_dict(state)\n"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("auto_select_gpus=True, devices=2", "devices=2"),
        ("devices=2, auto_select_gpus=(True)", "devices=2"),
        ("\n    devices=2,\n    auto_select_gpus=True,\n    max_epochs=1,\n", "\n    devices=2,\n    max_epochs=1,\n"),
        ("\n    devices=2,\n    auto_select_gpus=True,  # kept\n", "\n    devices=2,\n    # kept\n"),
        ("devices=2,\n    auto_select_gpus=True", "devices=2,\n    "),
    ],
)
def test_a_keyword_is_removed_and_comments_stay(tmp_path, arguments, expected):
    template = "import lightning\nlightning.Trainer({}).fit(model)\n"

    assert fixed(tmp_path, template.format(arguments)) == template.format(expected)


@pytest.mark.parametrize(
    "enabling",
    [
        "if big: model.gradient_checkpointing_enable()",
        "model.gradient_checkpointing_enable(); model.cuda()",
        "(lambda: model.gradient_checkpointing_enable())()",
    ],
)
def test_no_line_is_added_beside_a_statement_that_shares_its_own(tmp_path, enabling):
    source = f"from transformers import AutoModel\nmodel = AutoModel.from_pretrained('a')\n{enabling}\n"
    source += "for batch in loader:\n    model(batch).loss.backward()\n"

    assert fixed(tmp_path, source, unsafe=True) == source


def test_a_sum_that_may_be_a_plain_number_is_not_detached(tmp_path):
    source = """\
import torch
model, total = torch.nn.Linear(1, 1), 0
for batch in loader:
    loss = model(batch).sum()
    loss.backward()
    total += 2 * (loss if batch.any() else 0)
"""

    assert fixed(tmp_path, source, unsafe=True) == source


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "latin-1", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    comment=st.text("aé ü#'\"\t\x0c,()", max_size=12),
    ends_the_last_line=st.booleans(),
)
def test_every_other_byte_is_kept(tmp_path, encoding, line_end, comment, ends_the_last_line):
    def saved(statement):
        header = "" if encoding.startswith("utf") else f"# coding: {encoding}\n"
        text = f'{header}{START}é = "é"; {statement}  # {comment}' + "\n" * ends_the_last_line
        # Python itself looks for a declaration only in lines that end with a newline.
        return text.replace("\n", line_end if encoding.startswith("utf") or line_end != "\r" else "\n").encode(encoding)

    ast.parse(saved(LOAD))

    assert fixed(tmp_path, saved(LOAD)) in (saved(LOADED), saved(LOADED.replace('"cpu"', "'cpu'")))


def test_an_added_line_ends_as_its_neighbours_do(tmp_path):
    source = b"import torch\r\ntorch.distributed.init_process_group('nccl')\r\n"

    assert fixed(tmp_path, source, unsafe=True) == (
        b"import os\r\nimport torch\r\ntorch.cuda.set_device(int(os.environ.get('LOCAL_RANK', 0)))\r\n"
        b"torch.distributed.init_process_group('nccl')\r\n"
    )


@pytest.mark.parametrize("source", [f"{START}{LOAD}", f"\ufeff{START}{LOAD}\n".replace("\n", "\r\n")])
def test_git_applies_the_diff(tmp_path, source):
    (tmp_path / "train.py").write_bytes(source.encode())
    changes = fix([tmp_path], root=tmp_path, check=True).changes
    assert (tmp_path / "train.py").read_bytes() == source.encode()

    subprocess.run(["git", "apply"], input=changes.diff().encode(), cwd=tmp_path, check=True, capture_output=True)

    assert (tmp_path / "train.py").read_bytes() == source.replace(LOAD, LOADED).encode()


def test_the_mode_and_a_link_are_kept(tmp_path):
    script, link = tmp_path / "real.txt", tmp_path / "train.py"
    script.write_text(f"{START}{LOAD}\n")
    script.chmod(0o750)
    link.symlink_to(script)

    fix([link], root=tmp_path)

    assert (link.is_symlink(), script.stat().st_mode & 0o777, script.read_text()) == (True, 0o750, f"{START}{LOADED}\n")


@pytest.mark.parametrize("make_link", [Path.symlink_to, Path.hardlink_to])
def test_a_file_with_two_names_is_fixed_once(tmp_path, make_link):
    script, twin = tmp_path / "train.py", tmp_path / "link.py"
    script.write_text(f"{START}{LOAD}\n")
    make_link(twin, script)

    result = fix([tmp_path], root=tmp_path)

    assert (result.exit_status(), len(result.changes.after)) == (0, 1)
    assert (script.read_text(), twin.samefile(script)) == (f"{START}{LOADED}\n", True)


def test_the_diff_names_the_file_behind_a_link(tmp_path):
    (tmp_path / "train.py").write_text(f"{START}{LOAD}\n")
    (tmp_path / "link.py").symlink_to("train.py")

    assert fix([tmp_path / "link.py"], root=tmp_path, check=True).changes.diff().startswith("--- a/train.py\n")


def test_a_read_only_file_is_refused(tmp_path):
    (tmp_path / "train.py").write_text(f"{START}{LOAD}\n")
    (tmp_path / "train.py").chmod(0o444)

    result = fix([tmp_path], root=tmp_path)

    assert [why for _, why in result.changes.refused] == ["the file is read-only"]
    assert (tmp_path / "train.py").read_text() == f"{START}{LOAD}\n"


def test_if_one_file_changed_meanwhile_none_is_fixed(tmp_path):
    for name in ("a.py", "b.py"):
        (tmp_path / name).write_text(f"{START}{LOAD}\n")
    changes = plan_changes(tmp_path, scan([tmp_path], root=tmp_path, merge=False).findings)
    (tmp_path / "b.py").write_text("edited = True\n")

    with pytest.raises(UsageError, match=r"b\.py changed"):
        changes.apply()

    assert [(tmp_path / name).read_text() for name in ("a.py", "b.py")] == [f"{START}{LOAD}\n", "edited = True\n"]
