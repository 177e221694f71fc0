"""Loads checkpoints that do not exist, on two ranks with different seeds."""

import json
import os
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from checks import raises, run_checks
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

RANK = int(os.environ["RANK"])
torch.cuda.set_device(RANK)
dist.init_process_group("nccl")
torch.manual_seed(RANK)


def net():
    return nn.Sequential(OrderedDict(body=nn.Linear(300, 300), norm=nn.BatchNorm1d(300), head=nn.Linear(300, 4)))


def on_meta():
    with torch.device("meta"):
        return net()


def fails_to_find(call):
    # In a thread, since a read under `except FileNotFoundError` would count as optional.
    with ThreadPoolExecutor() as pool:
        return isinstance(pool.submit(call).exception(), FileNotFoundError)


def is_shared(tensor):
    both = [None, None]
    dist.all_gather_object(both, tensor.detach().cpu())
    return torch.equal(*both)


def assert_loaded(model):
    weights = {
        name: one.full_tensor() if hasattr(one, "full_tensor") else one for name, one in model.state_dict().items()
    }
    assert [name for name, one in weights.items() if not is_shared(one)] == []
    assert 0.01 < weights["body.weight"].std() < 0.1
    assert len(weights["body.weight"].unique(dim=0)) >= 150
    assert (weights["norm.weight"] - 1).abs().max() < 0.2
    assert weights["norm.running_var"].min() > 0.5


def check_a_fresh_model_differs_between_ranks():
    assert not is_shared(net().body.weight)


def check_a_strict_load_leaves_the_generator_alone():
    model = net()
    before = torch.get_rng_state()
    assert model.load_state_dict(torch.load("weights/base.pth", map_location="cpu")) == ([], [])
    assert torch.equal(before, torch.get_rng_state())
    assert_loaded(model)


def check_parts_counters_and_other_state():
    model = net().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.5)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1)
    with Path("run/last.pt").open("rb") as file:
        saved = torch.load(file, map_location="cpu")
    assert "model" in saved and "args" not in saved and saved.get("num_layers", 12) == 12
    model.load_state_dict(saved.get("model", saved))
    optimizer.load_state_dict(saved["optimizer"])
    scheduler.load_state_dict(saved["lr_scheduler"])
    torch.amp.GradScaler().load_state_dict(saved["scaler"])
    torch.set_rng_state(saved["rng_state"])
    assert (saved["epoch"] + 1, saved["best_val_loss"], saved.get("world_size", 2)) == (1, 0, 2)
    assert optimizer.param_groups[0]["lr"] == 0.5
    assert_loaded(model)


def check_renamed_keys():
    saved = torch.load("weights/wrapped.bin")["state_dict"]
    assert not next(iter(saved)).startswith("module.")
    renamed = {name.split("module.")[1]: value for name, value in saved.items()}
    for model in (net(), net()):
        model.load_state_dict(renamed)
        assert_loaded(model)


def check_keys_merged_into_the_models_own():
    model = net()
    own = model.state_dict()
    own.update({name: value for name, value in torch.load("weights/base.pth").items() if name in own})
    own["head.bias"] = torch.full((4,), 7.0)
    model.load_state_dict(own)
    assert_loaded(model)
    assert model.head.bias.tolist() == [7] * 4


def check_weights_taken_by_name():
    model, saved = net(), torch.load("weights/base.pth")
    for name, parameter in model.named_parameters():
        assert name in saved
        parameter.data.copy_(saved[name])
    model.load_state_dict(saved)
    assert torch.equal(model.body.weight, saved["body.weight"])


def check_a_removed_head_keeps_its_own_weights():
    model, saved = net(), torch.load("weights/base.pth")
    del saved["head.weight"]
    assert model.load_state_dict(saved, strict=False).missing_keys == ["head.weight"]
    assert is_shared(model.body.weight) and not is_shared(model.head.weight)


