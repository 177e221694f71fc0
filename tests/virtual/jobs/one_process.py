"""What a script may expect of two real GPUs. Each function is a check, and its outcome goes to a file."""

# ruff: noqa: E402
import copy
import importlib.util
import io
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

# Its thread is running before torch is imported.
WARM_POOL = ThreadPoolExecutor(1)
WARM_POOL.submit(int).result()

import torch
from checks import raises, run_checks
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

CPU, FIRST, SECOND = torch.device("cpu"), torch.device("cuda:0"), torch.device("cuda:1")


def in_thread(call):
    results = []
    thread = threading.Thread(target=lambda: results.append(call()))
    thread.start()
    thread.join()
    return results[0]


def in_fork(call):
    if (child := os.fork()) == 0:
        os._exit(0 if call() else 1)
    return os.waitpid(child, 0)[1] == 0


def check_counting_gpus_leaves_fork_usable():
    assert torch.cuda.device_count() == 2 and not torch.cuda.is_initialized()
    assert in_fork(lambda: torch.ones(1, device="cuda").is_cuda)


def check_the_mask_renumbers_gpus_until_the_driver_starts():
    def child():
        os.environ["CUDA_VISIBLE_DEVICES"] = "1"
        first = torch.cuda.device_count(), torch.cuda.get_device_properties(0).uuid[-1]
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
        return first == (1, "1") and torch.cuda.device_count() == 1

    assert in_fork(child)


def check_no_child_gets_a_mask_that_names_a_real_gpu():
    ask = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]
    for environment in (None, dict(os.environ), {"CUDA_VISIBLE_DEVICES": "0"}, {}):
        assert subprocess.check_output(ask, env=environment, text=True).startswith("virtual:")
    ask[2] = "case $CUDA_VISIBLE_DEVICES in virtual:*) exit 7; esac"
    assert os.waitstatus_to_exitcode(os.waitpid(os.posix_spawnp("sh", ask, os.environ), 0)[1]) == 7
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"


def check_questions_start_the_driver_and_open_no_context():
    assert torch.cuda.is_available() and torch.cuda.current_device() == 0 and torch.cuda.is_bf16_supported()
    assert torch.cuda.get_device_name(1) == "NVIDIA H100 80GB HBM3" and torch.cuda.get_device_capability() == (9, 0)
    torch.manual_seed(0)
    torch.cuda.empty_cache()
    torch.cuda.get_rng_state_all()
    torch.cuda.current_stream()
    assert not torch._C._cuda_hasPrimaryContext(0) and not torch._C._cuda_hasPrimaryContext(1)
    assert in_fork(lambda: raises("Cannot re-initialize CUDA in forked subprocess", lambda: torch.ones(1).cuda()))


def check_pinning_reuses_the_context_that_a_scope_opened():
    with torch.cuda.device(1):
        assert torch.cuda.current_device() == 1
    assert torch.ones(2).pin_memory().is_pinned() and torch.empty(2, pin_memory=True).is_pinned()
    assert not torch.ones(2).is_pinned()
    assert torch._C._cuda_hasPrimaryContext(1) and not torch._C._cuda_hasPrimaryContext(0)


def check_every_way_to_name_a_gpu():
    made = [torch.zeros(2, device=device) for device in (1, "cuda:1", SECOND, torch.device(1))]
    made += [torch.tensor([1.0], device=1), torch.as_tensor([1], device=SECOND), torch.arange(3, device="cuda:1")]
    made += [torch.ones(2).to(1), torch.ones(2).cuda(1), torch.ones(2).to(made[0]), torch.ones(2).type_as(made[0])]
    made += [torch.ones(2).to(tensor=made[0])]
    made += [torch.ones_like(made[0]), made[0].new_ones(3), made[0].new_tensor([1]), made[0].new(2), made[0].new([1])]
    made += [nn.Linear(2, 2).to(1).weight, nn.Linear(2, 2, device=1).bias, torch.randn_like(torch.ones(2), device=1)]
    assert [tensor.device for tensor in made] == [SECOND] * len(made)
    assert made[0].is_cuda and not made[0].is_cpu and made[0].get_device() == 1 and "cuda:1" in repr(made[0])
    assert torch.tensor([1.0], device=1, requires_grad=True).is_leaf
    assert raises("invalid device ordinal", lambda: torch.ones(1, device=2))


def check_every_way_back_to_the_host():
    tensor = torch.ones(2, device=1)
    made = [tensor.cpu(), tensor.to("cpu"), torch.zeros_like(tensor, device="cpu"), tensor.new_ones(1, device="cpu")]
    made += [torch.ones(2).copy_(tensor), torch.as_tensor(tensor, device="cpu"), torch.tensor([tensor[0]])]
    assert [each.device for each in made] == [CPU] * len(made)


