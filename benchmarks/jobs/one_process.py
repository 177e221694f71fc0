"""A plain torch loop in one process."""

import torch
from small_transformer import SmallTransformer, make_data, make_loader

model = SmallTransformer()
optimizer = torch.optim.AdamW(model.parameters())
steps = 0
for tokens, targets in make_loader(make_data()):
    optimizer.zero_grad()
    model(tokens, targets).backward()
    optimizer.step()
    steps += 1
print(f"took {steps} steps")
