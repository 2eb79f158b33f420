"""Runs packs of trials. A Ray actor wraps `Worker`; nothing here needs Ray."""

import os
import pickle
import random
import socket
import time
import traceback
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sweeps import trial
from sweeps.code import build
from sweeps.code.program import Program
from sweeps.protocol import Result
from sweeps.trial import Attached, Outcome, Pickled
from sweeps.worker import outputs
from sweeps.worker.watchdog import BlackBox, Clock

SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSWORD")

# The trial, its arguments, phase, repeat, shard and number of shards.
Order = tuple[str, dict[str, Any], str, int, int, int]


class Job(NamedTuple):
    """What all of a run's trials share."""

    program: Program
    workdir: str
    seed: int
    timeout: float | None
    keep: frozenset[str]
    supplied: tuple[str, ...]  # which of seed, keep and shard the function takes
    preload: tuple[str, ...]
    attachments: Mapping[str, Any]
    variables: Mapping[str, str]  # for the environment
    build: str | None = None  # on a cluster, the driver's
    shipped_from: str | None = None  # the driver's folder, of which a worker starts in a copy


class Worker:
    def start(self, job: Job, scratch: str) -> str:
        """Returns the path of the black box."""
        self.job, self.host = job, socket.gethostname()
        if job.build:
            build.require(job.build, self.host)
        program = job.program
        if job.shipped_from:
            program = program.moved(Path(job.shipped_from), Path.cwd())
            os.chdir(os.path.relpath(job.workdir, job.shipped_from))
        elif Path(job.workdir).is_dir():
            os.chdir(job.workdir)
        os.environ.update(job.variables)
        self.function = program.load()
        for module in job.preload:
            import_module(module)
        self.clock, self.box = Clock(job.timeout), BlackBox(scratch)
        return self.box.path

    def run(self, pack: int, orders: list[Order], budget: float) -> tuple[list[Any], float]:
        """Returns early once `budget` seconds are spent, so that finished work never waits long."""
        began, outcomes = time.perf_counter(), []
        for place, order in enumerate(orders):
            self.box.mark(pack, place)
            outcomes.append(tuple(self._attempt(*order)))  # plain tuples pickle faster
            if time.perf_counter() - began > budget:
                break
        self.box.mark(-1, -1)
        return outcomes, time.perf_counter() - began

    def _attempt(
        self, id_: str, given: dict[str, Any], phase: str, repeat: int, shard: int, shards: int
    ) -> Outcome:
        job = self.job
        seed = trial.seed(job.seed, phase, repeat)
        arguments = {name: self._argument(value) for name, value in given.items()}
        supplies = {"seed": seed, "keep": job.keep, "shard": shard}
        arguments.update({name: supplies[name] for name in job.supplied})
        seed_globals(seed)
        self.clock.start()
        try:
            returned = self.function(**arguments)
            seconds = self.clock.stop()
            return outcome(
                outputs.as_result(returned), seed, seconds, self.host, id_ if shards > 1 else None
            )
        except BaseException as error:
            seconds = self.clock.stop()
            frames = error.__traceback__ and error.__traceback__.tb_next
            text = "".join(traceback.format_exception(type(error), error, frames))
            return Outcome(
                seed,
                "failed",
                outputs.storable(without_secrets(text)),
                seconds,
                self.host,
                {},
                {},
                {},
            )

    def _argument(self, value: Any) -> Any:
        if type(value) is Attached:
            value = self.job.attachments[value.digest]
        return pickle.loads(value.content) if type(value) is Pickled else value


def without_secrets(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= 8 and any(word in name.upper() for word in SECRET_WORDS):
            text = text.replace(value, f"${name}")
    return text


def seed_globals(seed: int) -> None:
    """A function that draws from the global generators is repeatable too."""
    random.seed(seed)
    np.random.seed(seed)


def outcome(result: Result, seed: int, seconds: float, host: str, shard_of: str | None) -> Outcome:
    metrics, finite = outputs.metric_cells(result.metrics)
    tables = {name: outputs.arrow_table(name, table) for name, table in result.tables.items()}
    if shard_of:
        tables = {name: outputs.parquet_bytes(table, shard_of) for name, table in tables.items()}
    files = outputs.file_contents(result.files)
    return Outcome(
        seed, "ok" if finite else "diverged", None, seconds, host, metrics, tables, files
    )
