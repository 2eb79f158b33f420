"""Keeps results of different code or data apart."""

import hashlib
import os
from pathlib import Path

from sweeps.code.observing import Observed
from sweeps.planning.plan import Plan
from sweeps.storage.manifest import Manifest

MAX_ABSENT = 1000  # names that are looked for again during the run


class Watch:
    """The files that a sweep names without declaring them as `Data`.

    Such a file is an input, unless it appears or changes while trials run: then it is something
    that they write, such as a log.
    """

    def __init__(self, plan: Plan, manifest: Manifest) -> None:
        paths, known = plan.named_files(), manifest.watched
        self.paths = paths
        self.notes: list[str] = []  # for the user
        states = {
            name: _state(path) for name, path in paths.items() if known.get(name, "") is not None
        }
        present = {name: _digest(paths[name]) for name, state in states.items() if state}
        absent = [name for name in states if name not in present][:MAX_ABSENT]
        self.states = {name: states[name] for name in [*present, *absent]}
        self.changed = [name for name, mark in present.items() if known.get(name, mark) != mark]
        self.digests: dict[str, str | None] = {**known, **present}

    def add(self, observed: Observed) -> None:
        """Take in what a trial's process imported, read and wrote."""

    def save(self, manifest: Manifest) -> None:
        manifest.watched = self.digests

    def check(self) -> None:
        """Stop watching what has changed since the run began."""
        written = [name for name, state in self.states.items() if _state(self.paths[name]) != state]
        self.digests = self.digests | dict.fromkeys(written)
        for name in written:
            del self.states[name]


def differences(plan: Plan, watch: Watch, manifest: Manifest) -> list[str]:
    """What has changed since the stored trials ran."""
    if not manifest.experiment:
        return []
    if manifest.experiment != plan.program.name:
        return [f"the experiment ({manifest.experiment} is now {plan.program.name})"]
    code = f"the code of {plan.program.name} (revision {manifest.revision} is now {plan.revision})"
    files = [f"the file {name}" for name in watch.changed]
    files += [f"the default of {name}" for name in changed_defaults(plan, manifest)]
    return [code, *files] if manifest.revision != plan.revision else files


def changed_defaults(plan: Plan, manifest: Manifest) -> list[str]:
    now = plan.parameters.default_identities
    return [name for name, was in manifest.defaults.items() if now.get(name, was) != was]


def _state(path: Path) -> tuple[int, int] | None:
    if not os.path.isfile(path):  # noqa: PTH113 (never raises, whatever the text)
        return None
    status = path.stat()
    return (status.st_size, status.st_mtime_ns) if status.st_size else None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
