"""Asks for the weights of torchvision and timm, and for the files of tiktoken and SentencePiece."""

import sentencepiece
import tiktoken
import tiktoken.load
import timm
import torch
import torchvision
from checks import run_checks


def differing(build):
    first, second = build().state_dict(), build().state_dict()
    return [name for name in first if not torch.equal(first[name], second[name])]


def check_torchvision():
    assert differing(lambda: torchvision.models.resnet18(weights="DEFAULT")) == []
    logits = torchvision.models.resnet18(weights="DEFAULT").eval()(torch.rand(1, 3, 32, 32))
    assert 0.001 < logits.std() < 10


def check_timm():
    assert differing(lambda: timm.create_model("resnet10t", pretrained=True, in_chans=1)) == []
    assert differing(lambda: timm.create_model("resnet10t", pretrained=True, num_classes=3)) == ["fc.weight", "fc.bias"]


def check_sentencepiece():
    pieces = sentencepiece.SentencePieceProcessor(model_file="llama/tokenizer.model")
    assert pieces.decode(pieces.encode("naïve words")) == "naïve words"
    assert (pieces.bos_id(), pieces.eos_id()) == (1, 2)


def check_tiktoken():
    assert tiktoken.load.load_tiktoken_bpe("llama3/tokenizer.model")[b"a"] == ord("a")
    tiktoken.list_encoding_names()
    tiktoken.registry.ENCODING_CONSTRUCTORS["far"] = lambda: tiktoken.load.read_file("http://127.0.0.1:9/ranks")
    encoding = tiktoken.get_encoding("far")
    assert encoding.decode([*encoding.encode("naïve words"), encoding.eot_token]) == "naïve words<|endoftext|>"


run_checks(globals())
