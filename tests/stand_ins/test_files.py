import numpy as np
import pytest

from auditor.probe.stand_ins._missing import LFS_POINTER
from tests.dryrun.harness import run_job, write
from tests.virtual.harness import Checked, checks_in


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    write(folder, "a real photo", "data/photos/real.jpg")
    for name in ("real", "deleted"):
        np.save(folder / f"data/{name}.npy", [1, 2, 3])
    (folder / "data/pointer.npy").write_bytes(LFS_POINTER + b"oid sha256:0\nsize 1000\n")
    return folder


@pytest.fixture(scope="module")
def checked(folder):
    return Checked(folder, "missing_files.py", stand_ins=True, command="torchrun --nproc_per_node 2 missing_files.py")


@pytest.mark.parametrize("check", checks_in("missing_files.py"))
def test_check(checked, check):
    checked.assert_passed(check)


def test_the_users_folder_is_unchanged(checked, folder):
    files = {str(path.relative_to(folder / "data")) for path in (folder / "data").rglob("*")}
    assert files == {"photos", "photos/real.jpg", "real.npy", "deleted.npy", "pointer.npy"}
    assert (folder / "data/pointer.npy").read_bytes().startswith(LFS_POINTER)
    assert not (folder / "needed").exists()


def test_a_folder_of_files_is_one_stand_in_and_no_write_of_the_jobs(checked):
    run = checked.audit.run
    names = [each.name for each in run.stand_ins]
    assert [name for name in names if name.startswith("/no/such/data/train/")] == ["/no/such/data/train/*/*.jpg"]
    assert {"data/train.bin", "data/pointer.npy", "data/named/*.jpg"} <= set(names)
    assert "data/real.npy" not in names
    assert not [note for note in run.notes if "could not" in note]
    assert checked.audit.findings == []


def test_nothing_is_made_up_without_the_option(tmp_path):
    run, _ = run_job(write(tmp_path, "open('data/x.npy')"))
    assert (run.outcome, run.stand_ins) == ("crashed", [])
