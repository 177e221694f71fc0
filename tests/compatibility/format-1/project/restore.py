"""Two findings that differ only in where they stand, one that is silenced, and a comment that silences nothing."""

import os

import torch


def main():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    model = torch.nn.Linear(2, 2).cuda()  # audit: ignore[hardcoded-device] the device is selected
    model.load_state_dict(torch.load("last.pt"))
    model(torch.ones(2).cuda()).sum().backward()
    model.load_state_dict(torch.load("last.pt"))
    model.load_state_dict(torch.load("cpu.pt"))  # audit: ignore[load-without-map-location] saved from the CPU


if __name__ == "__main__":
    main()