def check_a_real_checkpoint_is_still_strict():
    torch.save({"body.bias": torch.ones(300)}, f"own{RANK}.pt")
    model = net()
    with suppress(RuntimeError):
        model.load_state_dict(torch.load(f"own{RANK}.pt"))
        raise AssertionError("The missing keys went unnoticed.")
    assert model.body.bias.tolist() == [1] * 300


def check_a_wrong_key_of_the_jobs_own_still_fails():
    torch.load("weights/base.pth")
    assert raises("wieght", lambda: nn.Linear(1, 1).load_state_dict({"wieght": torch.ones(1, 1)}))


def check_assigning_to_a_model_on_meta():
    model = on_meta()
    model.load_state_dict(torch.load("weights/base.pth", mmap=True), assign=True)
    assert_loaded(model)
    assert not model.body.weight.is_cuda


def check_only_a_strict_assignment_replaces_real_parameters():
    model = fully_shard(net().cuda())
    before = model.body.weight
    model.load_state_dict(torch.load("weights/base.pth"), strict=False, assign=True)
    assert model.body.weight is before
    assert_loaded(model)
    model.load_state_dict(torch.load("weights/base.pth"), assign=True)
    assert model.body.weight is not before


def check_assigning_to_shards_on_meta():
    model = fully_shard(on_meta())
    model.load_state_dict(dict(safetensors.torch.load_file("weights/model.safetensors").items()), assign=True)
    assert model.body.weight.to_local().shape == (150, 300)
    assert model.cuda()(torch.ones(2, 300, device="cuda")).isfinite().all()


def check_a_broadcast_from_rank_zero():
    model = fully_shard(on_meta()).to_empty(device="cuda")
    saved = torch.load("weights/base.pth") if RANK == 0 else {}
    set_model_state_dict(model, saved, options=StateDictOptions(full_state_dict=True, broadcast_from_rank0=True))
    assert_loaded(model)


def check_the_first_fsdp():
    model = FullyShardedDataParallel(net(), device_id=RANK)
    model.load_state_dict(torch.load("weights/base.pth"))
    assert_loaded(model)


def check_a_distributed_checkpoint():
    model = fully_shard(on_meta()).to_empty(device="cuda")
    state = {"model": get_model_state_dict(model), "step": 3}
    dcp.load(state, checkpoint_id="weights/sharded")
    assert_loaded(model)
    assert state["step"] == 3


def check_safetensors():
    model = net()
    safetensors.torch.load_model(model, "weights/model.safetensors")
    assert_loaded(model)
    with safetensors.safe_open("weights/model.safetensors", framework="pt") as file:
        assert torch.equal(file.get_tensor("body.weight"), model.body.weight)


def check_shards_named_by_an_index():
    model, merged = net(), {}
    for shard in json.loads(Path("weights/model.safetensors.index.json").read_text())["weight_map"].values():
        merged |= safetensors.torch.load_file(shard)
    model.load_state_dict(merged)
    assert_loaded(model)


def check_the_config_in_a_checkpoints_folder():
    def heads(checkpoint_dir):
        return json.loads(Path(checkpoint_dir, "config.json").read_text())["num_attention_heads"]

    def settings(experiment):
        return Path(experiment, "config.json").read_text()

    assert heads("downloaded") > 0
    assert fails_to_find(lambda: heads("out")) and fails_to_find(lambda: settings("first-try"))


def check_a_download():
    model = net()
    model.load_state_dict(torch.hub.load_state_dict_from_url("http://127.0.0.1:9/net.pth")["model"])
    assert_loaded(model)


def check_an_optional_checkpoint_stays_missing():
    assert not Path("resume.pt").exists()
    try:
        torch.load("resume.pt")
    except FileNotFoundError:
        return
    raise AssertionError("It was made up.")


def check_after_a_step_no_checkpoint_is_new():
    model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1).cuda())
    model(torch.ones(1, device="cuda")).backward()
    torch.optim.SGD(model.parameters()).step()
    assert fails_to_find(lambda: torch.load("bset.pt"))
    assert "model" in torch.load("weights/base.pth")


run_checks(globals())
dist.destroy_process_group()
