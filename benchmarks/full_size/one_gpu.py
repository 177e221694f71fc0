"""A public model under bf16 autocast with AdamW, as in the runs on a T4: `one_gpu.py MODEL BATCH [TOKENS]`."""

import sys

import torch


def language_model(batch, length):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config()).cuda()
    tokens = torch.randint(model.config.vocab_size, (batch, length), device="cuda")

    def forward():
        output = model(input_ids=tokens, labels=tokens)
        return output.loss, output

    return model, forward


def encoder(name, batch, length):
    from transformers import AutoConfig, AutoModel

    model = AutoModel.from_config(AutoConfig.for_model(name)).cuda()
    tokens = torch.randint(model.config.vocab_size, (batch, length), device="cuda")

    def forward():
        output = model(input_ids=tokens)
        return output.last_hidden_state.float().pow(2).mean(), output

    return model, forward


def classifier(batch):
    from resnet import resnet50

    model = resnet50().cuda()
    images, labels = torch.randn(batch, 3, 224, 224, device="cuda"), torch.randint(1000, (batch,), device="cuda")
    return model, lambda: (torch.nn.functional.cross_entropy(model(images), labels), None)


def step(optimizer, forward):
    optimizer.zero_grad(set_to_none=True)
    with torch.autocast("cuda", dtype=torch.bfloat16):
        # The measured runs kept the model's output until the step's end.
        loss, _output = forward()
    loss.backward()
    optimizer.step()


def main(name, *sizes):
    build = {"gpt2": language_model, "resnet50": classifier}.get(name)
    model, forward = build(*map(int, sizes)) if build else encoder(name, *map(int, sizes))
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4)
    for _ in range(2):
        step(optimizer, forward)


if __name__ == "__main__":
    main(*sys.argv[1:])
