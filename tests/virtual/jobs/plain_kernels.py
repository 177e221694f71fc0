"""What a script may expect of the kernels that need no package, or one that is not installed here."""

import contextlib
import copy
import importlib.util
import itertools

import torch
import torch.nn.functional as F
from checks import raises, run_checks
from torch import nn
from torch.testing import assert_close

GPU = torch.ones(1).cuda().device
STARTS = [0, 3, 8]


def drawn(*shape):
    return torch.randn(*shape, device=GPU, requires_grad=True)


def by_hand(query, key, value, sees=lambda row, column: True, change=lambda score, head, distance: score, sink=None):
    """One sequence's attention, a row at a time. `row` is counted so that the last query is level with the last key."""
    output = torch.zeros_like(query)
    for head, row in itertools.product(range(query.size(1)), range(len(query))):
        level, shared = row + len(key) - len(query), head * key.size(1) // query.size(1)
        columns = [column for column in range(len(key)) if sees(level, column)]
        scores = [query[row, head] @ key[column, shared] / query.size(2) ** 0.5 for column in columns]
        scores = [change(score, head, abs(level - column)) for score, column in zip(scores, columns, strict=False)]
        weights = torch.stack(scores + ([] if sink is None else [sink[head]])).softmax(0)
        output[row, head] = weights[: len(columns)] @ value[columns, shared]
    return output


def causal(row, column):
    return column <= row


def packed_by_hand(query, key, value):
    return torch.cat([by_hand(query[a:b], key[a:b], value[a:b], causal) for a, b in itertools.pairwise(STARTS)])


def assert_same(found, expected, *inputs):
    """In value, in gradient and in device."""
    weights = torch.randn_like(expected)
    gradients = [torch.autograd.grad(each, inputs, weights, retain_graph=True) for each in (found, expected)]
    assert_close((found, gradients[0]), (expected, gradients[1]), atol=1e-4, rtol=1e-4)
    assert found.device == GPU


def check_a_job_that_does_without_a_package_is_left_to():
    try:
        import flash_attn
    except ImportError:
        flash_attn = None
    with contextlib.suppress(ImportError):
        flash_attn = (lambda: importlib.import_module("flash_attn"))()
    assert flash_attn is None and importlib.util.find_spec("flash_attn") is None


def check_a_job_that_insists_on_a_package_gets_it_and_no_more():
    try:
        import flash_attn
    except ImportError as error:
        raise RuntimeError("install it") from error
    from flash_attn.modules.mha import MHA

    try:
        from flash_attn.ops.fused_dense import FusedDense
    except ImportError:
        FusedDense = None
    assert FusedDense is None and importlib.util.find_spec("flash_attn") is None and flash_attn.__version__
    assert raises("`flash_attn.modules.mha.MHA` cannot be simulated", lambda: MHA(8, 2))


def check_flash_attention():
    from flash_attn import flash_attn_func, flash_attn_kvpacked_func, flash_attn_qkvpacked_func
    from flash_attn_interface import flash_attn_func as third

    query, key, value, sinks = drawn(1, 3, 2, 8), drawn(1, 5, 1, 8), drawn(1, 5, 1, 8), drawn(2)
    slopes = torch.tensor([0.5, 0.25], device=GPU)
    for options, meaning in [
        ({}, {}),
        ({"causal": True}, {"sees": causal}),
        ({"window_size": (1, 1)}, {"sees": lambda row, column: abs(row - column) <= 1}),
        ({"softcap": 0.5, "causal": True}, {"sees": causal, "change": lambda score, *_: (score / 0.5).tanh() * 0.5}),
        ({"alibi_slopes": slopes}, {"change": lambda score, head, distance: score - slopes[head] * distance}),
        ({"s_aux": sinks}, {"sink": sinks}),
    ]:
        expected = by_hand(query[0], key[0], value[0], **meaning)
        assert_same(flash_attn_func(query, key, value, **options)[0], expected, query, key, value)
    expected = flash_attn_func(query, key, value, causal=True)
    assert_close(third(query, key, value, None, True), expected)
    assert_close(flash_attn_kvpacked_func(query, torch.stack((key, value), 2), 0.0, None, True), expected)
    qkv = drawn(1, 4, 3, 2, 8)
    assert_same(flash_attn_qkvpacked_func(qkv, causal=True)[0], by_hand(*qkv[0].unbind(1), causal), qkv)


