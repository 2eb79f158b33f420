"""What `SweepsCallback` adds to epochs of about a second, in a real trial.

Two runs differ by more than the target, so this times the callback's own hooks within one run.
That includes `sweeps.log` and the checkpoints that it takes, which are also shown apart.
"""

import json
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sweeps
from common import Row, print_table, process_seconds
from sweeps import protocol

EPOCHS = 8


class Stopwatch:
    """Adds up the time in some of an object's functions."""

    def __init__(self, owner: object, names: list[str]) -> None:
        self.seconds = 0.0
        for name in names:
            setattr(owner, name, self.timed(getattr(owner, name)))

    def timed(self, function: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: Any, **keywords: Any) -> None:
            start = time.perf_counter()
            function(*arguments, **keywords)
            self.seconds += time.perf_counter() - start

        return call


def shares(callback: object, train: Callable[[], object]) -> dict[str, float]:
    names = [name for name in vars(type(callback)) if name.startswith("on_")]
    outermost = [name for name in names if name != "on_save_checkpoint"]
    hooks, log = Stopwatch(callback, outermost), Stopwatch(protocol, ["log"])
    start = time.perf_counter()
    train()
    rest = time.perf_counter() - start - hooks.seconds
    return {"epoch": rest / EPOCHS, "added": hooks.seconds / rest, "logging": log.seconds / rest}


def lightning() -> dict[str, float]:
    import torch
    from lightning import LightningModule, Trainer

    from sweeps.integrations.lightning import SweepsCallback

    class Net(LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.gru = torch.nn.GRU(16, 128, batch_first=True)

        def training_step(self, batch: torch.Tensor) -> torch.Tensor:
            return self.gru(batch)[0].square().mean()

        def validation_step(self, batch: torch.Tensor) -> None:
            self.log("val_loss", self.training_step(batch))

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.Adam(self.parameters())

    callback = SweepsCallback()
    loaders = [torch.utils.data.DataLoader(torch.randn(n, 32, 16), 32) for n in (3200, 320)]
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer, model = Trainer(max_epochs=EPOCHS, callbacks=[callback], **quiet), Net()
    return shares(callback, lambda: trainer.fit(model, *loaders, ckpt_path=sweeps.restore()))


def transformers() -> dict[str, float]:
    import torch
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

    from sweeps.integrations.transformers import SweepsCallback

    sizes = {"hidden_size": 64, "intermediate_size": 128, "max_position_embeddings": 32}
    config = BertConfig(vocab_size=100, num_hidden_layers=2, num_attention_heads=2, **sizes)
    rows = [{"input_ids": row, "labels": 0} for row in torch.randint(100, (1280, 32))]
    options = {"eval_strategy": "epoch", "save_strategy": "no", "disable_tqdm": True}
    callback = SweepsCallback()
    trainer = Trainer(
        BertForSequenceClassification(config),
        TrainingArguments("model", num_train_epochs=EPOCHS, **options),
        train_dataset=rows,
        eval_dataset=rows[:64],
        callbacks=[callback],
    )
    return shares(callback, lambda: trainer.train(resume_from_checkpoint=sweeps.restore()))


def trial(framework: str) -> dict[str, float]:
    return {"lightning": lightning, "transformers": transformers}[framework]()


def rows(frameworks: list[str]) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        spec = {"experiment": f"{Path(__file__).resolve()}:trial"}
        path, out = Path(folder, "speed.yaml"), Path(folder, "out")
        path.write_text(json.dumps(spec | {"grid": {"framework": frameworks}}))
        process_seconds("-m", "sweeps", "run", path, "--workers", 1, "--out", out)
        trials = sweeps.load(out)
    assert (trials.status == "ok").all(), "a trial failed"
    return [
        Row(
            f"{each.framework}, added to epochs of {each.epoch:.1f} s",
            f"{each.added:.2%}, of which {each.logging:.2%} logs and checkpoints",
            target="under 2%",
        )
        for each in trials.itertuples()
    ]


if __name__ == "__main__":
    if installed := [name for name in ("lightning", "transformers") if find_spec(name)]:
        print_table("Callbacks", rows(installed))
    else:
        print("The callbacks are not measured: install the `extras`.")
