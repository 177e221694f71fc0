"""Saves over existing files in the usual ways, and reads back what it saved."""

import os
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models

weights = {"weight": torch.arange(4.0)}
torch.save(weights, "model.pt")
assert torch.load("model.pt", mmap=True)["weight"].sum() == 6
save_file(weights, "model.safetensors")
assert load_file(Path("model.safetensors"))["weight"].sum() == 6
np.save("array.npy", np.arange(4))
assert np.load("array.npy", mmap_mode="r").sum() == 6

archive = torch.PyTorchFileWriter("model.pt")
archive.write_record("part", b"four", 4)
archive.write_end_of_file()
assert torch.PyTorchFileReader("model.pt").get_record("part") == b"four"

traced = torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1))
traced.save("scripted.pt")
torch.jit.save(traced, "scripted.pt")
assert torch.jit.load("scripted.pt").weight == traced.weight

shutil.rmtree("old")
Path("old/run").mkdir(parents=True)
Tokenizer(models.BPE()).save("old/run/tokenizer.json")
assert Tokenizer.from_file("old/run/tokenizer.json").get_vocab_size() == 0
vocabulary, merges = models.BPE().save("old/run", "small")
assert (vocabulary, Path(vocabulary).read_text()) == ("old/run/small-vocab.json", "{}")
os.chdir("old/run")
assert Path.cwd() == Path(__file__).parent / "old" / "run"
torch.save(weights, "last.tmp")
Path("last.tmp").replace("../../model.pt")
Path("../../../outside.txt").write_text("overwritten")
sqlite3.connect("../../study.db").execute("create table trials (loss)")
