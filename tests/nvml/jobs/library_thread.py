import os

import stand_in_cuda
import stand_in_loader
import torch
import torch.distributed as dist


def main():
    stand_in_cuda.install(os.environ["STAND_IN_UUIDS"].split(","))
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("gloo")
    model = torch.nn.Linear(32, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in stand_in_loader.batches():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


if __name__ == "__main__":
    main()
