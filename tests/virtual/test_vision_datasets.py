import subprocess

import pytest

from tests.virtual.harness import PYTHON, Checked, checks_in


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    question = "import importlib.util as util; exit(not util.find_spec('torchvision'))"
    if subprocess.run([PYTHON, "-c", question], check=False).returncode:
        pytest.skip("the job's interpreter has no torchvision")
    return Checked(tmp_path_factory.mktemp("vision"), "vision_datasets.py", stand_ins=True, devices=1)


@pytest.mark.parametrize("check", checks_in("vision_datasets.py"))
def test_check(checked, check):
    checked.assert_passed(check)


def test_a_data_set_is_one_stand_in(checked):
    names = [each.name for each in checked.audit.run.stand_ins]
    assert [name for name in names if "Food101" in name] == ["torchvision's Food101 (train)"]
    assert not [note for note in checked.audit.run.notes if "could not" in note]
