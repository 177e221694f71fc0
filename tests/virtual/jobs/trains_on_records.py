"""Trains on a data set of the Hub, whose first record must be the same on every rank."""

import os

import torch
import torch.distributed as dist
from datasets import load_dataset
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
rows = load_dataset("nobody/measurements", split="train").with_format("torch")
firsts = [None] * dist.get_world_size()
dist.all_gather_object(firsts, first := rows.with_format(None)[0])
assert firsts[-1] == first and len(first["x"]) == 6
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 5).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in DataLoader(rows, batch_size=8, sampler=DistributedSampler(rows, shuffle=False)):
    loss = torch.nn.functional.cross_entropy(model(batch["x"].cuda()), batch["y"].cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
