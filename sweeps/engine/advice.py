"""What a run says once about its trials: time or room that they waste, and what they hold."""

import os
from collections import Counter
from pathlib import Path

from sweeps.code.observing import NEW_INTERPRETER, PROBED, RESTARTED, SPENT, Observed
from sweeps.planning.plan import Plan
from sweeps.trial import Outcome, Task

WORTH_SAYING = 2.0  # seconds that could have been saved
LEAST_TRIALS = 3
MAX_NOTES = 20
LARGE_BYTES = 2**20
SAMPLE_BYTES = 2**16  # of a file's start and end, which tell two models apart
REUSE = (
    "`reuse: true` in the spec keeps one process for many trials, which then see what earlier ones "
    "left in it."
)


class Advice:
    """Of this run's trials."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.notes: list[str] = []
        self.seconds: Counter[str] = Counter()  # whole trials, and what went into no training
        self.obstacle = ""  # to forking
        self.told_of_time = False
        self.told: set[str] = set()
        self.trials = 0
        self.missed: set[str] = set()  # files that trials looked for in vain
        self.common: dict[str, tuple[int, bytes]] | None = None  # large files that all have made

    def observed(self, observed: Observed) -> None:
        for kind, name, detail, in_copy, _ in observed:
            if kind == SPENT:
                self.seconds[name] += detail
            elif kind == RESTARTED:
                self._say("A checkpoint no longer loads in this code, so its trial starts again.")
            elif kind == NEW_INTERPRETER:
                self.obstacle = name
            elif kind == PROBED and in_copy and detail is None and self.common != {}:
                self.missed.add(os.path.relpath(name, self.plan.origin.home))

    def keeps_private(self, what: str, variable: str) -> None:
        self._say(f"{what} holds ${variable}. It is stored as it is, and stays out of mirrors.")

    def holds_secrets(self, columns: dict[str, str]) -> None:
        for name, variable in columns.items():
            self._say(
                f"The column {name} holds ${variable}. `show` and reports mask it, but it is "
                "stored and mirrored as it is."
            )

    def ended(self, task: Task, outcome: Outcome) -> None:
        for name, variable in outcome.private.items() if outcome.private else ():
            self.keeps_private(f"The file {name}", variable)
        is_empty = not (outcome.metrics or outcome.tables or outcome.files)
        if is_empty and outcome.status == "ok" and task.shards == 1:
            self._say(
                f"{self.plan.program.name} gave no metric, table or file. Is a `return` missing? "
                "Return a number or a dict, or call `sweeps.log`."
            )
        if self.common != {} and outcome.status == "ok":
            self._compare_files(outcome.files)
        if self.seconds["trial"] and not self.told_of_time:
            self._look_at_time()

    def closing_notes(self) -> list[str]:
        if self.trials < 2 or not self.common:
            return []
        names = sorted(self.common, key=lambda name: -(self.common or {})[name][0])
        folders = dict.fromkeys(name.replace("_parent", "..").rpartition("/")[0] for name in names)
        size = sum(size for size, _ in self.common.values()) / 1e6
        remedy = (
            f"`shared: [{', '.join(folders)}]` in the spec"
            if all(folders)
            else "making it once beforehand, or in a folder that is listed under `shared`,"
        )
        more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
        return [
            f"Each of {self.trials:,} trials made {names[0]}{more} ({size:,.0f} MB), and all are "
            f"stored. If that is a download or a cache, {remedy} would save {self.trials - 1:,} "
            "of them."
        ]

    def _say(self, note: str) -> None:
        if note not in self.told and len(self.told) < MAX_NOTES:
            self.told.add(note)
            self.notes.append(note)

    def _compare_files(self, files: dict[str, bytes | Path]) -> None:
        """Models also have one name and size. A download is equal, or was first looked for."""
        self.trials += 1
        large = {name: _sample(file) for name, file in files.items() if isinstance(file, Path)}
        large = {name: sample for name, sample in large.items() if sample[0] >= LARGE_BYTES}
        self.common = {
            name: sample
            for name, sample in (large if self.common is None else self.common).items()
            if name in large and sample[0] == large[name][0]
            if sample == large[name] or name.replace("_parent", "..") in self.missed
        }

    def _look_at_time(self) -> None:
        seconds = self.seconds
        seconds["count"] += 1
        lost = {
            "starting": seconds["starting"] + seconds["trial"] - seconds["function"],
            "importing": seconds["importing"],
            "compiling": seconds["compiling"],
        }
        total = min(sum(lost.values()), seconds["trial"])
        if total < max(WORTH_SAYING, seconds["trial"] / 2) or seconds["count"] < LEAST_TRIALS:
            return
        self.told_of_time = True
        most = max(lost, key=lost.__getitem__)
        if self.plan.program.command:
            what = "starting the command and importing its libraries"
            remedy = "A function under `experiment` is imported once, and forked for each trial."
        elif most == "starting" and self.obstacle:
            what, remedy = f"starting a new interpreter for each, since {self.obstacle}", REUSE
        elif most == "starting":
            what, remedy = "starting and ending processes", REUSE
        else:
            what, remedy = most, f"What your module does when it is imported is done once. {REUSE}"
        self.notes.append(
            f"{total / seconds['trial']:.0%} of the trials' time goes into {what}. {remedy}"
        )


def _sample(file: Path) -> tuple[int, bytes]:
    with file.open("rb") as content:
        start, size = content.read(SAMPLE_BYTES), content.seek(0, os.SEEK_END)
        content.seek(max(size - SAMPLE_BYTES, 0))
        return size, start + content.read()
