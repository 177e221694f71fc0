"""A classifier under DDP, written for GPUs and NCCL. It has two mistakes."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def main():
    class_weights = torch.linspace(0.5, 1.5, 1000).cuda()
    gpu = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(gpu)
    dist.init_process_group("nccl")

    model = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 1000)).cuda()
    model = DistributedDataParallel(model, device_ids=[gpu])
    optimizer = torch.optim.AdamW(model.parameters())
    criterion = nn.CrossEntropyLoss(class_weights.to(gpu))
    data = TensorDataset(torch.randn(8192, 128), torch.randint(1000, (8192,)))
    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=256, sampler=sampler, pin_memory=True)

    predictions = []
    for epoch in range(10):
        sampler.set_epoch(epoch)
        for features, labels in loader:
            optimizer.zero_grad()
            logits = model(features.cuda())
            criterion(logits, labels.cuda()).backward()
            optimizer.step()
            predictions.append(logits)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
