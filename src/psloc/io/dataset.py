"""A Parquet file, a folder of them or a table in memory, read chunk by chunk."""

import copy
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from psloc.detector.description import Detector
from psloc.errors import InputError
from psloc.events import MEASURED
from psloc.io.checks import check_events, conformed
from psloc.io.folder import SUMMARY, part_paths, read_note
from psloc.io.provenance import COUNTS_KEY, Provenance, read_provenance
from psloc.options import MAX_EVENTS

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


def piece_rows(rows: int) -> int:
    """The size of a piece of so many rows: a power of two, which a core takes seconds over, and gives 64 or more."""
    return min(max(1 << (rows // 64 | 1).bit_length() - 1, 1 << 17), 1 << 22)


class Generated:
    """A table that is made as it is read. `rows` is at least its number of rows."""

    @property
    def rows(self) -> int:
        raise NotImplementedError

    @property
    def schema(self) -> pa.Schema:
        raise NotImplementedError

    def chunks(self) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def pieces(self) -> Sequence[range]:
        raise NotImplementedError

    def piece(self, which: range) -> Self:
        raise NotImplementedError


class Parts:
    """Any table, whatever its columns. `schemas` has each different one that its files have."""

    def __init__(self, data: Data) -> None:
        self.table: pa.Table | None = None
        self.generated = data if isinstance(data, Generated) else None
        self.paths: list[Path] = []
        self.schemas: list[pa.Schema] = []
        self.row_groups: range | None = None
        if isinstance(data, str | os.PathLike):
            path = Path(data)
            self.name, self.label = str(path), path.name
            self.paths, self.rows = part_paths(path) if path.is_dir() else [path], 0
            for part in self.paths:
                with reading(part), pq.ParquetFile(part) as file:
                    if not any(file.schema_arrow.equals(known, check_metadata=True) for known in self.schemas[-1:]):
                        self.schemas.append(file.schema_arrow)
                    self.rows += file.metadata.num_rows
        elif self.generated:
            self.name = self.label = "the simulation"
            self.schemas, self.rows = [self.generated.schema], self.generated.rows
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
        elif self.generated:
            yield from (chunk.select(wanted) for chunk in self.generated.chunks())
        elif self.table is not None:
            for start in range(0, self.rows, CHUNK_ROWS):
                yield self.table.select(wanted).slice(start, CHUNK_ROWS).combine_chunks().to_batches()[0]
        for path in self.paths if self.rows else ():
            with reading(path), pq.ParquetFile(path, pre_buffer=False) as file:
                yield from file.iter_batches(CHUNK_ROWS, self.row_groups, wanted, use_threads=False)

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
        stored = (pq.read_metadata(self.paths[0]).metadata if self.paths else self.schemas[0].metadata) or {}
        noted = read_note(Path(self.name) / SUMMARY) if self.paths else {}
        text = stored.get(COUNTS_KEY.encode(), noted.get(COUNTS_KEY))
        return json.loads(text) if text else None

    def stored_provenance(self) -> Provenance | None:
        found = [read_provenance(schema, self.name) for schema in self.schemas]
        kinds = [item and (item.level, item.detector, item.source, item.decay) for item in found]
        if any(kind != kinds[0] for kind in kinds):
            raise InputError(f"the files in {self.name} differ in their level, detector, source or decay mode")
        spans = sorted((span.start, span.stop) for item in found if item and (span := item.simulated_events))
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

    def last_event(self) -> int:
        """The highest number that an event has, or may have by the simulations that it came from."""
        spans = [stored and stored.simulated_events for stored in (read_provenance(x, self.name) for x in self.schemas)]
        if all(spans):
            return max(span[-1] for span in spans if span)
        return max(int(chunk["event"].to_numpy().max(initial=0)) for chunk in self.chunks(["event"]))

    def require_times(self) -> None:
        if "time_ns" not in self.columns:
            advice = " The decay mode 2gamma gives none: simulate with --decay physical." * (
                self.provenance.decay == "2gamma"
            )
            raise InputError(f"timing was asked for, but {self.name} has no times (the column time_ns).{advice}")

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        table = pa.Table.from_batches(self.chunks(columns))
        return table.replace_schema_metadata(self.schemas[0].metadata)