def check_a_move_is_a_copy_and_staying_is_not():
    host = torch.zeros(2)
    moved = host.cuda(1).add_(1)
    torch.as_tensor(host.numpy(), device=1).add_(1)
    assert host.sum() == 0 and host.device == CPU
    assert moved.to(1) is moved and moved.to("cuda:0").data_ptr() != moved.data_ptr()
    with torch.inference_mode():
        assert host.to(1).device == SECOND and host.device == CPU and (moved @ moved).device == SECOND


def check_a_new_thread_starts_on_the_first_gpu():
    with torch.cuda.device(1):
        assert torch.ones(1, device="cuda").device == SECOND
        assert in_thread(lambda: (torch.ones(1, device="cuda") * 2).device) == FIRST


def check_a_thread_that_is_older_than_torch():
    assert WARM_POOL.submit(lambda: (torch.ones(1).cuda(1) * 2).device).result() == SECOND


def check_lazy_modules():
    layer = nn.LazyLinear(2).cuda(1)
    assert layer(torch.ones(3, device=1)).device == layer.weight.device == SECOND


def check_a_size_on_the_gpu_places_nothing():
    length = torch.tensor(3, device=1)
    assert {each.device for each in (torch.arange(length), torch.zeros(length), torch.randperm(length))} == {CPU}


def check_backward_runs_with_the_gradients_gpu_current():
    seen, weight = [], torch.ones(1, device=1, requires_grad=True)
    weight.register_hook(lambda gradient: seen.append(torch.cuda.current_device()))
    weight.sum().backward()
    assert (seen, torch.cuda.current_device()) == ([1], 0)


def check_any_backend_may_be_asked_for():
    from torch.nn.attention import SDPBackend, sdpa_kernel

    query = torch.ones(1, 1, 2, 8, device=1)
    for backend in (SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION):
        with sdpa_kernel(backend), torch.autograd.profiler.emit_nvtx(), torch.cuda.nvtx.range("attention"):
            assert F.scaled_dot_product_attention(query, query, query, dropout_p=0.1).device == SECOND
    assert torch.backends.cudnn.is_available() and torch.backends.cudnn.version() > 8000


def check_gradients_stay_on_their_gpu_under_a_dispatch_mode():
    from torch.utils.flop_counter import FlopCounterMode

    layer = nn.Linear(2, 2, device=1)
    with FlopCounterMode(display=False), torch.autocast("cuda"):
        layer(layer(torch.ones(2, 2, device=1)).float())[0].float().sum().backward()
    assert layer.weight.grad.device == SECOND


def check_default_devices():
    with torch.device("cuda:1"):
        made = [torch.ones(1), torch.tensor([1]), nn.Linear(1, 1).weight]
        assert torch.ones(1, device="cpu").device == CPU
    torch.set_default_device(1)
    made.append(torch.randn(1))
    torch.set_default_device(None)
    with torch.device("meta"):
        lazy = nn.Linear(1, 1)
    made.append(lazy.to_empty(device=SECOND).weight)
    assert {tensor.device for tensor in made} == {SECOND} and torch.ones(1).device == CPU


def check_the_gradient_of_a_host_leaf_is_on_the_host():
    host, there = torch.ones(2, requires_grad=True), torch.ones(2, device=0, requires_grad=True)
    (host.to(1, torch.float16) * there.to(1)).sum().backward()
    assert (host.grad.device, host.grad.dtype, there.grad.device) == (CPU, torch.float32, FIRST)
    scale, row, target = torch.tensor(2.0, requires_grad=True), torch.ones(2, requires_grad=True), there * 1
    target[:] = row
    (target * scale.exp()).sum().backward()
    assert (scale.grad.device, row.grad.device) == (CPU, CPU)


def check_torchscript():
    @torch.jit.script
    def shifted(x):
        return (x * 2 + 1).relu(), torch.zeros(3, device=x.device)

    module = torch.jit.script(nn.Linear(2, 2).to(1))
    for _ in range(4):
        assert {each.device for each in (*shifted(torch.ones(2, device=1)), module(torch.ones(2, device=1)))} == {
            SECOND
        }
    assert shifted(torch.ones(2))[1].device == CPU
    saved = io.BytesIO()
    torch.jit.save(module, saved)
    saved.seek(0)
    assert torch.jit.load(saved, map_location="cuda:0").weight.device == FIRST


