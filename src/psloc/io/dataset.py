"""A Parquet file, a folder of them or a table in memory, read chunk by chunk."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from psloc.detector.description import Detector
from psloc.errors import InputError
from psloc.events import MEASURED
from psloc.io.checks import check_events, conformed
from psloc.io.provenance import Provenance, read_provenance

# A path, or anything that `pyarrow.table` takes.
Data = str | os.PathLike[str] | Any

CHUNK_ROWS = 1 << 16


@contextmanager
def reading(path: Path, what: str = "Parquet") -> Iterator[None]:
    """Turn a library's failure to read `path` into an error that names it."""
    try:
        yield
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot read {path}: {os.strerror(error.errno or 0)}") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is truncated, damaged or not a {what} file ({str(error).strip()[:200]})") from None


class Parts:
    """Any table, whatever its columns."""

    def __init__(self, data: Data) -> None:
        self.table: pa.Table | None = None
        self.paths: list[Path] = []
        if isinstance(data, str | os.PathLike):
            path = Path(data)
            self.name, self.label = str(path), path.name
            parts = sorted(part for part in path.iterdir() if part.name[0] not in "_.") if path.is_dir() else [path]
            if not parts:
                raise InputError(f"the folder {path} has no Parquet files")
            self.paths, self.schemas, self.rows = parts, [], 0
            for part in parts:
                with reading(part), pq.ParquetFile(part) as file:
                    self.schemas.append(file.schema_arrow)
                    self.rows += file.metadata.num_rows
        else:
            try:
                self.table = pa.table(data)
            except (TypeError, ValueError):
                raise InputError(f"expected a path or a table, not {type(data).__name__}") from None
            self.name = self.label = "the table"
            self.schemas, self.rows = [self.table.schema], len(self.table)
        self.columns: list[str] = self.schemas[0].names
        if len(set(self.columns)) < len(self.columns):
            raise InputError(f"{self.name} has two columns of the same name")
        if any(schema.names != self.columns for schema in self.schemas):
            raise InputError(f"the files in {self.name} differ in their columns")

    def require_columns(self, columns: Sequence[str]) -> None:
        if missing := [column for column in columns if column not in self.columns]:
            raise InputError(f"{self.name} lacks the column {', '.join(missing)}: it has {', '.join(self.columns)}")

    def raw_chunks(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """At least one chunk, with those of `columns` that the table has."""
        wanted = [column for column in self.columns if columns is None or column in columns]
        if not self.rows:
            yield pa.RecordBatch.from_pylist([], self.schemas[0]).select(wanted)
        elif self.table is not None:
            for start in range(0, self.rows, CHUNK_ROWS):
                yield self.table.select(wanted).slice(start, CHUNK_ROWS).combine_chunks().to_batches()[0]
        for path in self.paths:
            with reading(path), pq.ParquetFile(path, pre_buffer=False) as file:
                yield from file.iter_batches(CHUNK_ROWS, columns=wanted, use_threads=False)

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

    def stored_provenance(self) -> Provenance | None:
        found = [read_provenance(schema, self.name) for schema in self.schemas]
        kinds = [item and (item.level, item.detector, item.source, item.decay) for item in found]
        if any(kind != kinds[0] for kind in kinds):
            raise InputError(f"the files in {self.name} differ in their level, detector, source or decay mode")
        starts = [item.history[0].settings for item in found if item and item.history]
        spans = sorted(
            (one["first_event"], one["first_event"] + one["events"]) for one in starts if "first_event" in one
        )
        if any(before != after and before[1] > after[0] for before, after in pairwise(spans)) or (
            len({item.origin for item in found if item}) > 1 and len(set(spans)) < len(spans)
        ):
            raise InputError(
                f"the files in {self.name} share event numbers: join them with psloc import, which renumbers"
            )
        return found[0]


class Dataset(Parts):
    """One of psloc's own tables. With `levels`, it must be of one of them."""

    def __init__(self, data: Data, *levels: str) -> None:
        super().__init__(data)
        provenance = self.stored_provenance()
        if provenance is None:
            raise InputError(
                f"{self.name} does not say which detector and source it is from: "
                "bring it in with psloc import (psloc.read in Python)"
            )
        self.provenance = provenance
        if levels:
            provenance.require(levels, self.name)
        self.has_hits = provenance.level in ("deposits", "events")
        self.require_columns(MEASURED if self.has_hits else ["event"] * (provenance.level != "singles"))

    def chunks(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        return self.checked_chunks(self.provenance.detector, columns) if self.has_hits else super().chunks(columns)

    def require_times(self) -> None:
        if "time_ns" not in self.columns:
            advice = " The decay mode 2gamma gives none: simulate with --decay physical." * (
                self.provenance.decay == "2gamma"
            )
            raise InputError(f"timing was asked for, but {self.name} has no times (the column time_ns).{advice}")

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        table = pa.Table.from_batches(self.chunks(columns))
        return table.replace_schema_metadata(self.schemas[0].metadata)
