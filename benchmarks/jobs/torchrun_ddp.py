"""The plain loop under torchrun and DDP."""

import torch
import torch.distributed as dist
from small_transformer import SmallTransformer, make_data, make_loader
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler

dist.init_process_group("gloo")
model = DistributedDataParallel(SmallTransformer())
optimizer = torch.optim.AdamW(model.parameters())
data = make_data(dist.get_world_size())
steps = 0
for tokens, targets in make_loader(data, DistributedSampler(data, shuffle=False)):
    optimizer.zero_grad()
    model(tokens, targets).backward()
    optimizer.step()
    steps += 1
print(f"took {steps} steps")
dist.destroy_process_group()
