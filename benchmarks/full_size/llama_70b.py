"""Llama-3-70B under FSDP with bf16 mixed precision and gradient checkpointing, on sequences of 4,096 tokens."""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from transformers import AutoModelForCausalLM
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
model = AutoModelForCausalLM.from_pretrained("llama-3-70b", dtype=torch.float32, use_cache=False).train()
model.gradient_checkpointing_enable()
model = FullyShardedDataParallel(
    model,
    auto_wrap_policy=ModuleWrapPolicy({LlamaDecoderLayer}),
    mixed_precision=MixedPrecision(torch.bfloat16),
    device_id=torch.cuda.current_device(),
)
optimizer = torch.optim.AdamW(model.parameters())
for tokens in torch.randint(100, (8, 1, 4096)):
    tokens = tokens.cuda()
    model(input_ids=tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
