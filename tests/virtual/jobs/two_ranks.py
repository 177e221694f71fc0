"""What a script may expect of NCCL on two real GPUs. It is a correct one, and leaves no stray."""

import copy
import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from checks import run_checks
from torch import nn
from torch.distributed.fsdp import (
    CPUOffload,
    FullyShardedDataParallel,
    MixedPrecision,
    MixedPrecisionPolicy,
    fully_shard,
)
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn.parallel import DistributedDataParallel

RANK = int(os.environ["LOCAL_RANK"])
OWN = torch.device("cuda", RANK)


def ranked(*shape, **options):
    return torch.full(shape, RANK + 1.0, device=OWN, **options)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


def train(model, steps=2):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(ranked(3, 4)).float().sum().backward()
        optimizer.step()
    return optimizer


def check_a_mesh_selects_the_gpu_though_the_group_has_used_it():
    # In 2.6 a mesh selects a GPU only if it has to start the group itself, so a correct script does that.
    if torch.__version__ < "2.7":
        torch.cuda.set_device(RANK)
    dist.barrier()
    assert torch.__version__ < "2.7" or not torch.cuda.is_initialized()
    fully_shard(nn.Linear(2, 2))
    selected = torch.cuda.current_device()
    torch.cuda.set_device(RANK)
    assert selected == RANK


def check_the_group_says_that_it_is_nccl():
    assert dist.is_nccl_available() and dist.get_backend() == dist.get_backend(dist.new_group()) == "nccl"
    assert dist.get_backend(dist.new_group(backend="gloo")) == "gloo" and torch.cuda.nccl.version() > (2, 10)
    dist.barrier(device_ids=[RANK])


def check_reductions():
    total, mean, scaled = ranked(2), ranked(2, dtype=torch.bfloat16), ranked(2)
    dist.all_reduce(total)
    dist.all_reduce(mean, dist.ReduceOp.AVG, async_op=True).wait()
    dist.all_reduce(scaled, dist._make_nccl_premul_sum(2.0))
    assert (total.tolist(), mean.tolist(), scaled.tolist()) == ([3, 3], [1.5, 1.5], [6, 6])
    part, listed = ranked(3), ranked(RANK + 1)
    dist.reduce_scatter_tensor(part, ranked(2, 3), dist.ReduceOp.AVG)
    dist.reduce_scatter(listed, [ranked(1), ranked(2) * 2])
    assert (part.tolist(), listed.tolist()) == ([1.5] * 3, [[3], [6, 6]][RANK])


def check_gathering_and_exchange():
    stacked, uneven, swapped, short = ranked(2, 3), [ranked(1), ranked(2)], [ranked(1), ranked(1)], ranked(1).short()
    dist.all_gather_into_tensor(stacked, ranked(3))
    dist.all_gather(uneven, ranked(RANK + 1))
    dist.all_to_all(swapped, [ranked(1), ranked(1) * 10])
    dist.broadcast(short, 1)
    assert stacked.tolist() == [[1] * 3, [2] * 3] and [each.tolist() for each in uneven] == [[1], [2, 2]]
    assert torch.cat(swapped).tolist() == [[1, 2], [10, 20]][RANK] and short.item() == 2
    received = ranked(1)
    operations = [dist.P2POp(dist.isend, ranked(1), 1 - RANK), dist.P2POp(dist.irecv, received, 1 - RANK)]
    for request in dist.batch_isend_irecv(operations):
        request.wait()
    assert received.item() == 2 - RANK


def check_objects():
    gathered, shared = [None, None], [f"from {RANK}"]
    dist.all_gather_object(gathered, RANK)
    dist.broadcast_object_list(shared)
    assert (gathered, shared) == ([0, 1], ["from 0"])


def check_ddp_averages_gradients_in_buckets_on_the_gpu():
    for options in ({"gradient_as_bucket_view": True}, {"find_unused_parameters": True}, {"static_graph": True}):
        model = DistributedDataParallel(nn.Linear(4, 1).cuda(), device_ids=[RANK], **options)
        train(model, 3)
        gradient = model.module.weight.grad
        assert gradient.device == OWN and gradient.tolist() == [[4.5] * 4]
    assert model(torch.ones(4)).device == OWN


