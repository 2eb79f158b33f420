"""Failed trials in groups, one for each type of error and place that raised it."""

import shlex
from typing import NamedTuple

import pandas as pd

from sweeps.results.loading import Run
from sweeps.results.steps import printed_by
from sweeps.trial import FAILURES
from sweeps.views.formats import clipped, last_lines, rounded

PRINTED_LINES = 10
PRINTED_CHARACTERS = 2**16  # that those lines are looked for in
NARROW = 0.75  # the most of all trials that a range may hold, if it is to say anything
HEADINGS = {"timeout": "timed out", "ok": "ok, but"}


class Failure(NamedTuple):
    """A group of trials with one cause, and one of them as an example."""

    place: str  # what its trials have in common
    status: str
    trials: int
    message: str
    variants: list[tuple[str, int]]  # its other messages, the commonest first
    where: list[str]  # the parameter values that it is confined to
    folder: str
    trial: str
    traceback: str
    printed: list[str]

    @property
    def heading(self) -> str:
        return f"{self.trials:,} {HEADINGS.get(self.status, self.status)}"

    def command(self, verb: str) -> str:
        return shlex.join(["sweeps", verb, self.folder, self.trial])


def failures(run: Run, most: int) -> tuple[list[Failure], list[int]]:
    """The largest groups, and the sizes of the others.

    Diverged trials count, and so do those that lost a file or a table but kept their metrics.
    """
    trials = run.trials
    complained = (trials["status"] == "ok") & (trials["error"].fillna("") != "")
    lost = trials[trials["status"].isin([*FAILURES, "diverged"]) | complained]
    codes, errors = pd.factorize(lost["error"].fillna(""))
    causes = pd.DataFrame(map(cause, errors.tolist()), columns=["place", "message"]).iloc[codes]
    causes.index = lost.index
    # Where a trial happened to be when its time ran out says nothing about the cause.
    places = causes["place"].where(lost["status"] == "failed", lost["status"])
    counts = places.value_counts()
    groups = [
        _group(run, place, lost[places == place], causes["message"][places == place])
        for place in counts.index[:most]
    ]
    printed = printed_by(run, [group.trial for group in groups], PRINTED_CHARACTERS)
    return [
        group._replace(printed=last_lines(printed.get(group.trial, ""), PRINTED_LINES))
        for group in groups
    ], counts.iloc[most:].tolist()


def cause(error: str) -> tuple[str, str]:
    """The last frame with the exception's type, and the first line of the message."""
    start = error.rfind('  File "')
    lines = error[max(start, 0) :].splitlines()
    message = next((line for line in lines if line[:1].strip()), error.strip())
    frame = lines[0] if start >= 0 else ""
    return f"{frame} {message.partition(':')[0]}", clipped(message, 300)


def _group(run: Run, place: str, rows: pd.DataFrame, messages: pd.Series) -> Failure:
    (message, _), *variants = messages.value_counts().items()
    example = rows[messages == message].iloc[0]
    return Failure(
        place=place,
        status=example["status"],
        trials=len(rows),
        message=str(message) or "A metric was NaN or infinite",
        variants=[(str(variant), count) for variant, count in variants],
        where=_in_common(run, rows),
        folder=str(run.folder),
        trial=example["trial"],
        traceback=clipped(example["error"], 8000) if message else "",
        printed=[],
    )


def _in_common(run: Run, rows: pd.DataFrame) -> list[str]:
    """The parameters that take only some of their values in these trials."""
    found = []
    for name in run.varying:
        values, every = rows[name].drop_duplicates().sort_values(), run.trials[name]
        if len(values) > 2 and pd.api.types.is_numeric_dtype(values) and values.notna().all():
            if every.between(values.iloc[0], values.iloc[-1]).mean() <= NARROW:
                found.append(f"{name} from {values.iloc[0]:.4g} to {values.iloc[-1]:.4g}")
        elif len(values) <= 4 and not every.isin(values).all():
            shown = [clipped(cell, 60) or "unset" for cell in rounded(values.to_frame())[name]]
            found.append(f"{name} = {' or '.join(shown)}")
    return found