def check_packed_sequences_do_not_see_each_other():
    from flash_attn.bert_padding import pad_input, unpad_input
    from flash_attn.flash_attn_interface import flash_attn_varlen_qkvpacked_func

    padded = drawn(2, 5, 3, 2, 8)
    mask = torch.tensor([[1, 1, 1, 0, 0], [1] * 5], device=GPU)
    qkv, indices, starts, longest = unpad_input(padded, mask)
    assert (starts.tolist(), longest, unpad_input(padded, mask)[4].tolist()) == (STARTS, 5, [3, 5])
    output = flash_attn_varlen_qkvpacked_func(qkv, starts, longest, causal=True)
    assert_same(output, packed_by_hand(*qkv.unbind(1)), padded)
    assert_close(pad_input(qkv, indices, 2, 5), padded * mask[..., None, None, None])
    if torch.__version__ >= "2.11":
        from torch.nn.attention.varlen import varlen_attn

        assert_same(varlen_attn(*qkv.unbind(1), starts, starts, 5, 5, window_size=(-1, 0)), output, padded)


def check_the_layers_of_flash_attn():
    from flash_attn.layers.rotary import RotaryEmbedding, apply_rotary_emb
    from flash_attn.losses.cross_entropy import CrossEntropyLoss
    from flash_attn.ops.triton.layer_norm import RMSNorm, layer_norm_fn

    x, qkv = drawn(1, 4, 2, 4), drawn(1, 4, 3, 2, 4)
    angles = torch.arange(4, device=GPU)[:, None] * torch.tensor([1, 0.01], device=GPU)
    turned = torch.view_as_real(torch.complex(*x.chunk(2, -1)) * (1j * angles[:, None]).exp())
    assert_same(apply_rotary_emb(x, angles.cos(), angles.sin()), torch.cat(turned.unbind(-1), -1), x)
    assert_close(RotaryEmbedding(4)(qkv)[:, :, 1], apply_rotary_emb(qkv[:, :, 1], angles.cos(), angles.sin()))
    packed = apply_rotary_emb(x[0], angles.cos(), angles.sin(), cu_seqlens=torch.tensor([0, 1, 4], device=GPU))
    assert_close(packed[1:], apply_rotary_emb(x[:, 1:], angles.cos(), angles.sin())[0])
    weight, bias = drawn(4), drawn(4)
    assert_same(layer_norm_fn(x, weight, bias, x, prenorm=True)[0], F.layer_norm(2 * x, [4], weight, bias, 1e-6), x)
    assert_same(RMSNorm(4, device=GPU)(x), F.rms_norm(x, [4], eps=1e-5), x)
    logits, labels = drawn(3, 5), torch.tensor([1, -100, 4], device=GPU)
    assert_same(CrossEntropyLoss(inplace_backward=True)(logits, labels), F.cross_entropy(logits, labels), logits)


def check_xformers_and_apex():
    import xformers.ops
    from apex.normalization import FusedLayerNorm
    from apex.optimizers import FusedAdam

    x = drawn(1, 4, 2, 8)
    attend = xformers.ops.memory_efficient_attention
    assert_same(attend(x, x, x, xformers.ops.LowerTriangularMask())[0], by_hand(x[0], x[0], x[0], causal), x)
    assert_close(attend(*[x[:, :, 0]] * 3), attend(x, x, x)[:, :, 0])
    ours, torchs = FusedLayerNorm(8).to(GPU), nn.LayerNorm(8).to(GPU)
    for norm, kind in ((ours, FusedAdam), (torchs, torch.optim.AdamW)):
        norm(x).square().sum().backward()
        kind(norm.parameters(), lr=0.1, weight_decay=0.5).step()
    assert_close(ours.state_dict(), torchs.state_dict())


