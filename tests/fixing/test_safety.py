"""A fix is not called safe where it would change a part of the program that is right."""

import pytest

from auditor.pipeline.scanning import scan

RANKS = """\
import os, torch
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
model = torch.nn.Linear(2, 2).cuda()
def read(path): return torch.load(path)
"""
PRETRAINED = """\
import torch
from transformers import AutoModel
def build():
    model = AutoModel.from_pretrained("a")
    model.gradient_checkpointing_enable()
    return model
model = build()
"""
TRAINING = "for batch in loader:\n    model(batch).loss.backward()\n"
UNSELECTED = """\
import os, torch
print(os.environ["LOCAL_RANK"])
torch.distributed.init_process_group("nccl")
model = torch.nn.Linear(2, 2).cuda()
"""
RESTORE = "state = read('a')\nmodel.load_state_dict(state['model'])\n"
AVERAGE = """\
class Average:
    def load_state_dict(self, state): self.shadow = state
    def update(self): self.shadow.lerp_(model.weight, 0.1)
Average().load_state_dict(state['ema'])
"""
SEARCH = """\
import lightning
from lightning.pytorch.accelerators import find_usable_cuda_devices
gpus = find_usable_cuda_devices(2)
"""
MAPPED = RANKS + "from transformers import AutoModel\nAutoModel.from_pretrained('a', device_map='auto')(1).backward()\n"

CASES = {
    "state only": (RANKS + RESTORE + "first = state['epoch'] + 1", "safe"),
    "assigned state": (RANKS + "model.load_state_dict(read('a'), assign=True)", "unsafe"),
    "an operand": (RANKS + RESTORE + "model(torch.ones(2)) * state['weights']", "unsafe"),
    "updated in place": (RANKS + RESTORE + "state['ema'].add_(model.state_dict()['bias'])", "unsafe"),
    "a second caller": (RANKS + RESTORE + "model(read('mean'))", "unsafe"),
    "a generator's state": (RANKS + RESTORE + "torch.set_rng_state(state['rng'])", "safe"),
    "a best score": (RANKS + RESTORE + "if model(torch.ones(2)).sum() > state['best']: pass", "safe"),
    "kept by the project's own class": (RANKS + RESTORE + AVERAGE, "unsafe"),
    "a whole model": (RANKS + RESTORE + "print(state['teacher'](torch.ones(2).cuda()))", "unsafe"),
    "given to unseen code": (RANKS + RESTORE + "import other\nother.use(state)", "unsafe"),
    "a count for the Trainer": (SEARCH + "lightning.Trainer(devices=gpus).fit(model)", "unsafe"),
    "a list that is measured": (SEARCH + "lightning.Trainer(devices=gpus).fit(model)\nprint(len(gpus))", None),
    "a map with inputs on GPU 0": (MAPPED + "torch.ones(2).to('cuda:0')", None),
    "a map alone": (MAPPED, "unsafe"),
    "trained only": (PRETRAINED + TRAINING, "safe"),
    "a baseline first": (PRETRAINED + "model.generate()\n" + TRAINING, None),
    "evaluated later": (PRETRAINED + TRAINING + "with torch.no_grad(): model(batch)", None),
    "a part in eval mode": (PRETRAINED + "model.layers[0].eval()\n" + TRAINING, None),
    "a reference model": (PRETRAINED + "reference = build()\n" + TRAINING, None),
    "current device only": (UNSELECTED, "safe"),
    "inputs on GPU 0": (UNSELECTED + "torch.ones(2).to('cuda:0')", None),
    "DDP on GPU 0": (UNSELECTED + "torch.nn.parallel.DistributedDataParallel(model, device_ids=[0])", None),
}


@pytest.mark.parametrize("name", CASES)
def test_how_safe_a_fix_is(tmp_path, name):
    source, expected = CASES[name]
    (tmp_path / "train.py").write_text(source)

    [finding] = scan([tmp_path], root=tmp_path, ignore=["hardcoded-device"]).findings

    assert (finding.patch and ("safe" if finding.patch.safe else "unsafe")) == expected
