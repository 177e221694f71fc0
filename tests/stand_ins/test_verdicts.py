"""No finding, verdict or "fits" rests on what a run made up."""

from contextlib import chdir
from pathlib import Path

import pytest

from auditor.model.errors import UsageError
from auditor.pipeline.estimating import estimate
from auditor.report.summary import summarise
from tests.dryrun.harness import PATIENCE, write
from tests.virtual.harness import PYTHON, dry_run
from tests.witness.harness import invariants

JOB = """
    import os
    import numpy
    import torch
    import torch.distributed as dist

    class Rows(torch.utils.data.Dataset):
        def __init__(self):
            self.tokens, self.cache = numpy.memmap("tokens.bin", dtype=numpy.uint16, mode="r"), {}
        def __len__(self):
            return 4096
        def __getitem__(self, index):
            self.cache[index] = numpy.ones(1 << 16)
            return torch.tensor(self.tokens[index : index + 8].astype("float32"))

    dist.init_process_group("nccl")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    model = torch.nn.Linear(8, 64).cuda()
    model.load_state_dict(torch.load("start.pt"))
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    outputs = []
    for batch in torch.utils.data.DataLoader(Rows(), batch_size=8, num_workers=2):
        output = model(batch.cuda())
        outputs.append(output.detach())
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    return dry_run(write(tmp_path_factory.mktemp("job"), JOB), stand_ins=True)


def test_faults_of_the_code_are_still_confirmed(audit):
    confirmed = {each.rule: each for each in audit.findings if each.verdict == "confirmed"}
    assert (audit.run.outcome, set(confirmed)) == (
        "completed",
        {"missing-distributed-sampler", "unbounded-tensor-list"},
    )
    assert "since the data was made up" in confirmed["unbounded-tensor-list"].evidence[-1].text


def test_the_summary_says_that_there_were_stand_ins(audit):
    assert "Stand-ins: checkpoint, data." in summarise(audit).scope


def test_a_checkpoint_that_was_made_up_refutes_nothing(audit):
    [finding] = [each for each in audit.findings if each.rule == "load-without-map-location"]
    assert finding.verdict == "not-exercised"
    assert invariants(audit)["stray-context"] == "not-exercised"


def test_the_size_of_made_up_data_decides_nothing(audit):
    assert "per-worker-cache" not in {each.rule for each in audit.findings}
    statuses = invariants(audit)
    assert (statuses["per-worker-cache"], statuses["uneven-rank-batches"]) == ("not-exercised", "not-exercised")
    assert statuses["replicas-diverge"] == "held"


def test_a_crash_on_stand_ins_is_not_put_down_to_the_job(tmp_path):
    source = """
        import numpy, torch
        class Scans(torch.utils.data.Dataset):
            def __init__(self):
                assert numpy.load("scans.npy").shape == (7, 7, 7, 7, 7)
        Scans()
    """
    run = dry_run(write(tmp_path, source), stand_ins=True, devices=1, backend="cpu").run
    assert run.outcome == "crashed"
    assert "A stand-in may be the cause" in run.reason
    assert "cannot serve `Scans`, state one of its samples in `--sample`" in run.reason


ESTIMATED = """
    import numpy, torch

    class Rows(torch.utils.data.Dataset):
        def __init__(self):
            self.tokens = numpy.memmap("tokens.bin", dtype=numpy.uint16, mode="r")
        def __len__(self):
            return 64
        def __getitem__(self, index):
            return torch.tensor(self.tokens[index : index + 8].astype("float32"))

    model = torch.nn.Linear(8, 1 << 20).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for batch in torch.utils.data.DataLoader(Rows(), batch_size=4):
        model(batch.cuda().repeat(64, 1)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.mark.parametrize(
    ("options", "answer"),
    [
        ({"stand_ins": True}, None),
        pytest.param({"stand_ins": True, "gpu": "1GiB"}, None, marks=pytest.mark.slow),
        pytest.param({"sample": "float32[8]", "gpu": "1GiB"}, "does-not-fit", marks=pytest.mark.slow),
        ({"sample": "float32[8]"}, "fits"),
    ],
)
def test_an_estimate_answers_only_for_a_sample_of_the_true_size(tmp_path, options, answer):
    with chdir(tmp_path):
        audit = estimate(write(tmp_path, ESTIMATED), root=tmp_path, python=PYTHON, timeout=PATIENCE, **options)
    [result] = audit.estimates
    assert result.peak
    assert result.answer == answer
    assert ("exceeds-gpu-memory" in {each.rule for each in audit.findings}) is (answer == "does-not-fit")


@pytest.mark.parametrize("opening", [{"writable": [Path()]}, {"allow_network": ["127.0.0.1"]}])
def test_nothing_made_up_can_be_saved_or_sent_for_real(tmp_path, opening):
    write(tmp_path, "stand-ins = true", "audit.toml")
    with pytest.raises(UsageError, match="--no-stand-ins"):
        dry_run(write(tmp_path, "import torch"), **opening)
