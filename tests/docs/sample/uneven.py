"""Two ranks under DDP with shards of different lengths, so one leaves while the other still trains."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
shards = torch.randn(5, 8, 4).chunk(dist.get_world_size())
for batch in shards[dist.get_rank()]:
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()
dist.barrier()
