"""Two Lightning ranks with a leak that the scan finds, so that the dry run traces lines."""

import pytorch_lightning as pl
import torch
from small_transformer import SmallTransformer, make_data, make_loader


class Leaking(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = SmallTransformer()
        self.kept_losses = []

    def training_step(self, batch, batch_idx):
        loss = self.model(*batch)
        self.kept_losses.append(loss.repeat(1, 1000))
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


# A dry run stops at its last step, so a checkpoint after it would be work that only the bare run does.
trainer = pl.Trainer(accelerator="cpu", strategy="ddp", devices=2, max_epochs=1, enable_checkpointing=False)
trainer.fit(Leaking(), make_loader(make_data(ranks=2)))
print(f"took {trainer.global_step} steps")
