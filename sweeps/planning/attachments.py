"""Arguments that count by their content and reach each node once: data, objects, stored trials."""

import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sweeps.code.fingerprint import Fingerprint, pickled
from sweeps.code.program import Program, find, name_of
from sweeps.code.released import ReleasedFingerprint, ReleasedSources
from sweeps.code.sources import Sources
from sweeps.errors import SpecError, brief
from sweeps.planning.spec import Origin
from sweeps.protocol import Data, StoredTrial
from sweeps.trial import Pickled
from sweeps.values import cell, digest

MAX_DATA_BYTES = 2**32

ReadTrial = Callable[[Path, str], StoredTrial]  # from a results folder and an id


class Attachments:
    """Each method gives a digest, and the text for the parameter's column."""

    def __init__(self, program: Program, origin: Origin, read_trial: ReadTrial) -> None:
        self.program, self.origin, self.read_trial = program, origin, read_trial
        self.read = dict(origin.read)  # data files and stored trials, by what named them
        self.originals: dict[str, Any] = {}  # by digest
        self.sent: dict[str, Any] = {}  # by digest: what workers receive
        self.kept: dict[str, bytes] = {}  # by file name: what the results keep, for replay
        self.marks = dict(origin.marks)  # see `_mark`

    def data(self, name: str, value: Any, key: str) -> tuple[str, str]:
        if not isinstance(value, str | Path):
            return self.object(value, key, as_data=name)
        if (text := str(value)) not in self.read:
            try:
                if (path := self.origin.path(text)).stat().st_size > MAX_DATA_BYTES:
                    raise SpecError(f"{key} = {text!r}: over {MAX_DATA_BYTES >> 30} GB")
                self.read[text] = Data(digest(content := path.read_bytes()), text, content)
            except OSError as error:
                raise SpecError(f"{key} = {text!r}: {error.strerror}: {path}") from None
        return self._attach(self.read[text])

    def function(self, value: Any, convert: Callable[[Any], bytes], key: str) -> tuple[str, str]:
        """A function, or its name, of which only what `convert` makes travels."""
        if isinstance(value, str) and value in self.read:
            return self._attach(self.read[value])
        function = value if callable(value) else find(value, self.origin.base(value), key).load()
        try:
            content = convert(function)
        except Exception as error:  # it runs the user's function
            cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise SpecError(f"{key} = {brief(value)}: {cause}") from error
        if callable(value):
            return self._attach(Data(digest(content), name_of(value), content))
        self.read[value] = Data(digest(content), value, content)
        return self._attach(self.read[value])

    def _attach(self, data: Data) -> tuple[str, str]:
        self.originals[data.digest] = self.sent[data.digest] = data
        self.kept[data.digest] = data.content
        return data.digest, data.name

    def object(self, value: Any, key: str, as_data: str | None = None) -> tuple[str, str]:
        fingerprint = Fingerprint(used := Sources(self.program.sources.search_path))
        try:
            parts = [fingerprint.of(value), *sorted(used.marks().values())]
            mark = digest(f"{parts} {bool(as_data)}")
            if fingerprint.met_code:
                mark = self._mark(value, mark, bool(as_data))
            original = Data(mark, as_data, value) if as_data else value
            # Classes must travel as the function's do, or the two would not know each other.
            homes = self.program.homes | (fingerprint.homes - self.program.sources.modules.keys())
            content = self.kept[f"{mark}.pickle"] = pickled(original, homes)
        except (TypeError, RecursionError, pickle.PicklingError) as error:
            raise SpecError(
                f"{key} = {brief(value)}: cannot be sent to a worker: {error}"
            ) from None
        self.originals[mark] = original
        self.sent[mark] = original if isinstance(original, Data | np.ndarray) else Pickled(content)
        return mark, name_of(value)

    def keep(self, text: str, content: bytes) -> str:
        """Keep a pickled value that its column could not bring back. Returns its digest."""
        self.kept[f"{digest(text)}.pickle"] = content
        return digest(text)

    def _mark(self, value: Any, lasting: str, as_data: bool) -> str:
        """The digest in the ids of an object that holds code.

        It is format 1's, which a new docstring changes and a private member does not. So a folder
        remembers each by a `lasting` digest, which has neither fault.
        """
        if lasting not in self.marks:
            used = ReleasedSources(self.program.sources.search_path)
            parts = [ReleasedFingerprint(used).of(value), *used.digests()]
            released = digest(f"{parts} {as_data}")
            self.marks[lasting] = lasting if released in self.marks.values() else released
        return self.marks[lasting]

    def stored_trial(self, value: Any, key: str) -> tuple[str, str]:
        if not isinstance(value, Mapping) or set(value) != {"results", "trial"}:
            raise SpecError(f"{key} = {brief(value)}: write {{results: DIR, trial: ID}}")
        if not isinstance(value["trial"], str):
            raise SpecError(f"{key}.trial = {value['trial']!r}: put the id in quotes")
        if (text := f"{value['results']}#{value['trial']}") not in self.read:
            self.read[text] = self.read_trial(
                self.origin.path(str(value["results"])), value["trial"]
            )
        trial = self.read[text]
        mark = digest(trial.trial + trial.revision)
        self.originals[mark] = self.sent[mark] = trial
        return mark, cell({"results": str(value["results"]), "trial": trial.trial})
