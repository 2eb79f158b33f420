"""Knows the YAML files of other sweep tools, so that the error for one can say what it is."""

from collections.abc import Collection, Mapping
from typing import Any

from sweeps.errors import SpecError

PAGE = "docs/switching.md"

# A file is a tool's if it has all the keys of one of these groups.
SIGNS = {
    "a W&B sweep": ["program", "method parameters"],
    "a Hydra configuration": ["hydra", "defaults", "_target_"],
    "a Ray Tune experiment": ["param_space", "tune_config", "run_config", "run config", "run stop"],
    "an Optuna configuration": ["n_trials", "study_name", "search_space direction"],
}


def refuse_foreign(raw: Mapping[str, Any], source: str, ours: Collection[str]) -> None:
    """`ours` are the keys of a spec. One with a stray key is left to the error for that key."""
    if "experiment" in raw or "search" in raw or "grid" in raw:
        return
    # Ray Tune's files put each experiment under a name of the user's choice.
    named = [value for key, value in raw.items() if key not in ours and isinstance(value, Mapping)]
    for level in [raw, *named]:
        for tool, groups in SIGNS.items():
            for keys in map(str.split, groups):
                if all(key in level for key in keys):
                    raise SpecError(
                        f"{source} looks like {tool}, not a spec: it has `{'` and `'.join(keys)}`. "
                        f"{PAGE} has that tool's keys beside ours, and an example"
                    )
