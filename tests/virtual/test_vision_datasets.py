import subprocess

import pytest

from tests.dryrun.harness import write
from tests.virtual.harness import PYTHON, Checked, checks_in, dry_run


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


def test_cocos_annotations_and_their_images(tmp_path):
    source = """
        from torchvision.datasets import CocoDetection
        train, held_out = (CocoDetection(f"coco/{one}", f"coco/instances_{one}2017.json") for one in ("train", "val"))
        image, objects = train[0]
        assert (len(train), len(held_out), image.size) == (1024, 64, (256, 256))
        assert train.ids[:64] != held_out.ids
        assert all(train.coco.annToMask(each).sum() == each["area"] for each in objects) and objects
    """
    run = dry_run(write(tmp_path, source), stand_ins=True, devices=1, backend="cpu").run
    if "No module named" in (run.reason or ""):
        pytest.skip("the job's interpreter lacks torchvision or pycocotools")
    assert run.outcome == "completed", run.error
    assert "coco/instances_train2017.json" in {each.name for each in run.stand_ins}