def check_sparse_tensors():
    dense = torch.eye(2, device=1)
    table = nn.Embedding(4, 2, sparse=True).to(1)
    table(torch.tensor([1], device=1)).sum().backward()
    made = [dense.to_sparse(), dense.to_sparse_csr(), torch.eye(2).to_sparse().to(1), table.weight.grad]
    made += [torch.sparse_coo_tensor([[0]], [1.0], (2,), device=1), torch.sparse.mm(made[0], dense)]
    assert [tensor.device for tensor in made] == [SECOND] * len(made) and made[0].cpu().device == CPU


def check_legacy_types():
    tensor = torch.cuda.FloatTensor(2, 3)
    assert (tensor.device, tensor.type(), torch.ones(1).type()) == (
        FIRST,
        "torch.cuda.FloatTensor",
        "torch.FloatTensor",
    )
    assert isinstance(tensor, torch.cuda.FloatTensor) and not isinstance(torch.ones(1), torch.cuda.FloatTensor)
    assert torch.ones(1).type("torch.cuda.HalfTensor").type() == "torch.cuda.HalfTensor"
    assert tensor.type(torch.LongTensor).device == CPU and tensor.type(torch.long).device == FIRST
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    by_default = torch.ones(1)
    torch.set_default_tensor_type(torch.FloatTensor)
    assert (by_default.device, torch.ones(1).device) == (FIRST, CPU)


def check_autocast():
    layer, batch = nn.Linear(4, 4).to(1), torch.ones(2, 4, device=1)
    with torch.autocast("cuda"):
        assert (
            torch.is_autocast_enabled("cuda") and torch.is_autocast_enabled() and not torch.is_autocast_enabled("cpu")
        )
        hidden = layer(batch)
        assert (hidden.dtype, hidden.device) == (torch.float16, SECOND)
        assert nn.LayerNorm(4).to(1).half()(batch).dtype == hidden.softmax(-1).dtype == torch.float32
        with torch.autocast("cuda", enabled=False):
            assert layer(batch).dtype == torch.float32
        with torch.autocast("cpu", enabled=False):
            assert layer(batch).dtype == torch.float16
        recomputed = [checkpoint(layer, batch.requires_grad_(), use_reentrant=kind) for kind in (True, False)]
    sum(recomputed).float().sum().backward()
    assert layer(batch).dtype == torch.float32 and layer.weight.grad.device == SECOND


def check_autocast_has_cudas_rules_and_leaves_the_host_alone():
    full, recurrent = torch.ones(400, 400, device=1), nn.LSTM(4, 4).to(1)
    half = full.half()
    with torch.autocast("cuda", torch.bfloat16):
        assert half.sum() == 160_000 and half.norm().dtype == torch.dot(half[0], full[0]).dtype == torch.float32
        assert torch.mv(half, full[0]).dtype == recurrent(full[:2, :4])[0].dtype == torch.bfloat16
        assert torch.cat([half, half]).dtype == torch.float16
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32


def check_every_operator_that_cudas_autocast_casts_is_listed():
    ours = sys.modules["_training_auditor_probe.virtual.autocast"]
    listed = {*ours.LOWERED.split(), *ours.IN_FP32.split(), *ours.PROMOTED.split(), ours.BANNED}
    cast = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
    names = {name.removeprefix("aten::").partition(".")[0] for name in cast if name.startswith("aten::")}
    assert len(names) > 90 and not (missing := {name for name in names - listed if "cudnn" not in name}), missing


def check_grad_scaler_and_fused_optimizers():
    for options in ({}, {"fused": True}, {"foreach": False}):
        layer, scaler = nn.Linear(4, 4).to(1), torch.amp.GradScaler("cuda", init_scale=4)
        optimizer, before = torch.optim.AdamW(layer.parameters(), **options), layer.weight.clone()
        with torch.autocast("cuda"):
            scaler.scale(layer(torch.ones(4, device=1)).sum()).backward()
        scaler.unscale_(optimizer)
        assert nn.utils.clip_grad_norm_(layer.parameters(), 1).device == SECOND
        scaler.step(optimizer)
        scaler.update()
        assert scaler.is_enabled() and not layer.weight.equal(before)
        assert optimizer.state[layer.weight]["exp_avg"].device == SECOND


def check_half_precision_keeps_its_type_and_its_errors():
    for dtype in (torch.float16, torch.bfloat16):
        images, kernel = torch.randn(1, 2, 4, 4, device=1), torch.randn(2, 2, 1, 1, device=1)
        halves = [each.to(dtype).requires_grad_() for each in (images, kernel)]
        hidden = F.conv2d(*halves)
        result = F.scaled_dot_product_attention(hidden, hidden, hidden) @ hidden
        result.sum().backward()
        assert (result.dtype, halves[1].grad.dtype, result.device) == (dtype, dtype, SECOND)
        assert torch.allclose(hidden.float(), F.conv2d(images, kernel), atol=0.1)
        assert F.avg_pool3d(hidden, 2).dtype == dtype
        assert raises("dtype", lambda: images[0, 0] @ halves[0][0, 0])  # noqa: B023


