"""Tables that already have our columns, joined into one."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from psloc.core.columns import COLUMNS, MEASURED, numbers, with_columns
from psloc.core.errors import InputError
from psloc.data.dataset import Parts
from psloc.data.pieces import Piece, joined
from psloc.data.provenance import Provenance, Step
from psloc.ingest.tables.numbering import offsets
from psloc.ingest.tally import Tally
from psloc.setup.detector import Detector


def _event_numbers(table: Parts, detector: Detector) -> np.ndarray:
    table.require_columns([name for name in MEASURED if name != "trigger_kev" or detector.film_half_mm])
    event = np.sort(np.concatenate([numbers(chunk["event"]) for chunk in table.checked_chunks(None, ["event"])]))
    if (twice := event[1:][np.diff(event) == 0]).size:
        raise InputError(
            f"{table.name} has event {twice[0]} more than once. If runs were pasted together, give psloc import the "
            "tables themselves, which keeps each one's numbers and clock"
        )
    return event


def digest(chunk: pa.RecordBatch) -> str:
    """Enough to tell two inputs of the same name and size apart.

    It is part of a table's origin, which models store. So crystals always count as int16, whatever their column's type.
    """
    if "crystal" in chunk.schema.names:
        chunk = with_columns(chunk, {"crystal": chunk["crystal"].cast(pa.list_(pa.int16()), safe=False)})
    return hashlib.sha256(chunk.replace_schema_metadata().serialize()).hexdigest()[:16]


def _pieces(tables: Sequence[Parts], like: Provenance) -> list[Piece]:
    """Bare tables, which say nothing of themselves, are taken to be `like` the others.

    They are parts of the first one's run, but for those whose event numbers collide, which are each a run.
    """
    numbered = [_event_numbers(table, like.detector) for table in tables]
    bare = {index: numbered[index] for index, table in enumerate(tables) if table.stored is None}
    collides, pieces = offsets(bare, Tally()), []
    first_bare = min(bare, default=0)

    @cache
    def as_run_of(leader: int) -> Provenance:
        settings = {"table": leader, "digest": digest(next(tables[leader].chunks(["event", "energy_kev"])))}
        return like.under(runs=()).model_copy(update={"history": (Step(command="import", settings=settings),)})

    for index, (table, event) in enumerate(zip(tables, numbered, strict=True)):
        provenance = table.stored or as_run_of(index if collides[index] else first_bare)
        pieces.append(Piece(table.name, provenance, int(event[0]), int(event[-1]), event.copy))
    return pieces


def event_tables(
    tables: Sequence[Parts], like: Provenance, tally: Tally
) -> tuple[Provenance, list[int], Iterator[pa.RecordBatch]]:
    """The provenance of the tables together, what each one's numbers are moved by, and the chunks.

    Extra columns are kept where all the tables have them. Truth that only some have is null in the others.
    """
    if empty := [table.name for table in tables if not table.rows]:
        if len(empty) == len(tables):
            raise InputError(f"{', '.join(empty)} has no rows")
        tally.note(f"These have no rows: {', '.join(empty)}.")
    filled = [table for table in tables if table.rows]
    pieces = _pieces(filled, like)
    together, moved = joined(pieces)
    if len({piece.provenance.origin for piece in pieces}) > 1 or filled[0].stored is None:
        together = together.model_copy(update={"history": ()})
    if len(together.runs) == 1 and not together.history:
        together = together.under(runs=())
    shift_of = dict(zip(filled, moved, strict=True))
    if renumbered := sum(table.rows for table in filled if shift_of[table]):
        tally.figures["events_renumbered"] += renumbered
    return together, [shift_of.get(table, 0) for table in tables], _chunks(shift_of, like.detector, tally)


def _chunks(shift_of: dict[Parts, int], detector: Detector, tally: Tally) -> Iterator[pa.RecordBatch]:
    tables = list(shift_of)
    fields = {field.name: field for table in reversed(tables) for field in table.schema}
    names = list(dict.fromkeys([*(name for table in tables for name in table.columns), "trigger_kev"]))
    # Only a table from a detector with no film can lack the film's energy.
    partial = [name for name in names if any(name not in (*table.columns, "trigger_kev") for table in tables)]
    lost = [name for name in partial if not (name in COLUMNS and name.startswith("true_"))]
    if lost:
        tally.note(f"These columns are not in every file, and were left out: {', '.join(lost)}.")
    shared = [name for name in names if name not in lost]
    schema = pa.schema([(name, COLUMNS.get(name) or fields[name].type) for name in shared])

    for table, shift in shift_of.items():
        absent = [name for name in shared if name not in table.columns]
        for chunk in table.checked_chunks(detector, shared):
            tally.read += len(chunk)
            unknown = {name: pa.nulls(len(chunk), schema.field(name).type) for name in absent}
            if "trigger_kev" in absent:
                unknown["trigger_kev"] = np.zeros(len(chunk), np.float32)
            whole = with_columns(chunk, unknown | {"event": numbers(chunk["event"]) + shift}).select(shared)
            try:
                whole = whole.cast(schema)
            except pa.ArrowException as error:
                raise InputError(f"{table.name} differs from the first file in a column's type ({error})") from None
            yield whole
