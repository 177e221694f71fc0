"""The simulation does what a script may expect of real GPUs."""

import pytest

from tests.virtual.harness import Checked, checks_in, completed, grid


@pytest.fixture(scope="module")
def one_process(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    return Checked(folder, "one_process.py", gpu="h100-80gb", command="python one_process.py")


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return Checked(tmp_path_factory.mktemp("two"), "two_ranks.py")


@pytest.mark.parametrize("check", checks_in("one_process.py"))
def test_in_one_process(one_process, check):
    one_process.assert_passed(check)


def test_one_process_may_use_every_gpu_and_is_told_what_was_changed(one_process):
    audit = completed(one_process.audit)
    assert grid(audit) == {0: {0: True, 1: True}}
    assert "`torch.compile` was turned off, and the code ran eagerly." in audit.run.notes
    assert [(gpu.index, gpu.name) for gpu in audit.run.gpus] == [(i, "NVIDIA H100 80GB HBM3") for i in (0, 1)]


@pytest.mark.parametrize("check", checks_in("two_ranks.py"))
def test_on_two_ranks(two_ranks, check):
    two_ranks.assert_passed(check)


def test_correct_ranks_leave_no_stray(two_ranks):
    assert grid(completed(two_ranks.audit)) == {0: {0: True}, 1: {1: True}}
