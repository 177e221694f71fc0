"""The probe stands alone in the user's interpreter, and speaks the format that `model/` defines."""

import ast
import json
import sys
from pathlib import Path
from typing import get_args

import msgspec
import pytest

import auditor.probe
from auditor.dryrun.journals import Journals
from auditor.model import probe_events
from auditor.model.errors import UsageError
from auditor.probe import journal, orders
from tests.dryrun.harness import finding_at, python_of, run_job, write
from tests.estimate.harness import estimated

PROBE = Path(auditor.probe.__file__).parent
SOURCES = sorted(PROBE.rglob("*.py"))
# The stand-ins for these libraries use them, once the job has.
SERVED = {"accelerate", "huggingface_hub", "numpy", "peft", "PIL", "pyarrow", "tokenizers", "triton"}
ONE_NODE = """
    import torch

    def train(rank):
        torch.distributed.init_process_group("gloo", rank=rank, world_size=2)

    if __name__ == "__main__":
        torch.multiprocessing.spawn(train, nprocs=1)
"""
EVERYTHING = """
    import time
    import torch
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    from transformers import LlamaConfig, LlamaModel

    def train(rank):
        dist.init_process_group("gloo", rank=rank, world_size=1)
        fully_shard(torch.nn.Linear(2, 2))
        model = LlamaModel(LlamaConfig(vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1))
        model.gradient_checkpointing_enable()
        kept = [model(torch.tensor([[1]])).last_hidden_state]
        torch.optim.SGD(model.parameters()).step()
        dist.barrier()
        try:
            dist.broadcast(torch.zeros(1), 9)
        except RuntimeError:
            time.sleep(1.5)
        raise ValueError("the end")

    if __name__ == "__main__":
        torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
"""
EPOCHS = """
    import os
    import torch

    optimizer = torch.optim.SGD([torch.zeros(1)])
    if os.path.exists("last.pt"):
        torch.load("last.pt")
    for epoch in range(2):
        for batch in torch.utils.data.DataLoader(range(9), sampler=torch.utils.data.DistributedSampler(range(9), 1, 0)):
            optimizer.step()
        torch.save(epoch, "last.pt")
"""


def test_every_kind_of_line_is_written_exactly_as_the_model_has_it(tmp_path, monkeypatch):
    lines = []
    take = Journals._take
    monkeypatch.setattr(Journals, "_take", lambda *args: (lines.append(args[-1]), take(*args)))
    script = write(tmp_path, EVERYTHING)
    run, _ = run_job(script, "spawn", devices=1, findings=[finding_at(script, "kept =")])
    assert run.reason.startswith("Rank 0 raised ValueError"), run.error
    run_job(write(tmp_path, EPOCHS, "epochs.py"), resume=True)
    run_job(write(tmp_path, "open('corpus.txt').read()", "made_up.py"), stand_ins=True)
    with pytest.raises(UsageError, match="cannot be played"):
        run_job(write(tmp_path, ONE_NODE, "one_node.py"), "spawn", devices=2, nodes=2)
    on_the_cpu = len(lines)
    estimated(write(tmp_path, "import torch\ntorch.ones(4, device='cuda')", "hollow.py"))
    # What virtual GPUs record has a model of its own.
    lines[on_the_cpu:] = [line for line in lines[on_the_cpu:] if json.loads(line)["kind"] == "trace"]
    events = [msgspec.json.decode(line, type=probe_events.Event) for line in lines]
    assert {type(event) for event in events} == set(get_args(probe_events.Event))
    # The round trip shows a field that only one side has, at any depth.
    assert [json.loads(msgspec.json.encode(event)) for event in events] == [json.loads(line) for line in lines]
    assert journal.FORMAT == probe_events.FORMAT


def test_the_orders_have_the_same_fields_on_both_sides():
    assert list(orders.Orders.__annotations__) == list(probe_events.Orders.__struct_fields__)


def test_a_damaged_or_unfinished_line_costs_only_itself(tmp_path):
    step = '{"kind": "step", "time": 1, "step": %d}'
    path = write(tmp_path, f'{step % 1}\n{{"kind": "st\n[]\n{{"kind": "new"}}\n{step % 2}\n{(step % 3)[:9]}', "7.jsonl")
    journals = Journals(tmp_path)
    journals.refresh()
    assert (journals.by_pid[7].steps, journals.damaged) == (2, 3)
    with path.open("a") as file:
        file.write((step % 3)[9:] + "\n")
    journals.refresh()
    assert (journals.by_pid[7].steps, journals.damaged) == (3, 3)


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.relative_to(PROBE).as_posix())
def test_it_is_python_3_10_and_imports_only_the_standard_library_and_torch(path):
    imported = set()
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level <= len(path.relative_to(PROBE).parts)
            imported.update([] if node.level else [node.module])
    served = SERVED if {"stand_ins", "kernels"} & set(path.relative_to(PROBE).parts) else ()
    assert {name.partition(".")[0] for name in imported} <= {*sys.stdlib_module_names, "torch", *served}


def test_it_runs_on_python_3_10_beside_the_jobs_own_auditor_and_sitecustomize(tmp_path):
    write(tmp_path, "MINE = True", "auditor.py")
    write(tmp_path, "MINE = True", "custom/sitecustomize.py")
    script = write(
        tmp_path,
        """
        import sys, auditor, sitecustomize
        assert auditor.MINE and sitecustomize.MINE and "torch" not in sys.modules
        raise KeyError("reached")
        """,
    )
    run, recording = run_job(
        script, python=python_of("3.10"), environ={"PYTHONPATH": "custom"}, findings=[finding_at(script, "assert")]
    )
    assert run.reason == "The job raised KeyError at train.py:3: 'reached'"
    assert run.versions["python"].startswith("3.10.")
    assert recording.executed(finding_at(script, "assert").location) == {0}
    assert not [note for note in run.notes if "probe" in note]
