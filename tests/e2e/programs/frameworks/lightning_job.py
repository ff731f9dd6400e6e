import crash
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint


def doom():
    def cut():
        crash.await_half()
        if crash.VARIANT == "link":
            crash.die()
        crash.die_at_byte(20_000)

    # The folder is a mount of its own, so Lightning cannot rename into it, and copies in place.
    crash.before("os.symlink" if crash.VARIANT == "link" else "shutil.copyfile", "last.ckpt", cut)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)
        self.epochs = []

    def on_train_epoch_start(self):
        self.epochs.append(self.current_epoch)
        if crash.approach(self.current_epoch + 1):
            doom()

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.layer(batch), batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def train(folder):
    torch.manual_seed(0)
    model = Model()
    trainer = lightning.Trainer(
        max_epochs=crash.SAVES,
        callbacks=[ModelCheckpoint(folder, save_last="link" if crash.VARIANT == "link" else True)],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, torch.utils.data.DataLoader(torch.randn(8, 64), 4), ckpt_path="last")
    return model.epochs[0], model.layer.weight.tolist()


crash.main(train)
