"""Lightning's demo Transformer with a billion parameters, as in Lightning's guide to FSDP."""

import sys

import lightning as L
import torch
from lightning.pytorch.demos import Transformer
from lightning.pytorch.strategies import FSDPStrategy
from torch.utils.data import DataLoader, TensorDataset

VOCABULARY = 33278
LAYERS = {torch.nn.TransformerEncoderLayer, torch.nn.TransformerDecoderLayer}


class LanguageModel(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Transformer(vocab_size=VOCABULARY, nlayers=32, nhid=4096, ninp=1024, nhead=64)

    def training_step(self, batch):
        tokens, targets = batch
        return torch.nn.functional.nll_loss(self.model(tokens, targets), targets.view(-1))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.1)


def strategy_named(name):
    if name == "ddp":
        return name
    if name == "no-policy":
        return FSDPStrategy()
    if name == "offload":
        return FSDPStrategy(auto_wrap_policy=LAYERS, cpu_offload=True)
    return FSDPStrategy(auto_wrap_policy=LAYERS, sharding_strategy=name)


text = torch.randint(VOCABULARY, (256, 36))
loader = DataLoader(TensorDataset(text[:, :-1].contiguous(), text[:, 1:].contiguous()))
trainer = L.Trainer(accelerator="cuda", devices=2, strategy=strategy_named(sys.argv[1]), max_epochs=1)
trainer.fit(LanguageModel(), loader)
