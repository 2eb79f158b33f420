"""The versions of the libraries that trials import. A new one is said, and does not stop a run."""

from sweeps.code.libraries import installed_version
from sweeps.planning.plan import Plan
from sweeps.storage.manifest import Manifest


class Versions:
    """Adds to `notes` when one differs from what earlier trials had."""

    def __init__(self, plan: Plan, manifest: Manifest, notes: list[str]) -> None:
        self.notes = notes
        self.stored: dict[str, str] = manifest.code.get("libraries", {})
        self.seen: dict[str, str] = {}  # in this run
        self.told: set[tuple[str, str]] = set()
        for name in self.stored:
            if version := installed_version(name, plan.program.sources.search_path):
                self._compare(name, version)

    def add(self, name: str, version: str) -> None:
        """As a trial's process has it."""
        self._compare(name, version)
        self.seen.setdefault(name, version)

    def save(self, manifest: Manifest) -> None:
        manifest.code["libraries"] = dict(sorted((self.stored | self.seen).items()))
        if self.seen:
            manifest.runs[-1]["versions"] |= self.seen

    def _compare(self, name: str, version: str) -> None:
        earlier = self.seen.get(name) or self.stored.get(name, version)
        if earlier != version and (name, version) not in self.told:
            self.told.add((name, version))
            self.notes.append(
                f"The version of {name} differs: earlier trials had {earlier}, "
                f"and it is now {version}."
            )