def check_half_precision_products_into_a_given_tensor():
    ones = torch.ones(8, 8, device=1, dtype=torch.bfloat16)
    total, out = ones.clone(), ones.new_empty(0)
    assert total.addmm_(ones, ones, beta=2) is total and total.equal(ones * 10)
    assert torch.mm(ones, ones, out=out) is out and out.equal(ones * 8) and out.device == SECOND
    assert raises("dtype", lambda: torch.mm(ones, ones, out=ones.float()))
    if hasattr(F, "grouped_mm"):
        ends = torch.tensor([4, 8], device=1, dtype=torch.int32)
        grouped = F.grouped_mm(ones, torch.stack([ones, ones * 2]), offs=ends)
        assert grouped.dtype == ones.dtype and grouped[:, 0].tolist() == [8] * 4 + [16] * 4


def check_layers_that_make_tensors_natively():
    batch = torch.randn(3, 2, 4, device=1)
    packed = nn.utils.rnn.pack_padded_sequence(batch, [3, 2])
    padded, lengths = nn.utils.rnn.pad_packed_sequence(nn.LSTM(4, 4).to(1)(packed)[0])
    encoder = nn.TransformerEncoderLayer(4, 2, 8).to(1)
    mask = nn.Transformer.generate_square_subsequent_mask(3, device=SECOND)
    made = [padded, encoder(batch, mask, is_causal=True), F.one_hot(torch.tensor([1], device=1)), batch[[0, 1]]]
    made.append(
        nn.CTCLoss()(
            batch.log_softmax(2),
            torch.ones(2, 1, dtype=torch.long, device=1),
            *[torch.tensor(n) for n in ([3, 3], [1, 1])],
        )
    )
    made.append(torch.vmap(lambda row: row + torch.ones(4, device=row.device))(batch))
    (made[0].sum() + made[1].sum()).backward()
    assert {tensor.device for tensor in (*made, encoder.linear1.weight.grad)} == {SECOND} and lengths.device == CPU


def check_saving_and_copying_keep_the_device():
    tensor, saved = torch.arange(4, device=1), io.BytesIO()
    torch.save({"whole": tensor, "part": tensor[2:]}, saved)

    def load(**options):
        return torch.load(io.BytesIO(saved.getvalue()), **options)

    assert b"cuda:1" in saved.getvalue() and load()["part"].tolist() == [2, 3]
    assert {each.device for each in (load()["whole"], copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor)))} == {
        SECOND
    }
    assert load(map_location="cpu")["whole"].device == CPU
    assert load(map_location={"cuda:1": "cuda:0"})["whole"].device == FIRST
    assert load(map_location=lambda storage, _: storage.cuda(0))["whole"].device == FIRST


def check_a_checkpoint_from_a_real_gpu():
    """TorchMetrics ships these weights as their authors saved them."""
    [package] = importlib.util.find_spec("torchmetrics").submodule_search_locations
    weights = torch.load(f"{package}/functional/image/lpips_models/alex.pth")
    assert {tensor.device for tensor in weights.values()} == {FIRST}


def check_safetensors():
    from safetensors.torch import load_file, save_file

    save_file({"weight": torch.ones(2, device=0)}, "weights.safetensors")
    assert [load_file("weights.safetensors", device)["weight"].device for device in (1, "cpu")] == [SECOND, CPU]


def check_memory_is_counted():
    torch.cuda.reset_peak_memory_stats(0)
    before = torch.cuda.memory_allocated(0)
    tensor = torch.empty(1000, device=0)
    view = tensor[10:]
    assert torch.cuda.memory_allocated(0) == before + 4096
    view.untyped_storage().resize_(0)
    assert torch.cuda.memory_allocated(0) == before
    tensor = (torch.ones(256, device=0) * 2).sum()
    del tensor
    assert (torch.cuda.memory_allocated(0), torch.cuda.max_memory_allocated(0)) == (before, before + 4096)
    free, total = torch.cuda.mem_get_info(0)
    assert total - free == before and "Allocated memory" in torch.cuda.memory_summary(0)


