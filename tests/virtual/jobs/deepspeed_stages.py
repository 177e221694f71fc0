"""DeepSpeed's own engine at each stage, started by its own launcher."""

import deepspeed
import torch
import torch.distributed as dist
from checks import run_checks
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from torch import nn


def train(zero, precision="bf16", expected=FusedAdam):
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_clipping": 1.0,
        "optimizer": {"type": "AdamW", "params": {"lr": 0.05}},
        precision: {"enabled": True, **({"initial_scale_power": 4} if precision == "fp16" else {})},
        "zero_optimization": {"reduce_bucket_size": 1000, **zero},
    }
    with deepspeed.zero.Init(config_dict_or_path=config, enabled=zero["stage"] == 3):
        model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))
    engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
    batch = torch.ones(2, 8, device=engine.device, dtype=model[0].weight.dtype)
    losses = []
    for _ in range(3):
        loss = (engine(batch).float() - 5).square().mean()
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    assert type(engine.basic_optimizer) is expected and losses[-1] < losses[0]
    assert engine.device == loss.device == torch.device("cuda", dist.get_rank())
    engine.save_checkpoint("saved")
    engine.load_checkpoint("saved")


def check_stage_1():
    train({"stage": 1})


def check_stage_2_in_fp16():
    train({"stage": 2, "overlap_comm": True}, "fp16")


def check_stage_2_with_offload():
    train({"stage": 2, "offload_optimizer": {"device": "cpu", "pin_memory": True}}, expected=DeepSpeedCPUAdam)


def check_stage_3():
    train({"stage": 3, "stage3_param_persistence_threshold": 0})


if __name__ == "__main__":
    deepspeed.init_distributed()
    run_checks(globals())