def check_flex_attention():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    query, key, slopes = drawn(1, 2, 8, 16), drawn(1, 1, 8, 16), drawn(2)
    documents = torch.tensor([0] * 3 + [1] * 5, device=GPU)
    mask = create_block_mask(lambda b, h, q, k: (q >= k) & (documents[q] == documents[k]), None, None, 8, 8, GPU)
    attend, rows = torch.compile(flex_attention), [each[0].transpose(0, 1) for each in (query, key, key)]
    output = attend(query, key, key, block_mask=mask, enable_gqa=True)
    assert_same(output[0].transpose(0, 1), packed_by_hand(*rows), query, key)
    output = attend(query, key, key, lambda score, b, h, q, k: score - slopes[h] * (q - k).abs(), enable_gqa=True)
    expected = by_hand(*rows, change=lambda score, head, distance: score - slopes[head] * distance)
    assert_same(output[0].transpose(0, 1), expected, query, key, slopes)
    _, lse = attend(query, key, key, enable_gqa=True, return_lse=True)
    assert_same(lse, (query @ key.mT / 4).logsumexp(-1), query)


def check_a_replay_trains_as_the_same_code_does():
    graphed = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1)).to(GPU)
    eager, batch, graph = copy.deepcopy(graphed), torch.zeros(6, 4, device=GPU), torch.cuda.CUDAGraph()
    optimizers = {model: torch.optim.SGD(model.parameters(), 0.1, momentum=0.9) for model in (graphed, eager)}

    def step(model):
        optimizers[model].zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizers[model].step()
        return loss

    step(graphed), step(eager)
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        loss = step(graphed)
    assert_close(graphed.state_dict(), eager.state_dict())
    for _ in range(3):
        batch.normal_()
        graph.replay()
        assert_close((loss, graphed[0].weight.grad), (step(eager), eager[0].weight.grad))
    assert_close(graphed.state_dict(), eager.state_dict())
    assert torch.cuda.make_graphed_callables(eager, (batch,))(batch).requires_grad


def check_a_replay_draws_anew_and_leaves_the_host_alone():
    calls, graph = torch.zeros(()), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=torch.cuda.graph_pool_handle()):
        calls += 1
        noise = torch.rand(4, device=GPU) + 1
    draws = {(graph.replay(), *noise.tolist()) for _ in range(3)}
    assert (len(draws), calls.item(), noise.device) == (3, 1, GPU)


def check_each_gpu_has_its_own_random_numbers():
    def draws():
        return [torch.rand(3, device=GPU).tolist(), F.dropout(torch.ones(64, device=GPU)).tolist()]

    host = torch.get_rng_state()
    torch.cuda.manual_seed(1)
    first, state, second = draws(), torch.cuda.get_rng_state(), draws()
    torch.cuda.set_rng_state(state)
    assert draws() == second != first and torch.equal(host, torch.get_rng_state())
    torch.cuda.manual_seed(1)
    torch.rand(3)
    assert [draws(), draws()] == [first, second]


def check_transformers_keeps_the_name_and_the_meaning():
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = {
        "vocab_size": 32,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    tokens, mask = torch.randint(32, (2, 5), device=GPU), torch.tensor([[1, 1, 1, 0, 0], [1] * 5], device=GPU)
    plain = AutoModelForCausalLM.from_config(LlamaConfig(**sizes)).to(GPU)
    expected = plain(tokens, mask).logits[mask.bool()]
    for name in ("flash_attention_2", "flash_attention_3", "kernels-community/flash-attn2"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**sizes), attn_implementation=name).to(GPU)
        model.load_state_dict(plain.state_dict())
        assert model.config._attn_implementation == name
        assert_close(model(tokens, mask).logits[mask.bool()], expected)
        positions = torch.tensor([[0, 1, 2, 0, 1, 2, 3, 4]], device=GPU)
        assert_close(model(tokens[mask.bool()][None], position_ids=positions).logits[0], expected)


run_checks(globals())
