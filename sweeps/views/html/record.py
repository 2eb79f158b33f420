"""The report's record of what ran: the spec, the fixed parameters, versions and hosts."""

import io
from collections.abc import Iterator
from typing import Any

import pandas as pd
from ruamel.yaml import YAML

from sweeps.results.loading import Run, parameter_names
from sweeps.views import Item, Table
from sweeps.views.formats import clipped, duration, exact

MAX_RUNS = 20
MAX_ENTRIES = 50  # of a list or mapping in the spec
MAX_VALUES = 5000  # in all of the spec


def spec_text(run: Run) -> str:
    """As YAML, without the keys that are empty."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.allow_unicode = None, True
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    spec = _filled({key: value for key, value in run.spec.items() if key != "pickle"})
    spec |= {key: _filled(spec[key]) for key in ("resources", "search") if key in spec}
    yaml.dump(_shortened(spec, [MAX_VALUES]), text := io.StringIO())
    return text.getvalue()


def tables(run: Run) -> Iterator[Item]:
    """The parameters that never vary, defaults included, and each start of the sweep."""
    fixed = [name for name in parameter_names(run.trials) if name not in run.varying]
    if len(run.trials) and (values := run.trials[fixed].head(1).dropna(axis=1)).size:
        cells = {
            "parameter": values.columns,
            "value": [exact(values[n].astype(object).item()) for n in values],
        }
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
            "took": duration(each["seconds"]) if "seconds" in each else "",
            "revision": each["revision"],
            "git commit": each["git_commit"] or "none",
        }
        for each in runs
    ]
    more = len(run.manifest.runs) > len(runs)
    note = f"The last {len(runs)} of {len(run.manifest.runs):,}." if more else ""
    yield Table("Runs in this folder", pd.DataFrame(rows), note)


def _filled(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value not in (None, [], {})}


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
