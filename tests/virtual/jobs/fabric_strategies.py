"""Fabric's strategies and Accelerate's, one after another on the same two ranks."""

import os

import torch
from accelerate import Accelerator
from checks import run_checks
from lightning.fabric import Fabric
from lightning.fabric.strategies import FSDPStrategy
from torch import nn
from torch.utils.data import DataLoader

OWN = torch.device("cuda", int(os.environ["LOCAL_RANK"]))


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))


def train(model, optimizer, loader, backward):
    losses = []
    for batch in loader:
        optimizer.zero_grad()
        loss = (model(batch).float() - 5).square().mean()
        backward(loss)
        optimizer.step()
        losses.append(loss.item())
    assert batch.device == loss.device == OWN and losses[-1] < losses[0]


def with_fabric(strategy, precision):
    fabric = Fabric(accelerator="cuda", devices=2, strategy=strategy, precision=precision)
    fabric.launch()
    with fabric.init_module():
        model = network()
    model, optimizer = fabric.setup(model, torch.optim.Adam(model.parameters(), lr=0.05))
    train(model, optimizer, fabric.setup_dataloaders(DataLoader(torch.ones(16, 8), batch_size=2)), fabric.backward)
    fabric.save(path := f"saved-{type(fabric.strategy).__name__}", {"model": model})
    fabric.load(path, {"model": model})


def check_fabric_ddp():
    with_fabric("ddp", "bf16-mixed")


def check_fabric_fsdp():
    with_fabric(FSDPStrategy(auto_wrap_policy={nn.Linear}), "bf16-true")


def check_fabric_deepspeed():
    with_fabric("deepspeed_stage_3", "bf16-true")


def check_accelerate():
    accelerator, model = Accelerator(mixed_precision="bf16"), network()
    optimizer, loader = torch.optim.Adam(model.parameters(), lr=0.05), DataLoader(torch.ones(16, 8), 2, shuffle=True)
    train(*accelerator.prepare(model, optimizer, loader), accelerator.backward)
    assert accelerator.gather(torch.tensor([OWN.index], device=OWN)).tolist() == [0, 1]
    accelerator.save_state("state")
    accelerator.wait_for_everyone()
    accelerator.load_state("state")


if __name__ == "__main__":
    run_checks(globals())