def check_sync_batch_norm_matches_batch_norm_on_the_whole_batch():
    torch.manual_seed(0)
    whole, weights, plain = torch.randn(4, 3, 2, requires_grad=True), torch.randn(4, 3, 2), nn.BatchNorm1d(3)
    nn.init.uniform_(plain.weight)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)).cuda()
    expected, mine = plain(whole), whole.detach().chunk(2)[RANK].cuda().requires_grad_()
    (expected * weights).sum().backward()
    result = synced(mine)
    (result * weights.chunk(2)[RANK].cuda()).sum().backward()
    dist.all_reduce(synced.weight.grad)
    pairs = [(result, expected.chunk(2)[RANK]), (mine.grad, whole.grad.chunk(2)[RANK])]
    pairs += [(synced.running_var, plain.running_var), (synced.weight.grad, plain.weight.grad)]
    assert all(ours.device == OWN and torch.allclose(ours.cpu(), theirs, atol=1e-4) for ours, theirs in pairs)


def check_fsdp_frees_what_it_gathers():
    before = torch.cuda.memory_allocated()
    wide = nn.Sequential(nn.Linear(4, 512), nn.Linear(512, 512))
    model = FullyShardedDataParallel(wide, auto_wrap_policy=ModuleWrapPolicy({nn.Linear}), device_id=RANK)
    with torch.no_grad():
        model(ranked(3, 4))
    assert 0.5 <= (torch.cuda.memory_allocated() - before) / (512 * 512 * 4) < 0.6
    assert model.state_dict()["1.weight"].shape == (512, 512)


def check_fsdp_with_mixed_precision_and_offload():
    half = MixedPrecision(param_dtype=torch.bfloat16, reduce_dtype=torch.bfloat16)
    mixed = FullyShardedDataParallel(network(), mixed_precision=half, device_id=RANK, use_orig_params=True)
    offloaded = FullyShardedDataParallel(network(), cpu_offload=CPUOffload(True), device_id=RANK)
    train(mixed)
    train(offloaded)
    assert (next(mixed.parameters()).device, next(offloaded.parameters()).device.type) == (OWN, "cpu")


def check_fsdp2_from_meta_with_a_distributed_checkpoint():
    with torch.device("meta"):
        model = network()
    for part in (model[0], model):
        fully_shard(part, mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    model.to_empty(device="cuda")
    for layer in (model[0], model[2]):
        layer.reset_parameters()
    optimizer, weight = train(model), model[0].weight
    nn.utils.clip_grad_norm_(model.parameters(), 1)
    assert {each.device for each in (weight, weight.grad, optimizer.state[weight]["exp_avg"])} == {OWN}
    assert weight.to_local().shape == (4, 4) and weight.full_tensor().device == OWN
    dcp.save(state := model.state_dict(), checkpoint_id="sharded")
    dcp.load(state, checkpoint_id="sharded")


def check_each_shard_draws_numbers_of_its_own():
    from torch.distributed.tensor import DeviceMesh, Replicate, Shard, zeros

    torch.manual_seed(0)
    mesh = DeviceMesh("cuda", [0, 1])
    sharded, copied = (zeros(2, 64, device_mesh=mesh, placements=[each]) for each in (Shard(0), Replicate()))
    rows = [tuple(row) for _ in range(2) for row in sharded.normal_().full_tensor().tolist()]
    assert len(set(rows)) == 4
    dist.all_gather_object(copies := [None, None], copied.uniform_().to_local().tolist())
    assert copies[0] == copies[1] and nn.init.trunc_normal_(sharded).full_tensor().abs().max() <= 2


def check_a_graph_replays_fsdp2s_collectives():
    graphed, eager, batch, graph = network().cuda(), network().cuda(), ranked(3, 4), torch.cuda.CUDAGraph()
    for model in (graphed, eager):
        fully_shard(model[0]), fully_shard(model)
        model(batch).square().sum().backward()
    with torch.cuda.graph(graph):
        graphed(batch).square().sum().backward()
    for _ in range(2):
        batch += RANK + 1
        graph.replay()
        eager(batch).square().sum().backward()
    torch.testing.assert_close(*([each.grad.to_local() for each in model.parameters()] for model in (graphed, eager)))


def check_tensor_parallelism():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model, batch = parallelize_module(network(), init_device_mesh("cuda", (2,)), plan), torch.ones(3, 4)
    result = model(batch.cuda()) + 0
    result.sum().backward()
    assert result.device == OWN and torch.allclose(result.cpu(), network()(batch), atol=1e-6)


if __name__ == "__main__":
    # The first check selects the device.
    dist.init_process_group("nccl", device_id=OWN)
    run_checks(globals())
    dist.destroy_process_group()
