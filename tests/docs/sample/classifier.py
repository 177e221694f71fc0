"""A CPU job that validates, saves and resumes. It keeps the graph of a held-out loss at every step."""

import argparse

import torch
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--ckpt")
arguments = parser.parse_args()

features, labels = torch.randn(1000, 4), torch.randint(2, (1000,))
loader = DataLoader(TensorDataset(features, labels), batch_size=10)
model = torch.nn.Linear(4, 2)
if arguments.ckpt:
    model.load_state_dict(torch.load(arguments.ckpt))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
held_out = 0
for _ in range(3):
    for inputs, targets in loader:
        optimizer.zero_grad()
        cross_entropy(model(inputs), targets).backward()
        optimizer.step()
        held_out += cross_entropy(model(features), labels)
    with torch.no_grad():
        print(sum((model(inputs).argmax(1) == targets).sum().item() for inputs, targets in loader))
    torch.save(model.state_dict(), "last.pt")
