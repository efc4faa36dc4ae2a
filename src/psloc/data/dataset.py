"""A Parquet file, a folder of them or a table in memory, read chunk by chunk."""

import copy
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from psloc.core.columns import MEASURED, with_columns
from psloc.core.errors import InputError
from psloc.core.options import MAX_EVENTS
from psloc.data.checks import check_events, conformed
from psloc.data.folder import SUMMARY, part_paths, read_note
from psloc.data.pieces import Piece, joined, require_alike
from psloc.data.provenance import COUNTS_KEY, Provenance, from_texts, read_provenance
from psloc.data.runs import decay_numbers
from psloc.setup.detector import Detector

# A path, or anything that `pyarrow.table` takes.
Data = str | os.PathLike[str] | Any

CHUNK_ROWS = 1 << 16
# Enough pieces to keep a cluster busy. Each is worth a task's overhead, and takes a core no more than seconds.
LEAST_PIECES, LEAST_PIECE_ROWS, MOST_PIECE_ROWS = 64, 1 << 17, 1 << 22


@contextmanager
def reading(path: Path, what: str = "Parquet") -> Iterator[None]:
    """Turn a library's failure to read `path` into an error that names it."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot read {path}: {os.strerror(error.errno or 0)}") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is truncated, damaged or not a {what} file ({str(error).strip()[:200]})") from None


def first_bytes(path: Path, size: int, what: str = "Parquet") -> bytes:
    with reading(path, what), path.open("rb") as file:
        return file.read(size)


def is_parquet(path: Path) -> bool:
    return first_bytes(path, 4) == b"PAR1"


def piece_rows(rows: int) -> int:
    """The size of the pieces that a table of so many rows is cut into, which is a power of two."""
    power_of_two = 1 << (max(rows // LEAST_PIECES, 1).bit_length() - 1)
    return min(max(power_of_two, LEAST_PIECE_ROWS), MOST_PIECE_ROWS)


def _without_index(schema: pa.Schema) -> pa.Schema:
    """Without the row labels that pandas saves with a filtered data frame."""
    return pa.schema([field for field in schema if not field.name.startswith("__index_level_")], schema.metadata)


class Generated:
    """A table that is made as it is read. `rows` is at least its number of rows."""

    name = "the simulation"

    @property
    def rows(self) -> int:
        raise NotImplementedError

    @property
    def schema(self) -> pa.Schema:
        raise NotImplementedError

    def chunks(self) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def chunks_of(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (chunk.select(columns) for chunk in self.chunks())

    def pieces(self) -> Sequence[range]:
        raise NotImplementedError

    def piece(self, which: range) -> Self:
        raise NotImplementedError


def _event_numbers(path: Path) -> np.ndarray:
    with reading(path), pq.ParquetFile(path, page_checksum_verification=True) as file:
        return file.read(["event"])["event"].drop_null().to_numpy()


def _as_piece(path: Path, metadata: pq.FileMetaData, provenance: Provenance) -> Piece:
    """The range of a file's event numbers is in its statistics, unless it was written without them."""
    column = [metadata.schema.column(index).path for index in range(metadata.num_columns)].index("event")
    found = [metadata.row_group(group).column(column).statistics for group in range(metadata.num_row_groups)]
    if all(one is not None and one.has_min_max for one in found):
        ends = np.array([(one.min, one.max) for one in found])
    else:
        ends = _event_numbers(path)
    if ends.dtype.kind not in "iuf" or not ends.size:
        raise InputError(f"{path}: the column event does not hold numbers")
    return Piece(str(path), provenance, int(ends.min()), int(ends.max()), partial(_event_numbers, path))


