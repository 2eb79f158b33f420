"""Brings one copy of a results folder up to date with another, for mirrors and for `fetch`."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow.fs

from sweeps.errors import SpecError, SweepError
from sweeps.storage.folder import FILES, INPUTS, JOURNAL, MANIFEST, STAGING, Folder
from sweeps.storage.store import PART, Store, write_file

MIRROR_SECONDS = 2


class Copier:
    """Parts never change, so only missing names move; the manifest goes last."""

    def __init__(self, target: Folder) -> None:
        self.target = target
        self.parts = set(target.manifest.paths()) if target.exists() else set()
        self.extras = {*target.listing(FILES), *target.listing(INPUTS)}
        self.copied = target.manifest if target.exists() else None
        self.moved = 0  # bytes

    def update(self, source: Folder) -> None:
        source.retrying(lambda: self._update(source))

    def _update(self, source: Folder) -> None:
        manifest = source.manifest
        if manifest == self.copied:
            return
        parts = set(manifest.paths())
        listed = [*source.listing(FILES), *source.listing(INPUTS)]
        extras = {name for name in listed if not name.endswith(".partial")}
        with ThreadPoolExecutor(4) as threads:
            names = (parts - self.parts) | (extras - self.extras)
            self.moved += sum(threads.map(lambda name: self._copy(source, name), names))
        with suppress(FileNotFoundError):
            journal = source.read(JOURNAL)
            self._write(JOURNAL, journal[: journal.rfind(b"\n") + 1])
        self._write(MANIFEST, manifest.encode())
        self.copied = manifest
        for name in (self.parts - parts) | (self.extras - extras):
            with suppress(FileNotFoundError):
                self.target.fs.delete_file(f"{self.target.root}/{name}")
        self.parts, self.extras = parts, extras

    def _copy(self, source: Folder, name: str) -> int:
        """Returns the number of bytes that moved."""
        if ".." in Path(name).parts or Path(name).is_absolute():
            raise SweepError(f"{source.place} lists a file outside itself: {name}")
        part = PART.fullmatch(Path(name).name)
        staged = f"{STAGING}/{Path(name).name}"
        if part and staged in self.parts:  # a shard that has since joined its table
            self.target.fs.create_dir(f"{self.target.root}/{Path(name).parent}")
            self.target.fs.copy_file(f"{self.target.root}/{staged}", f"{self.target.root}/{name}")
            moved = 0
        else:
            self._write(name, content := source.read(name))
            moved = len(content)
        (self.extras if name.startswith((f"{FILES}/", f"{INPUTS}/")) else self.parts).add(name)
        return moved

    def _write(self, name: str, content: bytes) -> None:
        path = f"{self.target.root}/{name}"
        if isinstance(self.target.fs, pyarrow.fs.LocalFileSystem):
            write_file(Path(path), content)
        else:  # an object appears whole
            with self.target.fs.open_output_stream(path, compression=None) as stream:
                stream.write(content)


def follows(later: Folder, earlier: Folder) -> bool:
    """Whether `later` has every run of `earlier`, so that it can replace it with nothing lost."""
    if not earlier.exists():
        return True
    if not later.exists():
        return False
    ours, theirs = ([run["id"] for run in each.manifest.runs] for each in (later, earlier))
    if ours == theirs and ours:
        return later.manifest.serial >= earlier.manifest.serial
    return ours[: len(theirs)] == theirs


class Mirror:
    """A copy in an object store that outlives the machine, and that a new one resumes from."""

    def __init__(self, url: str, store: Store, say: Callable[[str], None]) -> None:
        self.url, self.store, self.say = url.rstrip("/"), store, say
        try:
            here, there = Folder(store.path), Folder(self.url)
            if not follows(here, there):
                if not follows(there, here):
                    raise SpecError(
                        f"--mirror {url} and {store.path} each hold runs that the other lacks; "
                        "choose another place for one of them"
                    )
                with store.commit():  # claims a new folder, in case the copy is cut short
                    pass
                Copier(Folder(store.path)).update(there)
                store.reload()
                say(f"Resuming from {url}")
            self.copier = Copier(there)
        except (OSError, pyarrow.ArrowException) as error:
            raise SpecError(f"--mirror {url}: {error}") from None

    def keep_archive(self, archive: Path) -> None:
        path, mark, query = self.url.partition("?")
        with self._plain_errors():
            Copier(Folder(f"{path}/archive/{archive.name}{mark}{query}")).update(Folder(archive))

    @contextmanager
    def following(self) -> Iterator[None]:
        """Copies in the background, so that a slow or absent store never holds up trials."""
        self._push()  # a store that refuses to be written is found before work starts
        stop = threading.Event()
        thread = threading.Thread(target=self._follow, args=[stop], daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self._push()

    def _follow(self, stop: threading.Event) -> None:
        healthy = True
        while not stop.wait(MIRROR_SECONDS):
            try:
                self._push()
                healthy = True
            except SweepError as error:
                if healthy:
                    self.say(f"{error} Trying again meanwhile.")
                healthy = False

    def _push(self) -> None:
        with self._plain_errors():
            self.copier.update(Folder(self.store.path))

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SweepError(
                f"cannot write to the mirror {self.url}: {error}. {self.store.path} is intact."
            ) from error
