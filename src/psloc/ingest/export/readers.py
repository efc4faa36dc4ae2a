"""psloc's own CSV and ROOT exports, read back as the tables that they were."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from psloc.core.columns import COLUMNS, MEASURED, OF_HITS, numbers, with_columns
from psloc.core.errors import InputError
from psloc.data.dataset import CHUNK_ROWS, Data, Generated, Parts, first_bytes, reading
from psloc.data.ownership import voucher_for
from psloc.data.provenance import CONDITIONS_KEY, METADATA_KEY, Provenance, from_texts
from psloc.ingest.formats.root import opened_root

SIDE_ENDING = ".psloc.json"
MAX_SIDE_BYTES = 100_000_000
_BLOCK_BYTES = 1 << 22
_COMPARED_EVENTS = 20


def side_file(csv: Path) -> Path:
    """CSV has no place for metadata that other programs would pass over, so it goes beside it."""
    return csv.with_name(csv.name + SIDE_ENDING)


@dataclass(eq=False)
class _Export(Generated):
    """`types` are those of single values."""

    path: Path
    provenance: Provenance
    types: dict[str, pa.DataType]
    rows: int = 0

    def __post_init__(self) -> None:
        self.name = str(self.path)
        self.lists = [name for name in OF_HITS if name in self.types] if self.provenance.has_hits else []

    @property
    def schema(self) -> pa.Schema:
        fields = [(name, pa.list_(kind) if name in self.lists else kind) for name, kind in self.types.items()]
        return self.provenance.stamp(pa.schema(fields))


class _Csv(_Export):
    def chunks_of(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Only these columns are converted from text, with those that tell a row's event and whether it is a hit."""
        needed = [name for name in self.types if name in columns or (self.lists and name in ("event", "crystal"))]
        options = pyarrow.csv.ConvertOptions(column_types=self.types, include_columns=needed)
        blocks = pyarrow.csv.ReadOptions(block_size=_BLOCK_BYTES)
        with reading(self.path, "CSV"), pyarrow.csv.open_csv(self.path, blocks, convert_options=options) as batches:
            if not self.lists:
                yield from (batch.select(columns) for batch in batches)
                return
            rest = None
            for batch in batches:
                rows = batch if rest is None else pa.concat_batches([rest, batch])
                # The last event's hits may go on in the next batch.
                last = _first_rows(rows)[-1]
                yield self._gathered(rows.slice(0, last), columns)
                rest = rows.slice(last)
            if rest is not None:
                yield self._gathered(rest, columns)

    def _gathered(self, rows: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        """The inverse of a row for each hit."""
        firsts, is_hit = _first_rows(rows), numbers(rows["crystal"]) >= 0
        offsets = np.cumulative_sum(is_hit, dtype=np.int32, include_initial=True)[np.append(firsts, len(rows))]
        of_hits = [name for name in columns if name in self.lists]
        lists = {name: pa.ListArray.from_arrays(offsets, rows[name].filter(is_hit)) for name in of_hits}
        return with_columns(rows.select(columns).take(firsts), lists)


def _read_side(side: Path) -> tuple[_Csv, str]:
    """The export that a side file describes, and the voucher of its CSV file as it was written."""
    try:
        fields = json.loads(first_bytes(side, MAX_SIDE_BYTES, "JSON"))
        types = {name: pa.type_for_alias(alias) for name, alias in fields["columns"].items()}
        if provenance := from_texts(fields, str(side)):
            csv = Path(str(side).removesuffix(SIDE_ENDING))
            return _Csv(csv, provenance, types, int(fields["rows"])), fields["voucher"]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InputError(f"{side} is damaged: remove it, and import the CSV file with --level, --detector and --source")


def _first_rows(rows: pa.RecordBatch) -> np.ndarray:
    event = numbers(rows["event"])
    return np.flatnonzero(np.diff(event, prepend=event[:1] - 1))


class _Tree(_Export):
    def chunks_of(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        import awkward

        fields = [field for field in self.schema if field.name in columns]
        with opened_root(self.path) as root:
            tree = root[self.provenance.level]
            for arrays in tree.iterate(filter_name=lambda branch: branch in columns, step_size=CHUNK_ROWS):
                table = awkward.to_arrow_table(arrays, extensionarray=False).combine_chunks()
                yield pa.record_batch({one.name: _with_nulls(table[one.name].chunk(0), one) for one in fields})


def _with_nulls(column: pa.Array, field: pa.Field) -> pa.Array:
    """ROOT has no null, so unknown truth was written as NaN or −1."""
    if field.name not in COLUMNS or not field.name.startswith("true_") or field.type == pa.bool_():
        return column.cast(field.type)
    values = numbers(column)
    return pa.array(values, field.type, mask=np.isnan(values) if values.dtype.kind == "f" else values == -1)


def _as_tree(path: Path) -> _Tree | None:
    with opened_root(path) as root:
        names = root.keys(cycle=False, filter_classname="TObjString")
        texts = {key: str(root[key]) for key in (METADATA_KEY, CONDITIONS_KEY) if key in names}
        provenance = from_texts(texts, str(path))
        if provenance is None or provenance.level not in root:
            return None
        tree = root[provenance.level]
        counters = {branch.count_branch.name for branch in tree.branches if branch.count_branch is not None}
        # A user's own list of numbers need not have one for each hit, and is left out.
        types = {
            branch.name: pa.from_numpy_dtype(getattr(branch.interpretation, "content", branch.interpretation).to_dtype)
            for branch in tree.branches
            if branch.name not in counters and (branch.count_branch is None or branch.name in OF_HITS)
        }
        return _Tree(path, provenance, types, int(tree.num_entries))


def as_exported(given: Data, is_described: bool) -> Data:
    """The table that `given` is psloc's export of, or else `given` itself.

    An edited CSV file is an ordinary table of hits, and needs the user to have described it.
    """
    if not isinstance(given, str | os.PathLike) or not (path := Path(given)).is_file():
        return given
    if first_bytes(path, 5) == b"root\0":
        return _as_tree(path) or given
    if not side_file(path).is_file():
        return given
    exported, voucher = _read_side(side_file(path))
    if voucher == voucher_for([path]):
        return exported
    if not is_described:
        raise InputError(
            f"{path} has changed since psloc exported it. If it still holds those events, give "
            f"--like {side_file(path)}. Otherwise give --level, with --detector and --source"
        )
    return given


def _require_same_hits(table: Parts, original: Parts) -> None:
    """The first events of `table` are looked up in `original`, and must have hits in no other crystals."""
    some = next(table.chunks(["event", "crystal"])).slice(0, _COMPARED_EVENTS)
    wanted = dict(zip(some["event"].to_pylist(), some["crystal"].to_pylist(), strict=True))
    for chunk in original.chunks(["event", "crystal"]):
        for row in chunk.filter(pc.is_in(chunk["event"], some["event"])).to_pylist():
            if set(wanted.get(row["event"]) or ()) <= set(row["crystal"] or ()):
                wanted.pop(row["event"], None)
        if not wanted:
            return
    raise InputError(
        f"{table.name} was not made from {original.name}, which has no event {min(wanted, key=str)} with those hits: "
        "give --like the table that it came from, and leave the event numbers as they were"
    )


def provenance_of(original: Data, made_from_it: Sequence[Parts]) -> Provenance:
    """Of a table, an export or a CSV file's side file, for the tables that were made from it."""
    if isinstance(original, str | os.PathLike):
        path = Path(original)
        for side in (path, side_file(path)):
            if side.name.endswith(SIDE_ENDING) and side.is_file():
                return _read_side(side)[0].provenance
    parts = Parts(as_exported(original, is_described=True))
    if parts.stored is None:
        raise InputError(f"{parts.name} is not one of psloc's tables, so --like has nothing to take from it")
    for table in made_from_it if parts.stored.has_hits else ():
        table.require_columns(MEASURED)
        _require_same_hits(table, parts)
    return parts.stored
