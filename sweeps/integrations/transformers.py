"""Transformers' `Trainer` in a sweep: `SweepsCallback` logs each evaluation, and checkpoints.

The checkpoint is a folder that `resume_from_checkpoint` reads. The callback writes it itself, and
only when the sweep wants one: asking the Trainer to save would change which of its checkpoints
it keeps, and which it takes for the best.

A trial that resumes within an epoch shuffles as that epoch did, skips the batches that are done,
and fetches the next ones again. That is exact only if fetching them drew no random numbers, which
the callback checks. The loader reads one batch ahead, so it checks before two steps.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.utils.data import IterableDataset
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer import OPTIMIZER_NAME, SCALER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME
from transformers.utils import WEIGHTS_NAME

from sweeps import protocol
from sweeps.integrations import resuming

# Metrics that differ from run to run, so that `replay` would never find a trial unchanged.
TIMINGS = ("_runtime", "_per_second", "_model_preparation_time")


class SweepsCallback(TrainerCallback):
    """Reports `train` to the sweep. Outside a sweep it does nothing.

    Give it to the Trainer, and call `trainer.train(resume_from_checkpoint=sweeps.restore())`.
    """

    def __init__(self) -> None:
        self._active = False  # from the first epoch to the end of `train`, in a sweep
        self._trained_before = False
        self._metrics: dict[str, Any] = {}  # not yet logged
        self._saved_step: int | None = None  # of the Trainer's own last checkpoint
        self._quiet_fetches = 0  # how many in a row are known to have drawn nothing
        # States of the generators:
        self._at_epoch: dict[str, Any] | None = None  # as this epoch began
        self._before_fetch: dict[str, Any] | None = None  # if the next fetch is to be checked
        self._loaded: dict[str, Any] = {}  # to be set as the next "epoch" and "step" begin

    def on_init_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if protocol.in_sweep():
            args.restore_callback_states_from_checkpoint = True  # such as early stopping's count

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if saved := _callback_states(state).pop(type(self).__name__, None):
            self._loaded = saved["generators"][args.process_index]

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        self._active = protocol.in_sweep()
        if not self._active:
            return
        if loaded := self._loaded.pop("epoch", None):
            resuming.set_generator_states(loaded)
        self._at_epoch, self._before_fetch = resuming.generator_states(), None
        if self._metrics:
            self._log(args, state, parts, {"epoch": self._at_epoch})

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        if loaded := self._loaded.pop("step", None):
            resuming.set_generator_states(loaded)
        now = self._before_fetch and resuming.generator_states()
        self._quiet_fetches = self._quiet_fetches + 1 if now and now == self._before_fetch else 0
        if self._metrics:
            exact = self._quiet_fetches >= 2
            self._log(args, state, parts, {"epoch": self._at_epoch, "step": now} if exact else None)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._before_fetch = None
        can_check = args.dataloader_num_workers == 0 and not args.ignore_data_skip
        if self._active and can_check and args.eval_strategy == "steps":
            steps_to_evaluation = -state.global_step % state.eval_steps
            if steps_to_evaluation <= 1:
                self._before_fetch = resuming.generator_states()

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        if self._active:  # with several evaluation sets, it is called for each
            self._metrics |= {k: v for k, v in parts["metrics"].items() if not k.endswith(TIMINGS)}
            self._before_fetch = self._before_fetch and resuming.generator_states()

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **parts: Any
    ) -> None:
        # Beside evaluations, a mean of the loss could span a checkpoint, which lacks its sum.
        if self._active and args.eval_strategy == "no" and "loss" in parts["logs"]:
            self._metrics |= {k: v for k, v in parts["logs"].items() if not k.endswith(TIMINGS)}

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self._saved_step = state.global_step

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        metrics, self._metrics = self._metrics, {}
        self._active, self._trained_before = False, True
        if metrics:
            protocol.log(metrics)

    def _log(
        self,
        args: TrainingArguments,
        state: TrainerState,
        parts: dict[str, Any],
        generators: dict[str, Any] | None,
    ) -> None:
        """Without `generators` on every rank, there is no checkpoint."""
        metrics, self._metrics = self._metrics, {}
        ranks = resuming.of_all_ranks(generators)
        if obstacle := self._obstacle(args, state, parts["train_dataloader"]):
            resuming.warn_of(obstacle)
        if obstacle or not all(ranks):
            protocol.log(metrics)
            return
        states = _callback_states(state) | {type(self).__name__: {"generators": ranks}}
        with TemporaryDirectory() as folder:
            path = Path(folder, protocol.WITH_GENERATORS)
            protocol.log(metrics, lambda: _save(path, state, states, parts))

    def _obstacle(self, args: TrainingArguments, state: TrainerState, loader: Any) -> str | None:
        """Why a checkpoint would not be exact, if that can be seen."""
        if args.deepspeed or args.fsdp:
            return "the model is sharded"
        if args.dataloader_persistent_workers:
            return "the loader has persistent workers"
        if isinstance(getattr(loader, "dataset", None), IterableDataset):
            return "the training set is a stream"
        if not getattr(args.accelerator_config, "use_seedable_sampler", True):
            return "`use_seedable_sampler` is off"
        if resuming.is_left_behind(state.best_model_checkpoint):
            return "`output_dir` is outside the trial's folder"
        for name, saved in _callback_states(state).items():
            if name == TrainerControl.__name__:
                continue
            if isinstance(saved, list) or not args.restore_callback_states_from_checkpoint:
                return f"the Trainer would not restore {name}"
            if args.eval_on_start:
                return f"`eval_on_start` would show {name} an evaluation twice"
            if self._saved_step != state.global_step:
                return f"the state of {name} is known only where the Trainer saves"
        return "this is not its first `train`" if self._trained_before else None


def _callback_states(state: Any) -> dict[str, Any]:
    """By class name. Transformers annotates it as the list that it is made from."""
    return state.stateful_callbacks


def _save(folder: Path, state: TrainerState, callback_states: Any, parts: dict[str, Any]) -> Path:
    owners = {
        WEIGHTS_NAME: parts["model"],
        OPTIMIZER_NAME: parts["optimizer"],
        SCHEDULER_NAME: parts["lr_scheduler"],
        SCALER_NAME: getattr(parts["optimizer"], "scaler", None),  # of half precision
    }
    folder.mkdir()
    for name, owner in owners.items():
        if owner is not None:
            torch.save(owner.state_dict(), folder / name)
    replace(state, stateful_callbacks=callback_states).save_to_json(
        str(folder / TRAINER_STATE_NAME)
    )
    return folder
