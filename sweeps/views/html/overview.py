"""What a report says about any results, cut to a size that does not grow with the sweep."""

import io
import shlex
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from sweeps.results.loading import Run, parameter_names
from sweeps.results.summary import summarize
from sweeps.trial import FAILURES
from sweeps.views import Item, Table
from sweeps.views.formats import exact
from sweeps.views.search import objectives
from sweeps.views.summary import readable

MAX_SETTINGS = 300
MAX_METRICS = 40
MAX_ERRORS = 20
MAX_RUNS = 20
MAX_ENTRIES = 50  # of a list or mapping in the spec


def tally(run: Run) -> dict[str, Any]:
    trials, search = run.trials, run.spec["search"]
    done, planned = len(trials), len(run.ids)
    unfinished = done < planned
    if search:
        done = len(run.load("candidates", ["number"]))
        planned = search["candidates"] * len(run.manifest.studies)
        unfinished |= done < planned
    counts = trials["status"].value_counts()
    return {
        "trials": len(trials),
        "unit": "candidates" if search else "trials",
        "done": done,
        "planned": planned,
        "unfinished": unfinished or not planned,
        "statuses": {s: counts[s] for s in ("ok", "diverged", *FAILURES) if s in counts},
        "work": _duration(trials["seconds"].sum()),
        "others": run.others,
        "revisions": trials["revision"].nunique(),
    }


