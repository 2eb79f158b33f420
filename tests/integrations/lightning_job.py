"""A trial for the tests: a small Lightning model that draws from every generator."""

import hashlib
import os
import random
from pathlib import Path

import lightning as L
import numpy as np
import torch
import torch._dynamo  # or each trial would import it, for its optimiser
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset, random_split

import sweeps
from sweeps.integrations.lightning import SweepsCallback

CASES = {
    "epochs": {},
    "own_generator": {"max_epochs": 3},
    "early_stopping": {"min_epochs": 7, "max_epochs": 9},
    "max_steps": {"max_epochs": -1, "max_steps": 14},
    "every_two_epochs": {"check_val_every_n_epoch": 2, "max_epochs": 5},
    "within_epochs": {"val_check_interval": 2, "max_epochs": 3},
    "across_epochs": {"val_check_interval": 3, "check_val_every_n_epoch": None, "max_epochs": 4},
    "reloaded": {"reload_dataloaders_every_n_epochs": 2, "max_epochs": 3},
    "hidden_state": {"max_epochs": 3},
}


class Data(L.LightningDataModule):
    def __init__(self, case):
        super().__init__()
        self.generator = torch.Generator().manual_seed(1) if case == "own_generator" else None

    def setup(self, stage):
        self.train, self.validation = random_split(TensorDataset(torch.randn(24, 4)), [16, 8])

    def train_dataloader(self):
        return DataLoader(self.train, 4, shuffle=True, generator=self.generator)

    def val_dataloader(self):
        return DataLoader(self.validation, 8)


class Net(L.LightningModule):
    def __init__(self, case):
        super().__init__()
        self.case, self.batches = case, 0
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(4, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1)
        )

    def loss(self, batch):
        return (self.layers(batch[0]) - batch[0][:, :1]).square().mean()

    def training_step(self, batch, _):
        self.batches += self.case == "hidden_state"
        loss = self.loss(batch) * (1 + random.random() + np.random.rand() + self.batches)
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, _):
        self.log("val_loss", self.loss(batch) + 10 * abs(self.current_epoch - 1))  # best early

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.02)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
        decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
        return [optimizer], [
            {"scheduler": plateau, "monitor": "val_loss", "strict": False},
            {"scheduler": decay, "interval": "step"},
        ]


class Witness(L.Callback):
    """Comes before `SweepsCallback`, draws as an epoch starts, and notes the evaluations."""

    def __init__(self, note):
        self.note = note

    def on_train_start(self, trainer, _):
        self.note("start", trainer.global_step)

    def on_train_epoch_start(self, trainer, _):
        torch.rand(1)

    def on_validation_end(self, trainer, _):
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self.note("evaluation", trainer.callback_metrics["val_loss"].item())


def digest(weights):
    return hashlib.sha256(b"".join(each.numpy().tobytes() for each in weights.values())).hexdigest()


def train(case, note):
    best = ModelCheckpoint(monitor="val_loss")
    callbacks = [Witness(note), best]
    if case == "early_stopping":
        callbacks.append(EarlyStopping("val_loss", patience=2))
    if "WITHOUT_CALLBACK" not in os.environ:
        callbacks.append(SweepsCallback())
    options = {"max_epochs": 7, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = L.Trainer(
        callbacks=callbacks, logger=CSVLogger("."), accelerator="cpu", **options | CASES[case]
    )
    model, data = Net(case), Data(case)
    trainer.fit(model, data, ckpt_path=sweeps.restore())
    result = {
        "weights": digest(model.state_dict()),
        "best_weights": digest(torch.load(best.best_model_path)["state_dict"]),
        "best_file": Path(best.best_model_path).name,
        "last_loss": trainer.callback_metrics["val_loss"].item(),
        "epochs": trainer.current_epoch,
    }
    trainer.validate(model, data, verbose=False)
    return result
