"""Fits a line with PyTorch Lightning."""

import argparse
import os
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger


class Line(LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)

    def training_step(self, batch: Any) -> Any:
        loss = torch.nn.functional.mse_loss(self.layer(batch), batch.sum(1, keepdim=True))
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), lr=0.05)


parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=2)
epochs = parser.parse_args().epochs

torch.manual_seed(0)
model, loader = Line(), torch.utils.data.DataLoader(torch.randn(64, 3), batch_size=8)

trainer = Trainer(
    max_epochs=epochs,
    callbacks=[ModelCheckpoint(os.environ.get("SPOTTER_CHECKPOINT_DIR"), save_last=True)],
    logger=TensorBoardLogger(os.environ.get("SPOTTER_TENSORBOARD_DIR", ".")),
    log_every_n_steps=1,
)
trainer.fit(model, loader, ckpt_path="last")
torch.save(model.state_dict(), os.path.join(os.environ.get("SM_MODEL_DIR", "."), "model.pt"))
