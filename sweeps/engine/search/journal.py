"""DIR/study.journal, for Optuna's own tools. It follows the `candidates` table, never leads it."""

import os
from collections.abc import Sequence
from pathlib import Path

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from sweeps.engine.search.study import Study, journal_entry


class Journal:
    def __init__(self, path: Path) -> None:
        """The caller holds the folder's lock, so a torn line or a lock here is a dead run's."""
        path.with_name(f"{path.name}.lock").unlink(missing_ok=True)
        if path.exists():
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
        self.storage = JournalStorage(JournalFileBackend(str(path.absolute())))
        self.studies: dict[str, optuna.Study] = {}
        self.written: dict[str, int] = {}

    def forget(self, study: Study) -> None:
        if study.name in optuna.get_all_study_names(self.storage):
            optuna.delete_study(study_name=study.name, storage=self.storage)
        self.studies.pop(study.name, None)

    def update(self, studies: Sequence[Study]) -> None:
        for study in studies:
            if study.name not in self.studies:
                self._open(study)
            new = study.settled[self.written[study.name] :]
            self.studies[study.name].add_trials(journal_entry(study, each) for each in new)
            self.written[study.name] += len(new)

    def _open(self, study: Study) -> None:
        opened = self.studies[study.name] = optuna.create_study(
            storage=self.storage,
            study_name=study.name,
            directions=study.directions,
            load_if_exists=True,
        )
        if "objectives" not in opened.user_attrs:
            opened.set_user_attr("grid point", study.label)
            opened.set_user_attr("objectives", list(study.search.objectives))
        self.written[study.name] = len(opened.get_trials(deepcopy=False))
