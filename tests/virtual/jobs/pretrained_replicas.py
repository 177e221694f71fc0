"""Averages gradients by hand with a seed for each rank, so only the weights that were loaded start out equal."""

import os

import deepspeed
import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification
from transformers.integrations import HfDeepSpeedConfig

RANK = int(os.environ["RANK"])
torch.cuda.set_device(RANK)
deepspeed.init_distributed()
torch.manual_seed(RANK)


def load_sharded():
    config = HfDeepSpeedConfig({"train_batch_size": 2, "zero_optimization": {"stage": 3}})
    assert config.is_zero3()
    return AutoModelForCausalLM.from_pretrained("model").model.layers[0].mlp.up_proj.weight


sharded = load_sharded()
model = AutoModelForSequenceClassification.from_pretrained("model").cuda().train()
assert sharded.numel() == 0
with deepspeed.zero.GatheredParameters(sharded):
    assert torch.equal(sharded.float(), model.model.layers[0].mlp.up_proj.weight)

optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(10):
    model(torch.randint(100, (1, 8), device="cuda"), labels=torch.tensor([1], device="cuda")).loss.backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
    optimizer.step()
    optimizer.zero_grad()
