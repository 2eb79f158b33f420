"""A setting: one value for each parameter that a spec names."""

from typing import Any, NamedTuple


class Value(NamedTuple):
    """One parameter's value in a setting."""

    identity: str  # its share of a trial's hash; empty at the default
    cell: Any  # in its column
    given: Any  # as the function gets it
    sent: Any  # as it travels
    digest: str | None = None  # in its `_digest` column, if the cell does not tell it


Setting = dict[str, Value]
