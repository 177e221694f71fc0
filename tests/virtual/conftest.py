import subprocess

import pytest

from tests.virtual.harness import PYTHON

MAKE_FILES = """
import torch
from transformers import LlamaConfig, LlamaForCausalLM

sizes = dict(vocab_size=128, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
LlamaForCausalLM(LlamaConfig(**sizes)).save_pretrained("llama")
torch.save(torch.nn.Linear(128, 256).state_dict(), "from_cpu.pt")
# The location in the file is all that differs when a real GPU saves it.
torch.serialization.register_package(0, lambda storage: "cuda:0", lambda storage, location: None)
torch.save(torch.nn.Linear(128, 256).state_dict(), "start.pt")
"""


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A folder with a tiny Llama and two checkpoints, made with no simulation."""
    folder = tmp_path_factory.mktemp("saved")
    subprocess.run([PYTHON, "-c", MAKE_FILES], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="package", autouse=True)
def one_thread_for_each_rank():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield
