"""For each kind of file, its rows as a stream of our chunks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from psloc.detector.description import Detector
from psloc.errors import InputError
from psloc.events import COLUMNS, MEASURED, measured_columns, numbers, with_columns
from psloc.intake.numbering import offsets
from psloc.intake.singles import single_blocks
from psloc.io.dataset import Parts
from psloc.io.formats.base import Opened
from psloc.io.tally import Tally
from psloc.readout.building import Built, triggers

_SINGLE_TYPES = {
    "board": np.uint16,
    "channel": np.int32,
    "time_ps": np.int64,
    "amplitude": np.float32,
    "flags": np.uint32,
}


def singles_as_they_are(files: Sequence[Opened], tally: Tally) -> Iterator[pa.RecordBatch]:
    for _, block in single_blocks(files, tally):
        yield pa.record_batch({name: block[name].astype(kind) for name, kind in _SINGLE_TYPES.items()})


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


def _rows_of(built: Built) -> np.ndarray:
    return built.hits.sum(built.hit_rows) + built.film_rows


def as_chunk(built: Built, event: np.ndarray, timed: bool, **extra: np.ndarray) -> pa.RecordBatch:
    return pa.record_batch(measured_columns(event, built.hits, built.film, built.time_ns if timed else None) | extra)


def numbered_events(
    events: Iterable[Built], detector: Detector, apply_trigger: bool, has_film: bool, timed: bool, tally: Tally
) -> Iterator[pa.RecordBatch]:
    for built in events:
        chunk = as_chunk(built, built.key, timed)
        if apply_trigger:
            keep = triggers(built, detector, has_film)
            tally.drop("in events that do not trigger", _rows_of(built)[~keep].sum())
            chunk = chunk.filter(keep)
        yield chunk


def timed_events(
    pairs: Iterable[tuple[Built, Built, Built]],
    rows: int,
    detector: Detector,
    apply_trigger: bool,
    has_film: bool,
    delayed: bool,
    tally: Tally,
    from_digitiser: bool = False,
) -> Iterator[pa.RecordBatch]:
    """From the events as built, the same in keV and mm, and their delayed windows in keV and mm. `rows` went into them.

    With `delayed`, each event has the hits of its delayed window in place of its own.
    """
    count = flagged = random = 0
    for raw, built, late in pairs:
        keep = triggers(built, detector, has_film) if apply_trigger else np.ones(len(built.key), bool)
        own, in_windows = _rows_of(built), int(_rows_of(raw).sum())
        rows -= in_windows
        tally.drop("in bars of which only one end fired", in_windows - own.sum())
        tally.drop("in events that do not trigger", own[~keep].sum())
        # A simulation's film has a row for each step, so only a digitiser's second row is a second trigger.
        pile_up = built.flagged | ((built.film_rows > 1) & from_digitiser)
        shown = late._replace(film=built.film) if delayed else built
        yield as_chunk(shown, count + np.cumsum(keep) - 1, True, time_ps=built.key, pile_up=pile_up).filter(keep)
        count, flagged = count + int(keep.sum()), flagged + int(pile_up[keep].sum())
        random += int(np.count_nonzero(_rows_of(late)[keep]))
    tally.drop("outside every window", rows)
    tally.figures.update(events_flagged_as_pile_up=flagged, delayed_windows_with_hits=random)
    tally.figures["pile_up_rate_from_the_delayed_window"] = random / max(count, 1)  # type: ignore[assignment]
