"""Both of torch's FSDP interfaces on the CPU, each with and without a unit for every block."""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy


def blocks():
    return torch.nn.Sequential(*(torch.nn.Linear(10, 10) for _ in range(4)))


dist.init_process_group("gloo")
cpu, mesh = torch.device("cpu"), init_device_mesh("cpu", (dist.get_world_size(),))
whole = FullyShardedDataParallel(blocks(), device_id=cpu)
split = FullyShardedDataParallel(blocks(), device_id=cpu, auto_wrap_policy=ModuleWrapPolicy({torch.nn.Linear}))
root_only, by_block = blocks(), blocks()
fully_shard(root_only, mesh=mesh)
for block in by_block:
    fully_shard(block, mesh=mesh)
fully_shard(by_block, mesh=mesh)

models = (whole, split, root_only, by_block)
optimizers = [torch.optim.Adam(model.parameters()) for model in models]
while True:
    for model, optimizer in zip(models, optimizers, strict=True):
        model(torch.rand(2, 10)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
