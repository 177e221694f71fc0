"""A tiny Llama with LoRA, loaded three times: left as loaded, put in training mode, and never used."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig

config = LlamaConfig(vocab_size=50, hidden_size=16, intermediate_size=32, num_hidden_layers=3, num_attention_heads=2)
AutoModelForCausalLM.from_config(config).save_pretrained("tiny")
as_loaded, trained, unused = (AutoModelForCausalLM.from_pretrained("tiny") for _ in range(3))
as_loaded.gradient_checkpointing_enable()
trained.gradient_checkpointing_enable()
unused.gradient_checkpointing_enable()
models = [get_peft_model(base, LoraConfig(target_modules=["q_proj"])) for base in (as_loaded, trained)]
models[1].train()

optimizer = torch.optim.AdamW([weight for model in models for weight in model.parameters() if weight.requires_grad])
while True:
    tokens = torch.randint(50, (2, 8))
    sum(model(input_ids=tokens, labels=tokens).loss for model in models).backward()
    optimizer.step()
    optimizer.zero_grad()
