"""Lightning in a sweep: `SweepsCallback` logs each epoch and evaluation, and checkpoints.

The checkpoint is Lightning's own, taken as an epoch starts: only then have the plateau scheduler,
`EarlyStopping` and `ModelCheckpoint` all seen the last one. What Lightning leaves out is added
under the key `sweeps`. Within an epoch there is none, since a loader cannot go on from there.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities import CombinedLoader

from sweeps import protocol
from sweeps.integrations import resuming

KEY = "sweeps"


class SweepsCallback(Callback):
    """Reports `fit` to the sweep. Outside a sweep it does nothing.

    Use it as `Trainer(callbacks=[SweepsCallback()]).fit(..., ckpt_path=sweeps.restore())`.
    """

    def __init__(self) -> None:
        self._active = False  # within `fit`, in a sweep
        self._trained = False  # since the last call of `log`
        self._evaluated = False  # likewise
        self._fitted_before = False
        self._logged: dict[str, torch.Tensor] = {}  # Lightning's metrics at that call
        self._to_save: dict[str, Any] | None = None  # what to add, while saving
        self._loaded: dict[str, Any] | None = None  # what was added, until training goes on

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._active = stage == "fit" and protocol.in_sweep()
        if self._active:
            # First, so that no other callback has begun the epoch when the checkpoint is taken.
            public: Any = trainer  # whose `callbacks` has no annotation
            public.callbacks = [self, *(each for each in public.callbacks if each is not self)]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._loaded:
            _stand_between_epochs(trainer)
            trainer.should_stop = self._loaded["should_stop"]  # as before `min_epochs` is reached
            trainer.callback_metrics.update(self._loaded["metrics"])
        if self._active:
            self._logged = dict(trainer.callback_metrics)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._loaded:
            _set_generators(trainer, self._loaded["generators"][trainer.global_rank])
            self._loaded = None
        elif self._trained:
            self._log_with_checkpoint(trainer)

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self._evaluated:
            self._log(trainer)
        self._trained = self._active

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._evaluated = self._active and not trainer.sanity_checking

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._trained:
            self._log(trainer)
        self._active, self._fitted_before = False, True

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._to_save:
            checkpoint[KEY] = self._to_save

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if not (self._active and KEY in checkpoint):
            return
        self._loaded = checkpoint[KEY]
        # A logger moves on to a new `version_N`, and in a new folder the best score is forgotten.
        for saver in _savers(trainer):
            saver.dirpath = checkpoint["callbacks"][saver.state_key]["dirpath"]

    def _log(self, trainer: Trainer, checkpoint: Any = None) -> None:
        """Lightning keeps each metric's last value for ever. One logged anew is a new object."""
        earlier, self._logged = self._logged, dict(trainer.callback_metrics)
        fresh = {name: v for name, v in self._logged.items() if v is not earlier.get(name)}
        self._trained = self._evaluated = False
        protocol.log(fresh, checkpoint)

    def _log_with_checkpoint(self, trainer: Trainer) -> None:
        if obstacle := self._obstacle(trainer):
            resuming.warn_of(obstacle)
            self._log(trainer)
            return
        with TemporaryDirectory() as folder:
            path = Path(trainer.strategy.broadcast(folder), protocol.WITH_GENERATORS)
            if trainer.world_size > 1:  # all ranks must save, and only one would call a function
                self._log(trainer, self._save(trainer, path))
            else:
                self._log(trainer, lambda: self._save(trainer, path))

    def _obstacle(self, trainer: Any) -> str | None:
        """Why a checkpoint would not be exact, if that can be seen."""
        loaders = _flat(trainer.train_dataloader) + _flat(trainer.val_dataloaders)
        if any(getattr(loader, "persistent_workers", False) for loader in loaders):
            return "a loader has persistent workers"
        if trainer.reload_dataloaders_every_n_epochs:
            return "the loaders are made anew during training"
        best = [saver.best_model_path for saver in _savers(trainer) if saver.monitor]
        if any(map(resuming.is_left_behind, best)):
            return "ModelCheckpoint saves outside the trial's folder"
        return "this is not its first `fit`" if self._fitted_before else None

    def _save(self, trainer: Trainer, path: Path) -> Path:
        for logger in trainer.loggers:
            logger.save()  # the trial's files are saved too
        self._to_save = {
            "generators": resuming.of_all_ranks(_generators(trainer)),
            "metrics": dict(trainer.callback_metrics),
            "should_stop": trainer.should_stop,
        }
        try:
            trainer.save_checkpoint(path, weights_only=False)
        finally:
            self._to_save = None
        return path


def _stand_between_epochs(trainer: Trainer) -> None:
    """Make loops that have just been loaded act as if they had run up to here.

    Left alone, they would count the last epoch's batches as the next one's, and so skip that
    epoch. They would also use a loader that was shuffled before the generators were set.
    """
    fit = trainer.fit_loop
    for loop in (fit, fit.epoch_loop, fit.epoch_loop.val_loop):
        loop.on_iteration_done()
    for count in (fit.epoch_progress.total, fit.epoch_progress.current):
        count.reset_on_restart()


def _generators(trainer: Trainer) -> dict[str, Any]:
    own = [resuming.as_text(each.get_state()) for each in _loaders_generators(trainer)]
    return {"global": resuming.generator_states(), "loaders": own}


def _set_generators(trainer: Trainer, states: dict[str, Any]) -> None:
    resuming.set_generator_states(states["global"])
    for generator, text in zip(_loaders_generators(trainer), states["loaders"], strict=True):
        generator.set_state(resuming.from_text(text))


def _loaders_generators(trainer: Trainer) -> list[torch.Generator]:
    """Those given to a training loader or its sampler as `generator`."""
    loaders = _flat(trainer.train_dataloader)
    owners = loaders + [getattr(loader, "sampler", None) for loader in loaders]
    found = [getattr(owner, "generator", None) for owner in owners]
    return [each for each in found if isinstance(each, torch.Generator)]


def _flat(loaders: Any) -> list[Any]:
    return [] if loaders is None else CombinedLoader(loaders).flattened


def _savers(trainer: Trainer) -> list[ModelCheckpoint]:
    return [each for each in trainer.checkpoint_callbacks if isinstance(each, ModelCheckpoint)]
