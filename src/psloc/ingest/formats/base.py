"""What every reader offers."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from psloc.core.columns import numbers
from psloc.core.errors import InputError
from psloc.data.dataset import Parts
from psloc.ingest.tally import Tally

Block = dict[str, np.ndarray]

# A digitiser's reader gives these columns.
SINGLES = ("board", "channel", "time_ps", "amplitude", "flags")
# Two columns that no file has. `as_blocks` adds them when ENTRY is asked for. ENTRY is each hit's row in the file, from
# 0. A row whose lists are empty then gives one hit of zeros, so that its event is not lost, and FILLER marks that hit.
ENTRY, FILLER = "\0entry", "\0filler"
# Geant4's code for an optical photon, and the columns that may give a particle's name in place of its code.
OPTICAL_PHOTON = -22
_PARTICLE_NAMES = ("particle", "particlename")
# The last number in a name, if it is 1: energy1, PostPosition1_X, E_1 (keV).
_FIRST = re.compile(r"(.*\D)1(\D*)")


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
    # Whether the format's times are known to be on the run's clock.
    on_clock: bool = False
    # The relative error that printing left in the positions.
    rounding: float = 0.0


@dataclass
class Opened:
    path: Path
    format: str
    kind: Literal["singles", "hits", "events", "images", "spectra", "amplitudes"]
    sheets: dict[str, Sheet]
    # For Parquet and for a table in memory.
    parts: Parts | None = None
    # What the user should know about the file itself.
    notes: Sequence[str] = ()
    # Whether the user chose the names of its tables, as of a ROOT file's trees.
    has_named_sheets: bool = False

    def named(self, names: Sequence[str]) -> list[str]:
        """The tables that the user names or, with no `names`, all."""
        return in_any_case(self.sheets, names) if names else list(self.sheets)


def in_any_case(names: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """Those of `names` that are among the `wanted`, in any letter case."""
    lowered = {name.lower() for name in wanted}
    return [name for name in names if name.lower() in lowered]


def rows_where(block: Block, chosen: np.ndarray | slice) -> Block:
    return {column: values[chosen] for column, values in block.items()}


def names_particles(column: str) -> bool:
    return "".join(filter(str.isalnum, column.lower())) in _PARTICLE_NAMES


def twins(columns: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Each two columns that differ by a 1 and a 2, under their name without the digit."""
    names = set(columns)
    found = [match for column in columns if (match := _FIRST.fullmatch(column)) and match.expand(r"\g<1>2\2") in names]
    return {(match[1] + match[2]).strip(): (match[0], match.expand(r"\g<1>2\2")) for match in found}


def _numbers(values: pa.Array | pa.ChunkedArray, column: str, name: str) -> np.ndarray:
    if names_particles(column):
        is_optical = pc.is_in(values.cast(pa.string()), pa.array(["opticalphoton", str(OPTICAL_PHOTON)]))
        return np.where(numbers(is_optical), OPTICAL_PHOTON, 1)
    array = numbers(values)
    if array.dtype.kind not in "iufb":
        raise InputError(f"{name}: the column {column} holds {values.type}, not numbers")
    return array


def _by_hit(of_rows: Block, lists: pa.RecordBatch | pa.Table, name: str) -> Block:
    """The lists end to end, and each row's other values repeated to match."""
    repeats, *others = (pc.list_value_length(column).fill_null(0).to_numpy() for column in lists.columns)
    if not all(np.array_equal(other, repeats) for other in others):
        raise InputError(f"{name}: the lists in {', '.join(lists.schema.names)} differ in length")
    hits = {column: _numbers(pc.list_flatten(lists[column]), column, name) for column in lists.schema.names}
    if ENTRY in of_rows:
        places = np.cumsum(repeats)[repeats == 0]
        hits = {column: np.insert(values, places, 0) for column, values in hits.items()}
        of_rows[FILLER], repeats = repeats == 0, np.maximum(repeats, 1)
    return {column: np.repeat(values, repeats) for column, values in of_rows.items()} | hits


def as_blocks(batches: Iterable[pa.RecordBatch | pa.Table], columns: Sequence[str], name: str) -> Iterator[Block]:
    """Numbers from Arrow, with ENTRY if it is among the `columns`."""
    entries = 0
    for batch in batches:
        lists = [field.name for field in batch.schema if field.type.num_fields]
        if structs := [column for column in lists if pa.types.is_struct(batch[column].type)]:
            raise InputError(f"{name}: the column {structs[0]} holds records, not numbers")
        block = {column: _numbers(batch[column], column, name) for column in batch.schema.names if column not in lists}
        if ENTRY in columns:
            block[ENTRY] = entries + np.arange(len(batch))
        yield _by_hit(block, batch.select(lists), name) if lists else block
        entries += len(batch)
