"""What a script may expect of Triton, Liger and bitsandbytes."""

import copy

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from checks import raises, run_checks
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, LlamaConfig
from triton.language.extra import libdevice

GPU = torch.ones(1).cuda().device
SIZES = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
TOKENS = torch.randint(64, (2, 6), device=GPU)


@triton.jit
def doubled(block):
    return block * 3.0 - block


@triton.autotune([triton.Config({"WIDTH": 8}), triton.Config({"WIDTH": 16})], key=["width"])
@triton.jit
def add_double_and_sum(rows, sums, width, WIDTH: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    row = tl.load(rows + tl.program_id(0) * width + columns, mask=columns < width, other=0)
    total = tl.sum(doubled(row.to(tl.bfloat16))) + libdevice.pow(row.max(), 1.0)
    tl.store(sums + tl.program_id(0), tl.load(sums + tl.program_id(0)) + total)


@triton.jit
def in_assembly(numbers):
    tl.store(numbers, tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, True, 1))


def check_a_triton_kernel_computes_also_in_a_graph():
    assert triton.runtime.driver.active.get_current_target().backend == "cuda"
    for dtype in (torch.float32, torch.bfloat16):
        rows, sums = torch.arange(6, device=GPU, dtype=dtype).view(2, 3), torch.zeros(2, device=GPU, dtype=dtype)
        add_double_and_sum[(2,)](rows, sums, 3)
        assert sums.tolist() == [8, 29]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        add_double_and_sum[(2,)](rows, sums, 3)
    graph.replay()
    assert sums.tolist() == [16, 58]
    assert raises("`in_assembly` cannot be simulated", lambda: in_assembly[(1,)](sums))


def check_ligers_losses_and_layers():
    from liger_kernel.transformers import LigerCrossEntropyLoss, LigerFusedLinearCrossEntropyLoss, LigerLayerNorm

    hidden, weight, classes = torch.randn(4, 8, device=GPU), torch.randn(5, 8, device=GPU), torch.rand(5, device=GPU)
    labels = torch.tensor([0, -100, 4, 2], device=GPU)
    for options in ({}, {"reduction": "sum", "label_smoothing": 0.1}, {"reduction": "none"}):
        expected = F.cross_entropy(hidden @ weight.T, labels, classes, **options)
        assert_close(LigerCrossEntropyLoss(classes, **options)(hidden @ weight.T, labels), expected)
        assert_close(LigerFusedLinearCrossEntropyLoss(classes, **options)(weight, hidden, labels), expected)
    assert_close(LigerLayerNorm(8).to(GPU)(hidden), F.layer_norm(hidden, [8], eps=1e-6))


def check_quantised_models_train_with_peft():
    import bitsandbytes as bnb
    from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training

    plain = AutoModelForCausalLM.from_config(LlamaConfig(**SIZES))
    plain.save_pretrained("saved")
    expected = plain.to(GPU)(TOKENS, labels=TOKENS).loss
    for options in ({"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, {"load_in_8bit": True}):
        quantisation = BitsAndBytesConfig(**options)
        model = AutoModelForCausalLM.from_pretrained("saved", quantization_config=quantisation, device_map=GPU)
        assert not model.model.layers[0].mlp.up_proj.weight.is_floating_point()
        model = get_peft_model(prepare_model_for_kbit_training(model), LoraConfig(target_modules="all-linear")).train()
        optimizer, losses = bnb.optim.AdamW8bit(model.parameters(), 0.01), []
        for _ in range(2):
            optimizer.zero_grad()
            losses.append(model(TOKENS, labels=TOKENS).loss)
            losses[-1].backward()
            optimizer.step()
        assert_close(losses[0], expected, atol=0.05, rtol=0)
        assert losses[1] < losses[0]


def check_paged_optimizers():
    import bitsandbytes as bnb

    for kind in (bnb.optim.PagedAdamW8bit, bnb.optim.PagedAdamW32bit):
        weight = torch.nn.Parameter(torch.zeros(1 << 17, device=GPU))
        weight.sum().backward()
        (optimizer := kind([weight], 0.1)).step()
        assert_close(weight.detach(), torch.full_like(weight, -0.1))
        assert optimizer.state[weight]["state1"].device == GPU


def check_a_model_patched_by_liger_gives_the_same_loss_and_gradients():
    from liger_kernel.transformers import _apply_liger_kernel_to_instance

    plain = AutoModelForCausalLM.from_config(LlamaConfig(**SIZES)).to(GPU)
    patched = copy.deepcopy(plain)
    (expected := plain(TOKENS, labels=TOKENS).loss).backward()
    _apply_liger_kernel_to_instance(patched)
    (output := patched(TOKENS, labels=TOKENS)).loss.backward()
    assert output.logits is None
    assert_close(output.loss, expected)
    assert_close(*([each.grad for each in model.parameters()] for model in (patched, plain)))


run_checks(globals())
