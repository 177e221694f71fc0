import re

import pytest

from auditor.dryrun.plan import Request
from auditor.model.errors import UsageError
from auditor.probe.sample_text import Field, parse_sample
from tests.dryrun.harness import write
from tests.estimate.harness import estimated
from tests.virtual.harness import Checked, checks_in, dry_run


def test_the_grammar():
    assert parse_sample("float32[3, 32,32] ,int64 < 10") == [
        Field(None, "float32", (3, 32, 32), None),
        Field(None, "int64", (), 10),
    ]
    assert parse_sample("image=uint8[8], the caption = str, mask=int64[4]") == [
        Field("image", "uint8", (8,), 256),
        Field("the caption", "str", (), None),
        Field("mask", "int64", (4,), 2),
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "a field is empty"),
        ("float32,", "a field is empty"),
        ("float[3]", "there is no type `float`"),
        ("float32(3)", "is not a field"),
        ("float32[3,-1]", "a size .* not `-1`"),
        ("float32<10", "only an integer"),
        ("int64<0", "the bound .* above 0"),
        ("uint8<300", "at most 256"),
        ("str[2]", "has a shape"),
        ("a=float32, int64", "name every field"),
        ("a=float32, a=int64", "two fields are named `a`"),
    ],
)
def test_a_bad_text_is_a_usage_error(text, complaint):
    with pytest.raises(UsageError, match=f"--sample.*{complaint}"):
        Request(sample=text)


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    sample = "image=float32[3,4], label=int64<10"
    return Checked(tmp_path_factory.mktemp("sample"), "stated_samples.py", sample=sample, devices=1)


@pytest.mark.parametrize("check", checks_in("stated_samples.py"))
def test_check(checked, check):
    checked.assert_passed(check)


def test_only_those_without_data_are_named(checked):
    names = {each.name for each in checked.audit.run.stand_ins}
    assert names == {"Volumes", "Cropped", "Scans", "Globbed", "Stream", "Remote", "data/x.npy", "data/y.npy"}


def test_the_swallowed_error_is_named(checked):
    [cropped] = [each for each in checked.audit.run.stand_ins if each.name == "Cropped"]
    assert re.search(r"raised AssertionError at stated_samples.py:\d+", cropped.detail)


@pytest.mark.slow
def test_a_made_up_stream_of_text_neither_clears_the_sampler_nor_has_true_shapes(tmp_path):
    source = """
        import torch

        class Texts(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield from open("data/texts.rec")

        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _, numbers in torch.utils.data.DataLoader(Texts(), batch_size=2):
            model(numbers).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    """
    run = dry_run(write(tmp_path, source), sample="str, float32[1]", backend="cpu").run
    [result] = [each for each in run.invariants if each.rule == "missing-distributed-sampler"]
    assert (run.outcome, [each.true_shapes for each in run.stand_ins]) == ("completed", [False])
    assert "made up for each rank" in repr(result)


OWN_DATA = """
    import numpy as np, torch
    from PIL import Image

    class Scans(torch.utils.data.Dataset):
        def __len__(self):
            return 64
        def __getitem__(self, index):
            return open(f"data/{index}.dcm").read()

    tokens, logo = np.memmap("data/train.bin", dtype=np.uint16, mode="r"), Image.open("data/0.png")
    model = torch.nn.Linear(4096, 10).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for scans, labels in torch.utils.data.DataLoader(Scans(), batch_size=8, num_workers=1):
        torch.nn.functional.cross_entropy(model(scans.cuda()), labels.cuda()).backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def test_an_estimate_runs_on_stated_samples_and_made_up_files(tmp_path):
    audit = estimated(write(tmp_path, OWN_DATA), sample="float32[4096], int64<10", devices=[1])
    shapes = {each.name: each.true_shapes for each in audit.run.stand_ins}
    assert shapes == {"data/train.bin": False, "data/*.png": False, "Scans": True}


@pytest.mark.slow
def test_a_failure_in_a_workers_data_set_offers_the_option(tmp_path):
    run = dry_run(write(tmp_path, OWN_DATA), stand_ins=True, devices=1).run
    assert run.outcome == "crashed"
    assert "--sample" in run.reason
