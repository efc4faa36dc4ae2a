"""What every reader offers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psloc.errors import InputError
from psloc.io.dataset import Parts
from psloc.io.tally import Tally

Block = dict[str, np.ndarray]

# A digitiser's reader gives these columns.
SINGLES = ("board", "channel", "time_ps", "amplitude", "flags")


@dataclass
class Sheet:
    """One table of a file. `blocks` streams the named columns as numbers, with NaN for an empty cell."""

    columns: Sequence[str]
    blocks: Callable[[Sequence[str], Tally], Iterator[Block]]
    rows: Callable[[], int]
    # The roles that the format itself defines, each as column or column:unit.
    known: Mapping[str, str] = field(default_factory=dict)
    level: Literal["deposits", "events"] = "deposits"
    # For an array, the shape of one row.
    shape: tuple[int, ...] = ()


@dataclass
class Opened:
    """A file: its format's name, what its rows are, and its tables."""

    path: Path
    format: str
    kind: Literal["singles", "hits", "events", "images", "spectra", "amplitudes"]
    sheets: dict[str, Sheet]
    # For Parquet and for a table in memory.
    parts: Parts | None = None


def singles_sheet(blocks: Callable[[Tally], Iterator[Block]]) -> Sheet:
    return Sheet(
        SINGLES, lambda _, tally: blocks(tally), lambda: sum(len(block["channel"]) for block in blocks(Tally()))
    )


def as_block(batch: pa.RecordBatch | pa.Table, name: str) -> Block:
    """Numbers from Arrow. Where some columns hold a list for each row, the others are repeated to match."""
    lists = [field.name for field in batch.schema if field.type.num_fields]
    lengths = [pc.list_value_length(batch[column]).fill_null(0).to_numpy() for column in lists]
    if any(not np.array_equal(other, lengths[0]) for other in lengths[1:]):
        raise InputError(f"{name}: the lists in {', '.join(lists)} differ in length")
    block = {}
    for column in batch.schema.names:
        values = (pc.list_flatten(batch[column]) if column in lists else batch[column]).to_numpy(zero_copy_only=False)
        if values.dtype.kind not in "iufb":
            raise InputError(f"{name}: the column {column} holds {batch[column].type}, not numbers")
        block[column] = np.repeat(values, lengths[0]) if lists and column not in lists else values
    return block