class Parts:
    """Any table, whatever its columns. `stored` is what it says of itself, if it is psloc's own.

    The files of a folder are one table. Where runs in it use the same event numbers, `shifts` are added to them.
    """

    def __init__(self, data: Data) -> None:
        self.table: pa.Table | None = None
        self.generated = data if isinstance(data, Generated) else None
        self.paths: list[Path] = []
        self.shifts: dict[Path, int] = {}
        self.row_groups: range | None = None
        # The event numbers of each simulation that it is from, or None for a file that is from none.
        self.simulated: set[range | None] = set()
        self.stored: Provenance | None
        if isinstance(data, str | os.PathLike):
            path = Path(data)
            self.name, self.label = str(path), path.name
            self.paths = part_paths(path) if path.is_dir() else [path]
            self._open_files()
            return
        if self.generated:
            self.name, self.label = self.generated.name, Path(self.generated.name).name
            schema, self.rows = self.generated.schema, self.generated.rows
        else:
            try:
                self.table = pa.table(data)
            except (TypeError, ValueError):
                raise InputError(f"expected a path or a table, not {type(data).__name__}") from None
            self.name = self.label = "the table"
            schema, self.rows = self.table.schema, len(self.table)
        self.stored = read_provenance(schema, self.name) or from_texts(getattr(data, "attrs", None) or {}, self.name)
        self.simulated.add(self.stored.simulated_events if self.stored else None)
        self._take_schema(schema)

    def _take_schema(self, schema: pa.Schema) -> None:
        self.schema = _without_index(schema)
        self.columns: list[str] = self.schema.names
        if len(set(self.columns)) < len(self.columns):
            raise InputError(f"{self.name} has two columns of the same name")

    def _open_files(self) -> None:
        found: list[Provenance | None] = []
        self.rows, pieces = 0, {}
        for path in self.paths:
            with reading(path), pq.ParquetFile(path) as file:
                if not found:
                    self._take_schema(file.schema_arrow)
                elif sorted(_without_index(file.schema_arrow).names) != sorted(self.columns):
                    raise InputError(f"{path} differs in its columns from {self.paths[0]}")
                found.append(provenance := read_provenance(file.schema_arrow, self.name))
                self.rows += file.metadata.num_rows
                self.simulated.add(provenance.simulated_events if provenance else None)
                if len(self.paths) > 1 and provenance and "event" in self.columns and file.metadata.num_rows:
                    pieces[path] = _as_piece(path, file.metadata, provenance)
        self.stored = found[0]
        if any(found) and None in found:
            raise InputError(
                f"{self.paths[found.index(None)]} is not one of psloc's tables, as the others beside it are"
            )
        if self.stored:
            require_alike([(str(path), one) for path, one in zip(self.paths, found, strict=True) if one])
        if pieces:
            self.stored, shifts = joined(list(pieces.values()))
            self.shifts = {path: shift for path, shift in zip(pieces, shifts, strict=True) if shift}

    def require_columns(self, columns: Sequence[str]) -> None:
        if missing := [column for column in columns if column not in self.columns]:
            raise InputError(f"{self.name} lacks the column {', '.join(missing)}: it has {', '.join(self.columns)}")

    def raw_chunks(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """At least one chunk, with those of `columns` that the table has."""
        wanted = [column for column in self.columns if columns is None or column in columns]
        if not self.rows:
            yield pa.RecordBatch.from_pylist([], self.schema).select(wanted)
        elif self.generated:
            yield from self.generated.chunks_of(wanted)
        elif self.table is not None:
            for start in range(0, self.rows, CHUNK_ROWS):
                yield self.table.select(wanted).slice(start, CHUNK_ROWS).combine_chunks().to_batches()[0]
        for path in self.paths if self.rows else ():
            with reading(path), pq.ParquetFile(path, pre_buffer=False, page_checksum_verification=True) as file:
                for chunk in file.iter_batches(CHUNK_ROWS, self.row_groups, wanted, use_threads=False):
                    if path in self.shifts and "event" in wanted:
                        chunk = with_columns(chunk, {"event": pc.add(chunk["event"], self.shifts[path])})
                    yield chunk

    def pieces(self) -> Sequence[Any]:
        """Small descriptions of the pieces that can be worked on apart. They depend only on the data."""
        size = piece_rows(self.rows)
        if self.generated:
            return self.generated.pieces()
        if self.table is not None:
            return [range(start, min(start + size, self.rows)) for start in range(0, max(self.rows, 1), size)]
        found = []
        for path in self.paths:
            with reading(path):
                metadata = pq.read_metadata(path)
            # A part that is not too large stays one piece, so that each stage's parts match.
            most = size if len(self.paths) == 1 else piece_rows(MAX_EVENTS)
            groups = range(metadata.num_row_groups)
            step = max(math.ceil(len(groups) * most / max(metadata.num_rows, 1)), 1)
            for own in (groups[start : start + step] for start in range(0, max(len(groups), 1), step)):
                found.append((path, own, sum(metadata.row_group(group).num_rows for group in own)))
        return found

    def piece(self, which: Any) -> Self:
        """One of `pieces`, as a table that another process can be sent."""
        part = copy.copy(self)
        if self.generated:
            part.generated, part.rows = self.generated.piece(which), len(which)
        elif self.table is not None:
            part.table, part.rows = self.table.take(np.arange(which.start, which.stop)), len(which)
        else:
            path, part.row_groups, part.rows = which
            part.paths = [path.resolve()]
            part.shifts = {path.resolve(): self.shifts[path]} if path in self.shifts else {}
        return part

    def chunks(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """`raw_chunks`, with our own columns in their declared types."""
        return (conformed(batch, self.name) for batch in self.raw_chunks(columns))

    def checked_chunks(
        self, detector: Detector | None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Chunks of an event table, whose hits are sound and, given a detector, in its crystals."""
        for batch in Parts.chunks(self, columns):
            check_events(batch, detector, self.name)
            yield batch

    def import_counts(self) -> dict[str, Any] | None:
        """The tally of the import that made this table, if one did."""
        stored = (pq.read_metadata(self.paths[0]).metadata if self.paths else self.schema.metadata) or {}
        noted = read_note(Path(self.name) / SUMMARY) if self.paths else {}
        text = stored.get(COUNTS_KEY.encode(), noted.get(COUNTS_KEY))
        try:
            return json.loads(text) if text else None
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{self.name} has damaged psloc metadata") from None


class Dataset(Parts):
    """One of psloc's own tables. With `levels`, it must be of one of them."""

    def __init__(self, data: Data, *levels: str) -> None:
        super().__init__(data)
        if self.stored is None:
            raise InputError(
                f"{self.name} does not say which detector and source it is from: bring it in with psloc import "
                "(psloc.read in Python). If it was made from one of psloc's tables, name that with --like"
            )
        if self.shifts and None not in self.simulated:
            raise InputError(
                f"the simulations in {self.name} share event numbers: join them with psloc import, which renumbers"
            )
        self.provenance = self.stored
        if levels:
            self.provenance.require(levels, self.name)
        self.has_hits = self.provenance.has_hits
        if self.provenance.level in ("deposits", "events", "positions", "classes"):
            self.require_columns(MEASURED if self.has_hits else ["event"])

    def chunks(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        return self.checked_chunks(self.provenance.detector, columns) if self.has_hits else super().chunks(columns)

    def last_event(self) -> int:
        """The highest number that an event has, or may have by the simulations that it came from."""
        if None not in self.simulated:
            return max(span[-1] for span in self.simulated if span)
        return max(int(decay_numbers(chunk["event"].to_numpy()).max(initial=0)) for chunk in self.chunks(["event"]))

    def require_times(self) -> None:
        if "time_ns" not in self.columns:
            advice = ""
            if self.provenance.decay == "2gamma":
                advice = " The decay mode 2gamma gives none: simulate with --decay physical."
            raise InputError(f"timing was asked for, but {self.name} has no times (the column time_ns).{advice}")

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        table = pa.Table.from_batches(self.chunks(columns))
        return table.replace_schema_metadata(self.provenance.metadata())
