"""A results folder on the head, read over HTTP."""

import json
import secrets
import shlex
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from sweeps.cluster import packer
from sweeps.cluster.client import Cluster
from sweeps.cluster.head import LINK
from sweeps.errors import SweepError
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import MANIFEST

WORTH_PACKING = 500  # files; starting a job takes about as long as that many requests


class HeadFolder(Folder):
    """The Jobs API has no downloads, but the head serves what its log folder links to."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster, self.root, self.place = cluster, f"{LINK}/{name}", f"{name} on the cluster"
        self.lenient, self.damaged = False, []

    def exists(self, name: str = MANIFEST) -> bool:
        return bool(self.cluster.log_files(f"{self.root}/{name}"))

    def open(self, name: str) -> pa.NativeFile:
        return pa.BufferReader(self.read(name))

    def read(self, name: str) -> bytes:
        with self.cluster.open_log_file(f"{self.root}/{name}") as stream:
            return stream.read()

    def listing(self, name: str) -> list[str]:
        paths = self.cluster.log_files(f"{self.root}/{name}/**/*")
        return [path.removeprefix(f"{self.root}/") for path in paths]

    def download(self, name: str, path: Path) -> None:
        with self.cluster.open_log_file(f"{self.root}/{name}") as stream, path.open("wb") as file:
            shutil.copyfileobj(stream, file)

    def download_many(self, names: Mapping[str, Path]) -> None:
        left = dict(names)
        if len(left) >= WORTH_PACKING:
            with (
                self._packed(list(left)) as archive,
                self.cluster.open_log_file(archive) as stream,
                tarfile.open(fileobj=stream, mode="r|") as tar,
            ):
                for entry in tar:
                    if entry.name in left and (content := tar.extractfile(entry)):
                        left.pop(entry.name).write_bytes(content.read())
        super().download_many(left)

    @contextmanager
    def _packed(self, names: list[str]) -> Iterator[str]:
        """The name of a log file that holds the small ones among those files."""
        archive = f"{LINK}-{secrets.token_hex(4)}.tar"
        with tempfile.TemporaryDirectory() as shipped:
            shutil.copy(packer.__file__, shipped)
            Path(shipped, packer.NAMES).write_text(json.dumps(names))
            job = self.cluster.submit_job(
                entrypoint=shlex.join(["exec", "python", "packer.py", self.root, archive]),
                runtime_env={"working_dir": shipped},
            )
        try:
            if self.cluster.wait(job, until_logged=packer.READY).is_terminal():
                raise SweepError(f"cannot pack files on the head: {self.cluster.complaint(job)}")
            yield archive
        finally:
            self.cluster.stop_job(job)
