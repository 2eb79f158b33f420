"""`sweeps.drop`: takes chosen trials out of a folder, so that the next run does them again."""

from dataclasses import dataclass
from pathlib import Path

from sweeps.errors import SpecError
from sweeps.results.loading import load
from sweeps.results.where import matching
from sweeps.storage.archiving import archive_trials, new_archive
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import MANIFEST
from sweeps.storage.store import Store


@dataclass(frozen=True, repr=False)
class Dropped:
    """What `drop` did. As text, it says how many and where."""

    trials: list[str]
    archive: Path | None  # a results folder that holds them; None if none was chosen

    def __repr__(self) -> str:
        if not self.trials:
            return "No trial meets the condition, so nothing was dropped."
        count = "1 trial" if len(self.trials) == 1 else f"{len(self.trials):,} trials"
        return f"Dropped {count}, now in {self.archive}"


def drop(folder: str | Path, where: str) -> Dropped:
    """Archive the trials that meet a condition, with their tables and files, in one commit.

    where: as for `show`, such as `"host == 'gpu3' and loss > 1"`. It covers every stored trial,
        whichever spec made it.

    In a search, their candidates count as `dropped`, and the study has no winner until
    it is run again.
    """
    if "://" in str(folder):
        raise SpecError(f"{folder}: trials can be dropped only from a folder on this machine")
    path = Path(folder).expanduser()
    if Folder(path).manifest.guessed:
        raise SpecError(f"{path / MANIFEST} is lost, so nothing can be dropped; put it back")
    with Store.open(path) as store:
        trials = load(path)
        chosen = trials["trial"][matching(trials, where)].tolist() if len(trials) else []
        if not chosen:
            return Dropped([], None)
        with store.commit():
            archive_trials(store, chosen, archive := new_archive(path))
    return Dropped(chosen, archive)
