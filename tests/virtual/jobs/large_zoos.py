"""Builds large models of Transformers and Diffusers, and gives one to ZeRO-3."""

from pathlib import Path

import deepspeed
import diffusers
import torch
import transformers
from checks import run_checks
from transformers.integrations import HfDeepSpeedConfig

IDS = torch.tensor([[5, 31_000, 7]])


def size(model):
    return sum(each.numel() for each in model.parameters())


def check_experts_and_both_kinds_of_attention_stay():
    model = transformers.AutoModelForCausalLM.from_config(transformers.Qwen3NextConfig(vocab_size=32_000))
    assert (model.config.num_experts, model.config.layer_types[2:]) == (512, ["linear_attention", "full_attention"])
    assert size(model) < 50e6 and model(input_ids=IDS, labels=IDS).loss.isfinite()


def check_nested_configs():
    vision = {"model_type": "clip_vision_model", "num_hidden_layers": 24, "image_size": 64, "patch_size": 32}
    text = {"vocab_size": 32_001}
    model = transformers.LlavaForConditionalGeneration(transformers.LlavaConfig(vision_config=vision, text_config=text))
    assert model.config.vision_config.num_hidden_layers == model.config.text_config.num_hidden_layers == 2
    logits = model(input_ids=torch.tensor([[32_000] * 4]), pixel_values=torch.ones(1, 3, 64, 64)).logits
    assert size(model) < 30e6 and logits.shape == (1, 4, 32_001)


def check_saved_weights_that_no_longer_suit():
    small = transformers.LlamaConfig(vocab_size=8, hidden_size=32, intermediate_size=8, num_hidden_layers=1)
    transformers.LlamaForCausalLM(small).save_pretrained("llama")
    transformers.LlamaConfig().save_pretrained("llama")
    assert size(transformers.AutoModelForCausalLM.from_pretrained("llama")) < 10e6


def check_a_denoiser_still_takes_its_text_encoders_output():
    diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=1, num_attention_heads=1).save_pretrained("flux")
    Path("flux/config.json").write_text("{}")
    model = diffusers.FluxTransformer2DModel.from_pretrained("flux")
    inputs = torch.ones(1, 4, 64), torch.ones(1, 3, 4096), torch.ones(1, 768), torch.ones(1)
    assert model(*inputs, torch.zeros(4, 3), torch.zeros(3, 3)).sample.shape == (1, 4, 64)
    assert size(model) < 10e6 and model.config.num_single_layers == 2


def check_zero_3_keeps_whole_what_it_would_at_full_size():
    config = {"train_micro_batch_size_per_gpu": 1, "zero_optimization": {"stage": 3}, "optimizer": {"type": "Adam"}}
    deepspeed.init_distributed()
    in_force = HfDeepSpeedConfig(config)
    model = transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig())
    assert all(hasattr(each, "ds_id") for each in model.parameters())
    engine = deepspeed.initialize(model=model, config=in_force.config, model_parameters=model.parameters())[0]
    assert all(each.ds_persist == ("norm" in name) for name, each in model.named_parameters())
    engine.backward(engine(input_ids=IDS.cuda(), labels=IDS.cuda()).loss)
    engine.step()


run_checks(globals())
