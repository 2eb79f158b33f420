"""A copy of a results folder that outlives the machine, and that a new one resumes from."""

import threading
import time
from collections.abc import Callable, Container, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from sweeps.errors import SpecError, SweepError
from sweeps.storage import disk, trust
from sweeps.storage.copying import Copier, follows
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import ARCHIVE, STAGING
from sweeps.storage.repairing import repair
from sweeps.storage.store import Store

SHORTEST_WAIT, LONGEST_WAIT = 2, 60  # seconds between copies
WAITING_SHARE = 0.2  # of the run's time so far


class Mirror:
    """Making one brings the store up to date, if the mirror is ahead of it."""

    def __init__(self, url: str, store: Store, say: Callable[[str], None]) -> None:
        self.url, self.store, self.say = url.rstrip("/"), store, say
        try:
            here, there = Folder(store.path), Folder(self.url)
            if there.fs.type_name == "local" and Path(there.root).resolve() == store.path.resolve():
                raise SpecError(f"--mirror {url} is the results folder itself; choose another")
            if not follows(here, there) and not follows(there, here):
                raise SpecError(
                    f"--mirror {url} and {store.path} each hold runs that the other lacks; "
                    "choose another place for one of them"
                )
            can_mend = store.repaired and there.manifest_or_empty.runs and follows(there, here)
            if can_mend or not follows(here, there):
                Copier(here).update(there)
                store.reload()
                say(f"Resuming from {url}")
                repair(store, say)
            self.copier = Copier(there, mirror=True)
        except (OSError, pa.ArrowException) as error:
            raise SpecError(f"--mirror {url}: {error}") from None

    def keep_archive(self, archive: Path) -> None:
        path, mark, query = self.url.partition("?")
        with self._plain_errors():
            target = Folder(f"{path}/{ARCHIVE}/{archive.name}{mark}{query}")
            with closing(Copier(target, mirror=True)) as copier:
                copier.update(Folder(archive))

    @contextmanager
    def following(self) -> Iterator[None]:
        """Copies in the background, so that a slow or absent store never holds up trials."""
        self._push()  # a store that refuses to be written is found before work starts
        trust.grant(self.url, self.store.manifest)
        stop = threading.Event()
        thread = threading.Thread(target=self._follow, args=[stop], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._push()
            with self._plain_errors():
                self.copier.close()

    def _follow(self, stop: threading.Event) -> None:
        healthy, began = True, time.monotonic()
        while not stop.wait(wait_after(time.monotonic() - began)):
            try:
                self._push()
                healthy = True
            except SweepError as error:
                if healthy:
                    self.say(f"{error} Trying again meanwhile.")
                healthy = False

    def _push(self) -> None:
        with self._plain_errors(), _Snapshot(self.store.path, self.copier.has) as snapshot:
            self.copier.update(snapshot)

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SweepError(
                f"cannot write to the mirror {self.url}: {error}. {self.store.path} is intact."
            ) from error


def wait_after(seconds: float) -> float:
    """A run that has lasted long can spare more, and a store charges for each write."""
    return min(max(WAITING_SHARE * seconds, SHORTEST_WAIT), LONGEST_WAIT)


class _Snapshot(Folder):
    """A running sweep's folder, whose checkpoints stay readable when a commit replaces them.

    Otherwise a mirror that is slower than the trials would never get a whole set.
    """

    def __init__(self, path: Path, copied: Container[str]) -> None:
        super().__init__(path)
        self.path, self.copied = path.absolute(), copied
        self.held: dict[str, Path] = {}  # second names

    def __enter__(self) -> "_Snapshot":
        self._hold()
        return self

    def __exit__(self, *_: object) -> None:
        for link in self.held.values():
            link.unlink(missing_ok=True)

    def refresh(self) -> bool:
        newer = super().refresh()
        self._hold()
        return newer

    def open(self, name: str) -> pa.NativeFile:
        return pa.OSFile(str(self.held[name])) if name in self.held else super().open(name)

    def _hold(self) -> None:
        while True:
            names = [checkpoint["file"] for checkpoint in self.manifest.checkpoints.values()]
            lacking = [name for name in names if name not in self.copied and name not in self.held]
            for name in lacking:
                with suppress(FileNotFoundError):
                    disk.link(self.path / name, link := disk.scratch_name(self.path / STAGING))
                    self.held[name] = link
            if all(name in self.held for name in lacking) or not super().refresh():
                return
