"""Tables that already have our columns, joined into one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from psloc.detector.description import Detector
from psloc.errors import InputError
from psloc.events import COLUMNS, MEASURED, numbers, with_columns
from psloc.intake.numbering import offsets
from psloc.io.dataset import Parts
from psloc.io.tally import Tally


def event_tables(
    tables: Sequence[Parts], detector: Detector, tally: Tally
) -> tuple[list[int], Iterator[pa.RecordBatch]]:
    """Tables that already have our columns: what each one's numbers are moved by, and the chunks.

    Extra columns are kept where all the tables have them. Truth that only some have is null in the others.
    """
    numbered: dict[Any, np.ndarray] = {}
    for index, table in enumerate(tables):
        table.require_columns(MEASURED)
        event = np.sort(np.concatenate([numbers(chunk["event"]) for chunk in table.checked_chunks(None, ["event"])]))
        if (twice := event[1:][np.diff(event) == 0]).size:
            raise InputError(f"{table.name} has event {twice[0]} more than once")
        numbered[index] = event
    shifts = list(offsets(numbered, tally).values())
    fields = {field.name: field for table in reversed(tables) for field in table.schemas[0]}
    names = list(dict.fromkeys(name for table in tables for name in table.columns))
    shared = [
        name
        for name in names
        if all(name in table.columns for table in tables) or (name in COLUMNS and name.startswith("true_"))
    ]
    if lost := [name for name in names if name not in shared]:
        tally.note(f"These columns are not in every file, and were left out: {', '.join(lost)}.")
    schema = pa.schema([(name, COLUMNS.get(name, fields[name].type)) for name in shared])

    def chunks() -> Iterator[pa.RecordBatch]:
        for table, shift in zip(tables, shifts, strict=True):
            for chunk in table.checked_chunks(detector, shared):
                tally.read += len(chunk)
                unknown = {
                    field.name: pa.nulls(len(chunk), field.type) for field in schema if field.name not in table.columns
                }
                try:
                    yield (
                        with_columns(chunk, unknown | {"event": numbers(chunk["event"]) + shift})
                        .select(shared)
                        .cast(schema)
                    )
                except pa.ArrowException as error:
                    raise InputError(f"{table.name} differs from the first file in a column's type ({error})") from None

    return shifts, chunks()
