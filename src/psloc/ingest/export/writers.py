"""Our tables in other programs' formats."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from psloc.core.columns import OF_HITS, numbers
from psloc.data.dataset import Dataset
from psloc.data.ownership import voucher_for


def _plain(data: Dataset) -> Iterator[pa.RecordBatch]:
    """Only the columns of numbers, or lists of them. A user's text could be run as a formula by a spreadsheet."""

    def is_numeric(kind: pa.DataType) -> bool:
        inner = kind.value_type if pa.types.is_list(kind) else kind
        return pa.types.is_integer(inner) or pa.types.is_floating(inner) or pa.types.is_boolean(inner)

    names = [field.name for field in data.schema if is_numeric(field.type) and field.name.isidentifier()]
    if left := [name for name in data.columns if name not in names]:
        logging.getLogger("psloc").warning("These columns are not plain numbers, and are left out: %s", ", ".join(left))
    return data.chunks(names)


def _row_for_each_hit(chunk: pa.RecordBatch) -> pa.RecordBatch:
    """An event with no hits keeps one row, with the film's number −1 and no energy."""
    counts = np.diff(chunk["crystal"].offsets.to_numpy())
    row = np.repeat(np.arange(len(chunk)), np.maximum(counts, 1))
    hit = pa.array(np.cumsum(counts[row] > 0) - 1, mask=counts[row] == 0)
    columns = {}
    for name, column in zip(chunk.schema.names, chunk.columns, strict=True):
        if name in OF_HITS:
            columns[name] = column.flatten().take(hit).fill_null(-1 if name == "crystal" else 0)
        else:
            columns[name] = column.take(row)
    return pa.record_batch(columns)


def write_csv(data: Dataset, path: Path, side: Path) -> None:
    """The `side` file gets the metadata, and what `import` needs to read the rows back exactly."""
    with path.open("wb") as file:
        for index, chunk in enumerate(_plain(data)):
            flat = _row_for_each_hit(chunk) if data.has_hits else chunk
            columns = [
                pc.binary_join(c.cast(pa.list_(pa.string())), " ") if c.type.num_fields else c for c in flat.columns
            ]
            options = pyarrow.csv.WriteOptions(include_header=not index)
            pyarrow.csv.write_csv(pa.record_batch(columns, flat.schema.names), file, options)
    types = {field.name: str(field.type) for field in flat.schema if not field.type.num_fields}
    about = {"columns": types, "rows": data.rows, "voucher": voucher_for([path])}
    side.write_text(json.dumps(data.provenance.texts() | about, indent=1))


def write_root(data: Dataset, path: Path) -> None:
    """A TTree named after the level, with NaN or −1 for null, and the provenance as strings."""
    import awkward
    import uproot

    def branch(column: pa.Array) -> object:
        if column.type.num_fields:
            return awkward.unflatten(numbers(column.flatten()), np.diff(column.offsets.to_numpy()))
        if pa.types.is_boolean(column.type):
            return numbers(column.fill_null(False))
        return numbers(column.fill_null(-1) if pa.types.is_signed_integer(column.type) else column)

    with path.open("w+b") as handle, uproot.recreate(handle, compression=uproot.ZLIB(1)) as file:
        tree = None
        for chunk in _plain(data):
            branches = {name: branch(chunk[name]) for name in chunk.schema.names}
            if tree is None:
                # Plain assignment would make an RNTuple.
                types = {name: awkward.type(values).content for name, values in branches.items()}
                tree = file.mktree(data.provenance.level, types)
            tree.extend(branches)
        for key, text in data.provenance.texts().items():
            file[key] = text
