"""`export`: a table as CSV, a ROOT tree or a raw CoMPASS run, or a model as ONNX."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from psloc.core.columns import OF_HITS, numbers
from psloc.core.errors import InputError
from psloc.core.options import resolve_seed
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_files, whole_files
from psloc.data.ownership import voucher_for
from psloc.ingest.export.readers import side_file
from psloc.models.card import Model
from psloc.models.matching import SHIPPED_MODELS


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
        filler = -1 if name == "crystal" else 0
        columns[name] = column.flatten().take(hit).fill_null(filler) if name in OF_HITS else column.take(row)
    return pa.record_batch(columns)


def _write_csv(data: Dataset, path: Path, side: Path) -> None:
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


def _write_root(data: Dataset, path: Path) -> None:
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


def _with_companions(path: Path) -> list[Path]:
    """All the files of one export."""
    if path.suffix.lower() == ".bin":
        return [path, path.with_suffix(".channels.csv"), path.with_suffix(".truth.parquet")]
    return [path, side_file(path)] if path.suffix.lower() == ".csv" else [path]


def _write_onnx(given: Any, path: Path) -> None:
    from psloc.models.onnx import onnx_bytes

    if not isinstance(given, Model) and str(given) not in SHIPPED_MODELS and not Path(given).is_file():
        raise InputError(f"{given} is neither a model file nor a shipped model ({', '.join(SHIPPED_MODELS)})")
    model = given if isinstance(given, Model) else Model.load(SHIPPED_MODELS.get(str(given), given))
    path.write_bytes(onnx_bytes(model))


@checked
def export(
    subject: Data | Model,
    output: PathLike,
    *,
    activity_bq: float | None = None,
    gain_spread: float | None = None,
    dark_hz: float | None = None,
    dead_channels: int | None = None,
    drift: float | None = None,
    seed: int | None = None,
    force: bool = False,
) -> Path:
    """Write a table as .csv, .root or .bin, or a model as .onnx, by the ending of `output`.

    A .csv file gets its metadata beside it, so that `read` gives the same table back. A .bin file is a raw CoMPASS
    run of simulated deposits or events, at `activity_bq` and with the flaws given. The default is 10 kBq, or five times
    the crystals' own activity if that is more. Beside it go its truth, and its channel map with the true gains.
    """
    path = Path(output)
    ending = path.suffix.lower()
    given = {
        "activity_bq": activity_bq,
        "gain_spread": gain_spread,
        "dark_hz": dark_hz,
        "dead_channels": dead_channels,
        "drift": drift,
    }
    flaws = {name: value for name, value in given.items() if value is not None}
    if ending not in (".csv", ".root", ".bin", ".onnx"):
        raise InputError(f"{path} should end in .csv, .root or .bin for a table, or in .onnx for a model")
    if flaws and ending != ".bin":
        raise InputError(f"{next(iter(flaws))} is for a raw run, whose name ends in .bin")
    check_files(_with_companions(path), force, subject)
    with whole_files(_with_companions(path), force) as partials:
        if ending == ".onnx":
            _write_onnx(subject, *partials)
        elif ending == ".bin":
            from psloc.ingest.raw.rehearsal import Flaws, write_run

            data = Dataset(subject, "deposits", "events")
            write_run(data, Flaws.parse(flaws, "the run"), resolve_seed(seed), *partials)
        elif ending == ".csv":
            _write_csv(Dataset(subject), *partials)
        else:
            _write_root(Dataset(subject), *partials)
    return path