def summary(run: Run) -> Iterator[Item]:
    """Every setting; or of too many, a search's leaders or a grid's two extremes."""
    if run.trials.empty:
        return
    goals = objectives(run) if run.spec["search"] else {}
    names = [name for name in dict.fromkeys([*goals, *run.metrics]) if name in run.trials]
    metrics = [*names[:MAX_METRICS], "seconds"]
    rows = summarize(run.trials, metrics=metrics, repeats=run.spec["repeats"])
    numbers = [name for name in metrics if f"{name}_mean" in rows]
    first, total, notes = numbers[0], len(rows), []
    count = "count_trials" if "count_trials" in rows else "count"
    if goals:
        # A mean of few repeats, or of those that happened to survive, is no match for the others.
        keys = {
            "searched": rows.get("phase", "search") == "search",
            "lost": rows.filter(regex="^(failed|diverged)(_trials)?$").iloc[:, -2:].any(axis=1),
            "repeats": -rows[count],
            "loss": rows[f"{first}_mean"] * (-1 if goals.get(first) == "maximize" else 1),
        }
        rows = rows.loc[pd.DataFrame(keys).sort_values(list(keys)).index[:MAX_SETTINGS]]
        notes.append("The best first, with pruned and failed candidates after the others.")
    elif total > MAX_SETTINGS:
        first = max(numbers[:-1] or numbers, key=lambda name: rows[f"{name}_mean"].nunique())
        means = rows[f"{first}_mean"].fillna(np.inf)
        ends = means.nsmallest(MAX_SETTINGS // 2).index, means.nlargest(MAX_SETTINGS // 2).index
        rows = rows.loc[ends[0].append(ends[1][::-1]).unique()]
        notes.append(f"Those with the lowest and the highest mean {first}.")
    if len(rows) < total:
        notes.insert(0, f"{len(rows):,} of {total:,} settings.")
    if len(names) > MAX_METRICS:
        notes.append(f"The first {MAX_METRICS} of {len(names):,} metrics.")
    if len(rows) < total or len(names) > MAX_METRICS:
        notes.append("For all, use sweeps show --format csv.")
    table = readable(rows)
    yield Table(table.title, table.frame, " ".join([table.note, *notes]))
    if texts := [name for name in names[:MAX_METRICS] if f"{name}_mean" not in rows]:
        listed = run.trials[["trial", *run.varying, "repeat", *texts]].head(MAX_SETTINGS)
        more = f"The first {len(listed)} of {len(run.trials):,} trials."
        if listed[texts].notna().any(axis=None):
            yield Table(
                "Metrics that are not numbers", listed, more * (len(listed) < len(run.trials))
            )


def failures(run: Run) -> dict[str, Any]:
    """One group for each type of error and place that raised it, the largest first."""
    lost = run.trials[run.trials["status"] != "ok"]
    codes, errors = pd.factorize(lost["error"].fillna(""))
    causes = pd.DataFrame(map(_cause, errors.tolist()), columns=["place", "message"]).iloc[codes]
    causes.index = lost.index
    # Where a trial happened to be when its time ran out says nothing about the cause.
    places = causes["place"].where(lost["status"] == "failed", lost["status"])
    counts = places.value_counts()
    groups = []
    for place in counts.index[:MAX_ERRORS]:
        rows, messages = lost[places == place], causes["message"][places == place].value_counts()
        example = rows[causes["message"][rows.index] == messages.index[0]].iloc[0]
        groups.append(
            {
                "status": example["status"],
                "count": len(rows),
                "message": messages.index[0] or "A metric was NaN or infinite",
                "variants": list(messages.iloc[1:4].items()),
                "more": max(len(messages) - 4, 0),
                "where": _in_common(run, rows),
                "traceback": clipped(example["error"], 8000) if messages.index[0] else "",
                "replay": shlex.join(["sweeps", "replay", str(run.folder), example["trial"]]),
            }
        )
    return {"groups": groups, "rest": counts.iloc[MAX_ERRORS:].tolist()}


def _cause(error: str) -> tuple[str, str]:
    """The last frame with the exception's type, and the first line of the message."""
    start = error.rfind('  File "')
    lines = error[max(start, 0) :].splitlines()
    message = next((line for line in lines if line[:1].strip()), error.strip())
    frame = lines[0] if start >= 0 else ""
    return f"{frame} {message.partition(':')[0]}", clipped(message, 300)


def _in_common(run: Run, rows: pd.DataFrame) -> list[str]:
    """The parameters that take only some of their values in these trials."""
    found = []
    for name in run.varying:
        values = rows[name].drop_duplicates().sort_values()
        if len(values) > 2 and pd.api.types.is_numeric_dtype(values) and values.notna().all():
            if (values.iloc[0], values.iloc[-1]) != (
                run.trials[name].min(),
                run.trials[name].max(),
            ):
                found.append(f"{name} from {values.iloc[0]:.4g} to {values.iloc[-1]:.4g}")
        elif len(values) <= 4 and not run.trials[name].isin(values).all():
            shown = ["unset" if pd.isna(v) else clipped(exact(v), 60) for v in values]
            found.append(f"{name} = {' or '.join(shown)}")
    return found


def spec_text(run: Run) -> str:
    """As YAML, without the keys that are empty."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.allow_unicode = None, True
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    spec = {k: v for k, v in run.spec.items() if v not in (None, [], {}) and k != "pickle"}
    yaml.dump(_shortened(spec, [5000]), text := io.StringIO())
    return text.getvalue()


def record(run: Run) -> Iterator[Item]:
    """The parameters that never vary, defaults included, and each start of the sweep."""
    fixed = [name for name in parameter_names(run.trials) if name not in run.varying]
    if len(run.trials) and (values := run.trials[fixed].head(1).dropna(axis=1)).size:
        cells = {"parameter": values.columns, "value": [exact(values[n].item()) for n in values]}
        yield Table("The same in every trial", pd.DataFrame(cells))
    if not (runs := run.manifest.runs[-MAX_RUNS:]):
        return
    versions = pd.DataFrame([each["versions"] for each in runs]).apply(
        lambda v: ", ".join(v.dropna().unique())
    )
    yield Table("Versions", versions.rename_axis("package").reset_index(name="version"))
    rows = [
        {
            "started": each["started"].replace("T", " ").replace("+00:00", " UTC"),
            "host": each["host"],
            "workers": each.get("workers"),
            "trials": f"{each['trials']:,}" if "trials" in each else "not ended",
            "took": _duration(each["seconds"]) if "seconds" in each else "",
            "revision": each["revision"],
            "git commit": each["git_commit"] or "none",
        }
        for each in runs
    ]
    more = len(run.manifest.runs) > len(runs)
    note = f"The last {len(runs)} of {len(run.manifest.runs):,}." if more else ""
    yield Table("Runs in this folder", pd.DataFrame(rows), note)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"


def _shortened(value: Any, allowance: list[int]) -> Any:
    """`allowance` holds how many more values may be shown."""
    allowance[0] -= 1
    if not isinstance(value, dict | list):
        return clipped(value, 1000) if isinstance(value, str) else value
    most = MAX_ENTRIES if allowance[0] > 0 else 0
    more = [f"… and {len(value) - most:,} more"] if len(value) > most else []
    if isinstance(value, list):
        return [_shortened(item, allowance) for item in value[:most]] + more
    return {k: _shortened(value[k], allowance) for k in list(value)[:most]} | dict.fromkeys(more)


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))
