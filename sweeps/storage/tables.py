"""Changes the tables of a folder within a commit, by writing new parts under STAGING."""

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sweeps.storage import columns, disk, parts
from sweeps.storage.folder import DamageError
from sweeps.storage.manifest import INDEX, ROW_INDEX, STAGING, Manifest, part_path

FAN_IN = 24  # this many small parts of one level are merged into one of the next


class Tables:
    """`listed` holds the paths that the last commit lists; `manifest` is the one being made."""

    def __init__(self, path: Path, manifest: Manifest, listed: set[str]) -> None:
        self.path, self.manifest, self.listed = path, manifest, listed
        self.schemas: dict[str, pa.Schema] = {}
        self.written: set[str] = set()  # names under STAGING, since the last commit
        self.counts: list[pa.Table] = []  # for ROW_INDEX

    def stage(self, file: Path, level: int = 0, in_place_of: str = "") -> str:
        """Make a part of a Parquet file. Returns its name."""
        self.manifest.serial += 1
        serial = parts.serial(in_place_of) if in_place_of else self.manifest.serial
        part = parts.name_for(file, serial, level)
        file.replace(self.path / STAGING / part)
        self.written.add(part)
        return part

    def add(self, table: str, rows: pa.Table) -> None:
        self.count(table, rows)
        self._append(table, [self._write([rows], rows.schema)])

    def adopt(self, table: str, staged: Sequence[str]) -> None:
        for part in staged:
            self.count(table, pq.read_table(self._find(table, part), **_TRIAL_COLUMN))
        self._append(table, staged)

    def remove(
        self,
        table: str,
        unwanted: pc.Expression,
        receive: Callable[[pa.Table], None] | None = None,
    ) -> None:
        """`receive` is given the rows that go, part by part."""
        listed = self.manifest.home_of(table).get(table, [])
        if not listed:
            return
        tested, kept = parts.named_in(unwanted, self._schema(table)), []
        for part in listed:
            going = parts.meets(self._read(table, part, tested), unwanted)
            if not pc.any(going).as_py():
                kept.append(part)
                continue
            rows = self._read(table, part)
            gone, rest = rows.filter(going), rows.filter(pc.invert(going))
            self.count(table, gone, sign=-1)
            if receive:
                receive(gone)
            if len(rest) or (not kept and part == listed[-1]):  # one part stays, for the schema
                kept.append(self._write([rest], rest.schema, parts.level(part), part))
        listed[:] = kept

    def transform(self, table: str, change: Callable[[pa.Table], pa.Table]) -> None:
        listed = self.manifest.tables.get(table, [])
        for at, part in enumerate(listed):
            rows = change(self._read(table, part))
            listed[at] = self._write([rows], rows.schema, parts.level(part), part)
        self.schemas.pop(table, None)

    def pieces(self, table: str, chosen: Sequence[str]) -> Iterator[pa.Table]:
        """Some columns of a table as it now is, part by part."""
        return (self._read(table, part, chosen) for part in self.manifest.tables.get(table, []))

    def forget(self, table: str, paths: Container[str]) -> None:
        """Stop listing parts, without reading them. A table that has none left is no more."""
        home = self.manifest.home_of(table)
        home[table] = [part for part in home.get(table, []) if part_path(table, part) not in paths]
        if not home[table]:
            del home[table]
            self.schemas.pop(table, None)

    def clear(self) -> None:
        for table in [*self.manifest.tables, *self.manifest.indexes]:
            self.forget(table, set(self.manifest.parts(table)))
        self.counts = []

    def uncount(self, trials: Collection[str]) -> None:
        """Take trials out of ROW_INDEX, whose rows are gone without having been counted."""
        theirs = pc.field("trial").isin(list(trials))
        self.counts = [counts.filter(~theirs) for counts in self.counts]
        self.remove(ROW_INDEX, theirs)

    def count(self, table: str, rows: pa.Table, sign: int = 1) -> None:
        """Note how many rows each trial gains, to know whose are missing if a part is lost."""
        if holds_trial_output(table) and "trial" in rows.schema.names:
            self.counts.append(row_counts(table, rows, sign))

    def write_index(self) -> None:
        if self.counts:
            counts, self.counts = pa.concat_tables(self.counts), []
            self.add(ROW_INDEX, counts)

    def take_unused(self) -> list[str]:
        """After a commit, what it wrote under STAGING and has no use for."""
        written, self.written = self.written, set()
        return list({f"{STAGING}/{name}" for name in written} - self.listed)

    def _append(self, table: str, new: Sequence[str]) -> None:
        """Parts whose schema is not the common one are rewritten."""
        listed = self.manifest.home_of(table).setdefault(table, [])
        groups = [(self._schema(table), listed.copy())] if listed else []
        groups += [(pq.read_schema(self._find(table, part)), [part]) for part in new]

        def values(group: int, name: str) -> Iterable[pa.ChunkedArray]:
            return (self._read(table, part, [name])[name] for part in groups[group][1])

        schema = columns.widen([own for own, _ in groups], values, self.manifest.parameters)
        if table == "trials":
            schema = columns.in_trial_order(schema, self.manifest.parameters)
        self.schemas[table] = schema
        listed.clear()
        for own, group in groups:
            if not columns.same(own, schema):
                group = [self._rewrite(table, [part], parts.level(part)) for part in group]
            listed += group
            self._merge(table, listed)

    def _merge(self, table: str, listed: list[str]) -> None:
        """Only neighbours are merged, so rows keep their order; each is rewritten a few times."""
        while len(tail := listed[-FAN_IN:]) == FAN_IN and len(set(map(parts.level, tail))) == 1:
            if any(self._find(table, part).stat().st_size > parts.SMALL for part in tail):
                return
            listed[-FAN_IN:] = [self._rewrite(table, tail, parts.level(tail[0]) + 1)]

    def _rewrite(self, table: str, old: list[str], level: int) -> str:
        schema = self.schemas[table]
        pieces = (columns.conform(self._read(table, part), schema) for part in old)
        return self._write(pieces, schema, level, old[0])

    def _write(
        self, pieces: Iterable[pa.Table], schema: pa.Schema, level: int = 0, in_place_of: str = ""
    ) -> str:
        parts.write(file := disk.scratch_name(self.path / STAGING), pieces, schema)
        return self.stage(file, level, in_place_of)

    def _read(self, table: str, part: str, chosen: Sequence[str] | None = None) -> pa.Table:
        path = self._find(table, part)
        try:
            with pa.OSFile(str(path)) as file:
                return parts.read(file, part, chosen)
        except parts.UNREADABLE as error:
            raise DamageError(
                f"{path} was damaged during the run ({error}); the same command sets it aside"
            ) from None

    def _schema(self, table: str) -> pa.Schema:
        if table not in self.schemas:
            first = self.manifest.home_of(table)[table][0]
            self.schemas[table] = pq.read_schema(self._find(table, first))
        return self.schemas[table]

    def _find(self, table: str, part: str) -> Path:
        name = part_path(table, part)
        return self.path / (name if name in self.listed else f"{STAGING}/{part}")


_TRIAL_COLUMN = {"columns": ["trial"], "read_dictionary": ["trial"], "partitioning": None}


def holds_trial_output(table: str) -> bool:
    return table not in ("trials", "candidates") and not table.startswith(INDEX)


def row_counts(table: str, rows: pa.Table, sign: int = 1) -> pa.Table:
    """Rows of ROW_INDEX for some rows of a table."""
    counts = pc.value_counts(rows["trial"])
    return pa.table(
        {
            "table": pa.repeat(table, len(counts)),
            "trial": counts.field("values").cast(pa.string()),
            "rows": pc.multiply(counts.field("counts"), sign),
        }
    )
