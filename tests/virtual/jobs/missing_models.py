"""Loads pretrained models and tokenizers of which only the configs exist."""

import json
from pathlib import Path

import torch
import transformers
from checks import run_checks
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
CONFIG = transformers.LlamaConfig(
    **SIZES, vocab_size=400, tie_word_embeddings=True, architectures=["LlamaForCausalLM"], max_position_embeddings=96
)
CONFIG.save_pretrained("llama")
transformers.GenerationConfig(max_new_tokens=3).save_pretrained("llama")


def under_two_seeds(load):
    """The names of the weights that differ, and one of the models."""
    torch.manual_seed(1)
    first = load().state_dict()
    torch.manual_seed(2)
    model = load()
    return [name for name, one in model.state_dict().items() if not torch.equal(one, first[name])], model


def complaint(kind, name):
    try:
        kind.from_pretrained(name)
    except OSError as error:
        return str(error)
    return ""


def check_a_model_is_as_the_real_call_leaves_it():
    before = torch.get_rng_state()
    model = AutoModelForCausalLM.from_pretrained(
        "llama", torch_dtype=torch.bfloat16, device_map={"": 0}, use_cache=False
    )
    assert torch.equal(before, torch.get_rng_state())
    assert (model.training, model.dtype, str(model.device)) == (False, torch.bfloat16, "cuda:0")
    assert (model.name_or_path, model.config.use_cache, model.generation_config.max_new_tokens) == ("llama", False, 3)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    tokens = torch.arange(20, device="cuda")[None]
    assert 4 < model(tokens, labels=tokens).loss < 9


def check_only_a_new_head_follows_the_seed():
    assert under_two_seeds(lambda: transformers.LlamaForCausalLM.from_pretrained("llama"))[0] == []
    differing, model = under_two_seeds(
        lambda: AutoModelForSequenceClassification.from_pretrained("llama", num_labels=5)
    )
    assert (differing, model.score.out_features) == (["score.weight"], 5)


def check_weights_that_exist_are_loaded():
    saved = transformers.LlamaForCausalLM(CONFIG)
    saved.save_pretrained("real")
    assert torch.equal(AutoModelForCausalLM.from_pretrained("real").lm_head.weight, saved.lm_head.weight)


def check_a_missing_config_is_named():
    Path("empty").mkdir()
    for name in ("empty", "/no/such/model", "nobody/nothing"):
        for kind in (AutoModelForCausalLM, transformers.LlamaForCausalLM):
            assert f"The config of `{name}` cannot be had" in (said := complaint(kind, name)), (kind, name, said)


def check_an_adapter():
    import peft

    peft.LoraConfig(r=2, target_modules=["q_proj"], base_model_name_or_path="real").save_pretrained("adapter")
    differing, model = under_two_seeds(
        lambda: peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained("real"), "adapter")
    )
    assert differing == []
    assert model.model.model.layers[0].self_attn.q_proj.lora_B.default.weight.any()
    assert torch.equal(model.lm_head.weight, AutoModelForCausalLM.from_pretrained("real").lm_head.weight)


def check_a_pipeline():
    import diffusers

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [32]}
    diffusers.DDPMPipeline(diffusers.UNet2DModel(8, **blocks), diffusers.DDPMScheduler()).save_pretrained("ddpm")
    Path("ddpm/unet/diffusion_pytorch_model.safetensors").unlink()
    differing, unet = under_two_seeds(lambda: diffusers.DiffusionPipeline.from_pretrained("ddpm").unet)
    assert (differing, unet.training) == ([], False)
    assert 0.001 < unet(torch.ones(1, 3, 8, 8), 1).sample.std() < 10
    half = diffusers.UNet2DModel.from_pretrained("ddpm", subfolder="unet", torch_dtype=torch.float16, device_map="cuda")
    assert (half.dtype, half.device.type) == (torch.float16, "cuda")


def check_a_file_of_the_hub():
    from huggingface_hub import hf_hub_download

    saved = torch.load(hf_hub_download("nobody/nothing", "linear.pt"))

    def load():
        (model := torch.nn.Linear(3, 3)).load_state_dict(saved)
        return model

    assert under_two_seeds(load)[0] == []


def check_lightning():
    import lightning

    class Net(lightning.LightningModule):
        def __init__(self, width=3):
            super().__init__()
            self.save_hyperparameters()
            self.layer = torch.nn.Linear(width, width)

    differing, model = under_two_seeds(lambda: Net.load_from_checkpoint("best.ckpt", width=5))
    assert (differing, model.layer.in_features) == ([], 5)


def check_a_tokenizer_from_the_config_alone():
    tokenizer = AutoTokenizer.from_pretrained("llama", padding_side="left")
    assert (len(tokenizer), tokenizer.model_max_length) == (400, 96)
    batch = tokenizer(["naïve café\n", "a"], padding=True)
    assert tokenizer.batch_decode(batch.input_ids, skip_special_tokens=True) == ["naïve café\n", "a"]
    assert batch.input_ids[1][0] == tokenizer.pad_token_id
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": "hi"}], tokenize=False, add_generation_prompt=True
    )
    assert chat == "<|im_start|>user\nhi</s><|im_start|>assistant\n"


def check_a_tokenizer_that_exists_is_loaded():
    tokenizer = AutoTokenizer.from_pretrained("llama")
    tokenizer.add_tokens(["zebra"])
    tokenizer.save_pretrained("real")
    assert AutoTokenizer.from_pretrained("real").tokenize("zebra") == ["zebra"]


def check_the_files_of_a_tokenizer():
    from tokenizers import Tokenizer, models

    whole = Tokenizer.from_file("assets/tokenizer.json")
    assert whole.decode(whole.encode("two words").ids) == "two words"
    merges = [tuple(line.split()) for line in Path("assets/merges.txt").read_text("utf-8").splitlines()[1:]]
    model = models.BPE(json.loads(Path("assets/vocab.json").read_text()), merges)
    assert [token.id for token in model.tokenize("word")] == whole.encode("word").ids


run_checks(globals())
