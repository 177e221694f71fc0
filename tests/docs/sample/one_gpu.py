"""One process on one GPU, with a list that keeps every step's output."""

import torch

model = torch.nn.Linear(256, 256).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
outputs = []
for _ in range(100):
    optimizer.zero_grad()
    output = model(torch.ones(4, 256).cuda())
    output.mean().backward()
    optimizer.step()
    outputs.append(output)
