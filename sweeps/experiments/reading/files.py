"""A file's format, told by its suffix; its unpacking, within the limits; and its decoding."""

import bz2
import gzip
import io
import json
import lzma
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePath
from typing import Any

import pyarrow as pa

from sweeps.experiments.reading.dialect import GUESSED, Dialect
from sweeps.protocol import Data

MAX_BYTES = 2**30  # unpacked
MAX_CELLS = 10**8

READ = "save it as CSV, .parquet, .xlsx, .mat, .npy or .npz"
NOT_READ = {
    suffix: name
    for name, suffixes in {
        "a pickle, which could run code when loaded": ".pkl .pickle .joblib .pt .pth",
        "an HDF5 or NetCDF file": ".h5 .hdf5 .hdf .nc",
        "a JSON file": ".json .jsonl .ndjson",
        "an XML or HTML file": ".xml .html .htm",
        "an Arrow file": ".feather .arrow",
        "an R file": ".rds .rda .rdata",
        "a workbook of another kind than .xlsx": ".ods .xlsb .numbers",
        "a document": ".pdf .doc .docx .odt",
        "an SQLite database": ".sqlite .sqlite3 .db",
        "an archive of a kind that is not unpacked": ".tar .tgz .7z .rar",
    }.items()
    for suffix in suffixes.split()
}
STREAMS: dict[str, Callable[[io.BytesIO], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
    ".zip": lambda file: zipfile.Path(file, _only_member(file)).open("rb"),
}


def suffix(data: Data) -> str:
    """Of the file inside any compression: `.csv` for plant.CSV.gz. Empty for a Python object."""
    if not isinstance(data.content, bytes):
        return ""
    name = PurePath(data.name.lower())
    if name.suffix == ".zip":
        with damage_named(data):
            return PurePath(_only_member(io.BytesIO(data.content)).lower()).suffix
    return PurePath(name.stem).suffix if name.suffix in STREAMS else name.suffix


def unpacked(data: Data) -> bytes:
    """The file's bytes, decompressed if its suffix says so."""
    if (inner := suffix(data)) in NOT_READ:
        raise ValueError(f"{data.name} is {NOT_READ[inner]}; {inner} is not read, so {READ}")
    content = data.content
    if opener := STREAMS.get(PurePath(data.name.lower()).suffix):
        with damage_named(data), opener(io.BytesIO(content)) as stream:
            content = stream.read(MAX_BYTES + 1)
    check_size(data.name, size=len(content))
    return content


def decode(data: Data, dialect: Dialect = GUESSED) -> str:
    """A file's text, with plain line ends and each accented letter as one character."""
    content = unpacked(data)
    encoding = dialect.encoding or json.detect_encoding(content)  # heeds a byte-order mark
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"encoding = {encoding!r}: there is no such encoding") from None
    except UnicodeDecodeError as error:
        if re.search(rb"[\0-\x08]", content):
            raise _not_text(data) from None
        row = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{data.name}, row {row}: this is not {encoding.upper()} text; "
            "set `encoding`, for instance to cp1252 for a file from Windows"
        ) from None
    if "\0" in text:
        raise _not_text(data)
    return unicodedata.normalize("NFC", text)


def check_size(source: str, *, size: int = 0, cells: int = 0) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{source} is larger than the limit of {MAX_BYTES:,} bytes, unpacked")
    if cells > MAX_CELLS:
        raise ValueError(f"{source} has more than the limit of {MAX_CELLS:,} cells")


def zipped_size(content: bytes) -> int:
    """What a zip archive unpacks to. `zipfile` reads no further than the archive declares."""
    return sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())


@contextmanager
def damage_named(data: Data, kind: str = "") -> Iterator[None]:
    """Around a library's reader: each has errors of its own for a file that it cannot read."""
    try:
        yield
    except Exception as error:
        kind = kind or PurePath(data.name).suffix
        raise ValueError(f"{data.name} cannot be read as a {kind} file: {error}") from None


def _not_text(data: Data) -> ValueError:
    kind = suffix(data) or "no suffix"
    return ValueError(
        f"{data.name} is not text, nor is its format ({kind}) one that is read; {READ}"
    )


def _only_member(file: io.BytesIO) -> str:
    names = zipfile.ZipFile(file).namelist()
    names = [name for name in names if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files, not one; unpack it")
    return names[0]
