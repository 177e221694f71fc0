"""Builds models of billions of parameters in the ways that projects do. Only `--stand-ins` lets it run."""

import copy
import inspect
import os
import random
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from checks import run_checks
from large_parts import Block, Decoder, decoder
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import fully_shard
from torch.distributed.fsdp.wrap import size_based_auto_wrap_policy
from torch.nn.functional import cross_entropy

VOCABULARY = 32_000
BUILT = []


@dataclass(frozen=True)
class Config:
    # No name here says what it is for, and the length of a sequence equals the width.
    a: int = 32
    b: int = 32
    c: int = 4096
    d: int = 4096
    tokens: int = VOCABULARY
    tied: bool = True


class Language(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.words, self.places = nn.Embedding(config.tokens, config.c), nn.Embedding(config.d, config.c)
        self.blocks = nn.ModuleList(Block(config.c, config.b) for _ in range(config.a))
        self.head = nn.Linear(config.c, config.tokens, bias=False)
        if config.tied:
            self.head.weight = self.words.weight

    def forward(self, ids):
        x = self.words(ids) + self.places.weight[: ids.shape[1]]
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Denoiser(nn.Module):
    def __init__(self, channels, width=3072, depths=(2, 18), heads=24, context=2048):
        super().__init__()
        self.enter, self.leave = nn.Conv1d(channels, width, 1), nn.Linear(width, channels)
        self.stages = nn.Sequential(*(nn.Sequential(*(Block(width, heads) for _ in range(n))) for n in depths))
        self.conditions = nn.ModuleList(nn.Linear(context, width) for _ in depths)

    def forward(self, x, text):
        return self.leave(self.stages(self.enter(x).mT + sum(each(text) for each in self.conditions)))


class Encoder(nn.Module):
    def __init__(self, width, depth, taps):
        super().__init__()
        self.words, self.taps = nn.Embedding(100, width), taps
        self.blocks = nn.Sequential(*(Block(width, 8) for _ in range(depth)))

    def forward(self, ids):
        states = [self.words(ids)]
        for block in self.blocks:
            states.append(block(states[-1]))
        return [states[tap + 1] for tap in self.taps]


class Experts(nn.Module):
    def __init__(self, width, count, chosen):
        super().__init__()
        self.router, self.chosen = nn.Linear(width, count), chosen
        self.experts = nn.ModuleList(nn.Linear(width, width) for _ in range(count))

    def forward(self, x):
        return x + sum(self.experts[each](x) for each in self.router(x).mean((0, 1)).topk(self.chosen).indices)


class Mixture(Decoder):
    def __init__(self, width, depth, dense, count, chosen):
        blocks = [Block(width, 8) if each < dense else Experts(width, count, chosen) for each in range(depth)]
        super().__init__(nn.Embedding(100, width), blocks, nn.Linear(width, 100))


class Spelled(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.up, self.down = nn.Linear(**config.up), nn.Linear(**config.down)
        self.register_buffer("angles", torch.ones(config.length, config.head_size))
        self.heads, self.split = config.heads, config.split

    def forward(self, x):
        return self.down(self.up((self.split(x, self.heads) * self.angles[: len(x), None]).flatten(1)))


class Listed(Decoder):
    def __init__(self, config):
        super().__init__(nn.Embedding(100, config.dim), map(Spelled, config.layers), nn.Linear(config.dim, 100))

    def forward(self, ids, mask):
        return super().forward(ids) * mask


class Noisy(Language):
    def __init__(self, config, log):
        BUILT.append((random.random(), torch.rand(()).item()))
        print("built", file=log, flush=True)
        (folder := Path(f"made-by-{dist.get_rank()}")).mkdir()
        with (folder / "log").open("a") as file:
            file.write("built")
        super().__init__(config)


class Fixed(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.table, self.head = nn.Embedding(1_000_000, 4096), nn.Linear(4096, classes)


def chain(widths):
    pairs = [(nn.Linear(a, b), nn.BatchNorm1d(b)) for a, b in pairwise(widths)]
    return nn.Sequential(*(layer for pair in pairs for layer in pair))


class Projected(nn.Module):
    def __init__(self, options):
        super().__init__()
        self.head = chain([options.features, *map(int, options.widths.split("-"))])


class Classifier(nn.Module):
    def __init__(self, features, hidden, classes):
        super().__init__()
        self.layers = chain([features, hidden, hidden, classes])


def own_builder(width, depth):
    blocks = [Block(width, 8) for _ in range(depth)]
    return Decoder(nn.Embedding(100, width), blocks, nn.Linear(width, 100))


def size(model):
    return sum(each.numel() for each in model.parameters())


def check_a_config_is_changed_by_what_its_fields_do():
    model = Language(config := Config())
    assert config == Config(a=2, c=128) and len(model.blocks) == 2 and model.head.weight is model.words.weight
    assert model(torch.tensor([[VOCABULARY - 1]])).shape == (1, 1, VOCABULARY)
    assert size(Language(config)) == size(Language(Config())) == size(copy.deepcopy(model))


def check_a_model_that_fits_is_left_alone():
    config = Config(a=5, b=4, c=512, d=8, tokens=10)
    assert len(Language(config).blocks) == 5 and config.c == 512
    assert list(inspect.signature(Denoiser).parameters)[:2] == ["channels", "width"]


def check_sizes_that_face_data_and_other_models_stay():
    model = Denoiser(512)
    assert [len(stage) for stage in model.stages] == [2, 2] and size(model) < 20e6
    assert model(torch.ones(1, 512, 3), torch.ones(1, 3, 2048)).shape == (1, 3, 512)


def check_features_that_leave_a_model_keep_their_width():
    model = Encoder(768, 48, taps=[11, 23, 47])
    assert len(model.blocks) == 3 and [each.shape[-1] for each in model(torch.tensor([[1]]))] == [768] * 3


def check_each_kind_of_block_and_every_expert_stays():
    model = Mixture(2048, depth=24, dense=3, count=16, chosen=6)
    assert [type(block) for block in model.blocks] == [Block, Block, Block, Experts]
    assert len(model.blocks[3].experts) == 16 and size(model) < 2e6
    model(torch.tensor([[1]]))


def check_a_config_for_each_layer_with_its_sizes_spelled_out():
    up, down = {"in_features": 4096, "out_features": 14336}, {"in_features": 14336, "out_features": 4096}
    head_size = 128
    layer = SimpleNamespace(up=up, down=down, length=4096, heads=32, head_size=head_size)
    layer.split = lambda x, heads: x.view(-1, heads, head_size)
    model = Listed(SimpleNamespace(dim=4096, layers=[copy.deepcopy(layer) for _ in range(12)]))
    assert len(model.blocks) == 2 and size(model) < 1e6
    assert model(torch.ones(4096, dtype=torch.long), 1).shape == (4096, 100)


def check_widths_in_a_string_are_lowered():
    options = SimpleNamespace(features=2048, widths="16384-16384-16384", day="2024-01-31")
    assert Projected(options).head(torch.ones(2, 2048)).shape == (2, 128)
    assert options == SimpleNamespace(features=2048, widths="128-128-128", day="2024-01-31")


def check_a_plain_chain_keeps_its_inputs_and_classes():
    model = Classifier(4096, 16384, 1000)
    assert size(model) < 1e6 and model.layers(torch.ones(2, 4096)).shape == (2, 1000)


def check_a_builder_in_the_script():
    assert size(own_builder(4096, 32)) < 1e6


def check_a_builder_on_the_meta_device_and_then_sharded():
    with torch.device("meta"):
        model = decoder(tokens=1000, width=4096, depth=32)
    assert len(model.blocks) == 2 and all(each.is_meta for each in model.parameters())
    for module in (*model.blocks, model):
        fully_shard(module)
    model.to_empty(device="cuda")
    model(torch.tensor([[999]], device="cuda")).sum().backward()


def check_side_effects_happen_once():
    random.seed(1), torch.manual_seed(1)
    expected = random.random(), torch.rand(()).item()
    random.seed(1), torch.manual_seed(1)
    with (path := Path(f"log-{dist.get_rank()}")).open("w") as log:
        model = Noisy(Config(), log)
    assert [expected] == BUILT and len(model.blocks) == 2
    assert path.read_text() == "built\n" and Path(f"made-by-{dist.get_rank()}/log").read_text() == "built"


def check_a_policy_on_size_wraps_as_at_full_size():
    # At full size a block has 201 million parameters, the embedding and the head 131, and no layer of a block over 68.
    policy = partial(size_based_auto_wrap_policy, min_num_params=150_000_000)
    model = FSDP(Language(Config(tied=False)).cuda(), auto_wrap_policy=policy)
    assert [type(unit.module) for unit in FSDP.fsdp_modules(model)] == [Language, Block, Block]


def check_checkpoints_of_a_larger_model_load():
    model, larger = decoder(100, 4096, 32), decoder(100, 256, 3)
    optimizer = torch.optim.Adam(larger.parameters())
    larger(torch.tensor([[1]])).sum().backward()
    optimizer.step()
    model.load_state_dict(larger.state_dict())
    assert model.words.weight.equal(larger.words.weight[:, :128])
    (own := torch.optim.Adam(model.parameters())).load_state_dict(optimizer.state_dict())
    model(torch.tensor([[1]])).sum().backward()
    own.step()
    dcp.save(larger.state_dict(), checkpoint_id="larger")
    dcp.load(model.state_dict(), checkpoint_id="larger")


def check_a_key_that_is_wrong_at_any_size_is_still_refused():
    model = decoder(100, 4096, 32)
    assert model.load_state_dict({"tail.weight": torch.ones(1)}, strict=False).unexpected_keys == ["tail.weight"]


def check_logits_that_would_not_fit_are_folded():
    model, ids = Language(Config()), torch.arange(VOCABULARY - 4096, VOCABULARY).view(64, 64)
    logits, labels = model(ids), ids.flatten().index_fill(0, torch.tensor(0), -100)
    losses = cross_entropy(logits.view(-1, VOCABULARY), labels, reduction="none")
    assert logits.shape[-1] < 4096 and losses[0] == 0
    picked = logits.log_softmax(-1).gather(-1, ids[..., None]).flatten()
    assert torch.allclose(-picked[1:], losses[1:])
    losses.mean().backward()


def check_a_model_with_nothing_to_lower_is_built_as_it_is():
    with torch.device("meta"):
        assert size(Fixed(10)) > 4e9


dist.init_process_group("nccl", device_id=(device := torch.device("cuda", int(os.environ["LOCAL_RANK"]))))
torch.cuda.set_device(device)
run_checks(globals())
