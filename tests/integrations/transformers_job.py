"""A trial for the tests: a tiny BERT, with dropout and shuffled data."""

import hashlib
import os
from pathlib import Path

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    EarlyStoppingCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    default_data_collator,
)

import sweeps
from sweeps.integrations.transformers import SweepsCallback

BEST = {"load_best_model_at_end": True, "save_strategy": "epoch", "save_total_limit": 1}
BY_STEPS = {"eval_strategy": "steps", "eval_steps": 4, "num_train_epochs": 3}
CASES = {
    "epochs": {"eval_on_start": True},
    "early_stopping": BEST | {"lr_scheduler_type": "constant"},
    "plateau": {
        "lr_scheduler_type": "reduce_lr_on_plateau",
        "lr_scheduler_kwargs": {"patience": 1},
    },
    "within_epochs": BY_STEPS | BEST | {"save_strategy": "steps", "save_steps": 12},
    "accumulated": BY_STEPS | {"gradient_accumulation_steps": 2, "eval_steps": 1},
    "random_batches": BY_STEPS | {"eval_steps": 2},
}


class Witness(TrainerCallback):
    """Notes the evaluations."""

    def __init__(self, note):
        self.note, self.training = note, False

    def on_train_begin(self, args, state, control, **_):
        self.note("start", state.global_step)

    def on_step_begin(self, args, state, control, **_):
        self.training = True

    def on_evaluate(self, args, state, control, metrics, **_):
        if self.training and "eval_loss" in metrics:
            self.note("evaluation", metrics["eval_loss"])

    def on_train_end(self, args, state, control, **_):
        self.training = False


def examples(count, flipped=False):
    tokens = torch.randint(1, 10, (count, 4))
    return [{"input_ids": row, "labels": int(row[0] > 4) ^ flipped} for row in tokens]


def masked(rows):
    batch = default_data_collator(rows)
    return batch | {"input_ids": batch["input_ids"] * (torch.rand(4) > 0.3)}


def train(case, note):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "max_position_embeddings": 4}
    config = BertConfig(vocab_size=10, num_hidden_layers=1, num_attention_heads=1, **sizes)
    model = BertForSequenceClassification(config)
    callbacks = [Witness(note)]
    if case == "early_stopping":
        callbacks.append(EarlyStoppingCallback(3, early_stopping_threshold=10))
    if "WITHOUT_CALLBACK" not in os.environ:
        callbacks.insert(0, SweepsCallback())
    options = {
        "num_train_epochs": 7,
        "learning_rate": 0.03,
        "per_device_train_batch_size": 4,
        "eval_strategy": "epoch",
        "metric_for_best_model": "loss",
        "disable_tqdm": True,
        "use_cpu": True,
    }
    validation = examples(8, flipped=True)  # so that the best model comes early
    trainer = Trainer(
        model,
        TrainingArguments("model", **options | CASES[case]),
        data_collator=masked if case == "random_batches" else None,
        train_dataset=examples(20),
        eval_dataset=validation,
        callbacks=callbacks,
    )
    trainer.train(resume_from_checkpoint=sweeps.restore())
    weights = b"".join(each.numpy().tobytes() for each in model.state_dict().values())
    return {
        "weights": hashlib.sha256(weights).hexdigest(),
        "best_file": str(trainer.state.best_model_checkpoint),
        "kept": " ".join(sorted(each.name for each in Path("model").iterdir())),
        "last_loss": trainer.evaluate()["eval_loss"],
        "updates": trainer.state.global_step,
    }