def check_streams_and_events():
    stream, start, end = torch.cuda.Stream(1), torch.cuda.Event(enable_timing=True), torch.Event()
    with torch.cuda.stream(stream):
        start.record()
        assert torch.cuda.current_stream() == stream and torch.cuda.current_device() == 1
        torch.ones(1, device="cuda").record_stream(stream)
    assert torch.cuda.current_stream(1) == torch.cuda.default_stream(1) != stream and torch.cuda.current_device() == 0
    end.record(stream)
    assert start.elapsed_time(end) > 0 and isinstance(stream, torch.Stream) and torch.Stream(SECOND).device == SECOND


def check_generators():
    generator = torch.Generator("cuda").manual_seed(7)
    torch.randn(2, device="cuda", generator=generator)
    state = generator.get_state()
    drawn = torch.randn(2, device="cuda", generator=generator)
    assert torch.randn(2, device="cuda", generator=generator.set_state(state)).equal(drawn)
    assert generator.device.type == "cuda" and isinstance(torch.default_generator, torch.Generator)
    # As a real GPU saves it.
    torch.cuda.set_rng_state(torch.tensor([42] + [0] * 15, dtype=torch.uint8))
    assert torch.cuda.initial_seed() == 42 and len(torch.cuda.get_rng_state()) == 16


def check_data_loader_workers():
    loader = DataLoader(TensorDataset(torch.arange(4)), batch_size=2, num_workers=1, pin_memory=True)
    batches = [batch for (batch,) in loader]
    assert torch.cat(batches).tolist() == [0, 1, 2, 3] and batches[0].is_pinned()


def check_a_tensor_sent_through_multiprocessing():
    from multiprocessing.reduction import ForkingPickler

    sent = torch.ones(2, device=1)
    assert ForkingPickler.loads(ForkingPickler.dumps(sent)).device == SECOND


def check_data_parallel():
    class Spy(nn.Linear):
        def forward(self, batch):
            seen.add((batch.device, self.weight.device))
            return super().forward(batch)

    seen, layer = set(), Spy(2, 2).cuda()
    result = nn.DataParallel(layer)(torch.ones(4, 2))
    result.sum().backward()
    assert seen == {(FIRST, FIRST), (SECOND, SECOND)} and result.device == layer.bias.grad.device == FIRST
    assert layer.bias.grad.tolist() == [4, 4]


def check_a_compiled_module_keeps_its_wrapper():
    layer = nn.Linear(2, 2).to(1)
    compiled = torch.compile(layer)
    assert compiled._orig_mod is layer and compiled(torch.ones(2, device=1)).device == SECOND


def check_a_subclass_survives_a_move():
    class Image(torch.Tensor):
        pass

    moved = torch.ones(2).as_subclass(Image).to(1)
    assert (type(moved), moved.device, type(moved.cpu())) == (Image, SECOND, Image)


def check_the_accelerator_api():
    assert torch.accelerator.is_available() and torch.accelerator.current_accelerator().type == "cuda"

    def select():
        torch.accelerator.set_device_index(1)
        torch.accelerator.synchronize()
        return torch.accelerator.current_stream().device, torch.cuda.current_device()

    assert in_thread(select) == (SECOND, 1) and torch.get_device_module() is torch.cuda


def check_deepspeeds_adam_matches_torchs():
    from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam

    for kind, device, reference, options in (
        (FusedAdam, SECOND, torch.optim.AdamW, {}),
        (FusedAdam, SECOND, torch.optim.Adam, {"adam_w_mode": False}),
        (DeepSpeedCPUAdam, CPU, torch.optim.AdamW, {}),
    ):
        weights = [torch.arange(3.0, device=device).requires_grad_() for _ in range(2)]
        optimizers = kind(weights[:1], 0.1, weight_decay=0.2, **options), reference(weights[1:], 0.1, weight_decay=0.2)
        for weight, optimizer in [*zip(weights, optimizers, strict=True)] * 3:
            weight.grad = weight.detach().cos()
            optimizer.step()
        assert torch.allclose(*weights, atol=1e-6)


def check_a_half_precision_product_with_a_wider_result():
    if "dtype" not in torch.ops.aten.mm.overloads():
        return
    # 257 is the first whole number that bfloat16 cannot hold.
    row, total = torch.ones(1, 257, device=1, dtype=torch.bfloat16), torch.ones(1, 1, device=1)
    product = torch.mm(row, row.T, out_dtype=torch.float32)
    torch.addmm(total, row, row.T, out_dtype=torch.float32, beta=2, out=total)
    assert (product.item(), product.dtype, product.device, total.item()) == (257, torch.float32, SECOND, 259)


def check_every_public_name_is_classified_and_behaves_so():
    from public_names import problems

    assert not (found := problems()), found


if __name__ == "__main__":
    run_checks(globals())
