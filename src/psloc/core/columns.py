"""The tables' columns, each declared once, and their view as flat NumPy arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

# docs/formats.md gives their meanings.
COLUMNS = {
    "event": pa.int64(),
    "crystal": pa.list_(pa.int32()),
    "energy_kev": pa.list_(pa.float32()),
    "x_mm": pa.list_(pa.float32()),
    "y_mm": pa.list_(pa.float32()),
    "z_mm": pa.list_(pa.float32()),
    "trigger_kev": pa.float32(),
    "time_ps": pa.int64(),
    "time_ns": pa.list_(pa.float32()),
    "pile_up": pa.bool_(),
    "true_x_mm": pa.float32(),
    "true_y_mm": pa.float32(),
    "true_z_mm": pa.float32(),
    "true_photons": pa.int8(),
    "true_state": pa.int8(),
    "true_delay_ns": pa.float32(),
    "true_spin_normal": pa.float32(),
    "true_normal_z": pa.float32(),
    "true_overlap": pa.bool_(),
    "true_intrinsic": pa.bool_(),
}
HIT_COLUMNS = ("crystal", "energy_kev", "z_mm")
XY = ("x_mm", "y_mm")
# With the times, x and y, which not every table has.
OF_HITS = (*HIT_COLUMNS, "time_ns", *XY)
MEASURED = ("event", *HIT_COLUMNS, "trigger_kev")
TRUE_POSITION = ("true_x_mm", "true_y_mm", "true_z_mm")
TRUTH = (*TRUE_POSITION, "true_photons")
# What an analysis reads: the truth only goes along to its output.
ANALYSED = (*MEASURED, *XY, *TRUTH, "pile_up")


class Hits(NamedTuple):
    """The hits of many events, end to end. Event i has those from offsets[i] up to offsets[i + 1]."""

    offsets: np.ndarray
    crystal: np.ndarray
    energy_kev: np.ndarray
    z_mm: np.ndarray

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "Hits":
        offsets = batch["crystal"].offsets.to_numpy()
        return cls(offsets - offsets[0], *(numbers(batch[name].flatten()) for name in HIT_COLUMNS))

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def row(self) -> np.ndarray:
        """Each hit's event, as a row number."""
        return np.repeat(np.arange(self.rows), np.diff(self.offsets))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Each event's sum of one value for each hit."""
        return np.bincount(self.row, values, self.rows)

    def where(self, keep: np.ndarray) -> "Hits":
        """The same events, with only the hits that are True in `keep`."""
        offsets = np.cumulative_sum(keep, dtype=np.int32, include_initial=True)[self.offsets]
        kept = np.flatnonzero(keep)
        return Hits(offsets, *(values.take(kept) for values in self[1:]))

    def columns(self, time_ns: np.ndarray | None = None, xy_mm: np.ndarray | None = None) -> dict[str, pa.Array]:
        """The list columns, with the hits' times, and their rows of x and y, if those are given."""
        flat = dict(zip(HIT_COLUMNS, self[1:], strict=True)) | ({} if time_ns is None else {"time_ns": time_ns})
        flat |= {} if xy_mm is None else dict(zip(XY, xy_mm.T, strict=True))
        return {
            name: pa.ListArray.from_arrays(self.offsets, values[: self.offsets[-1]]) for name, values in flat.items()
        }


def measured_columns(
    event: np.ndarray, hits: Hits, trigger_kev: np.ndarray, time_ns: np.ndarray | None, xy_mm: np.ndarray | None = None
) -> dict[str, Any]:
    """The columns that every event table begins with, in their order."""
    lists = hits.columns(time_ns, xy_mm)
    return {"event": event, **{name: lists[name] for name in HIT_COLUMNS}, "trigger_kev": trigger_kev} | lists


def hit_xy(events: pa.RecordBatch) -> np.ndarray | None:
    """Each hit's x and y as a row, if the table has them."""
    if not set(XY) <= set(events.schema.names):
        return None
    return np.array([numbers(events[name].flatten()) for name in XY]).T


def numbers(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column as a NumPy array, with NaN for null."""
    return column.to_numpy(zero_copy_only=False)


def true_positions(table: pa.RecordBatch | pa.Table) -> np.ndarray:
    """The annihilation points as rows of x, y and z, with NaN where they are unknown."""
    unknown = np.full(len(table), np.nan, np.float32)
    return np.column_stack([numbers(table[name]) if name in table.schema.names else unknown for name in TRUE_POSITION])


def of_source(events: pa.RecordBatch) -> np.ndarray:
    """Which simulated events the source's decays opened, as against the crystals' own."""
    return ~numbers(events["true_intrinsic"]) if "true_intrinsic" in events.schema.names else np.ones(len(events), bool)


def with_columns(batch: pa.RecordBatch, columns: Mapping[str, Any]) -> pa.RecordBatch:
    """`batch` with some of its columns replaced, and any new ones last."""
    return pa.record_batch(dict(zip(batch.schema.names, batch.columns, strict=True)) | dict(columns))


def answers_batch(
    events: pa.RecordBatch, found: Mapping[str, np.ndarray], extra: Mapping[str, Any] | None = None
) -> pa.RecordBatch:
    """An analysis's output: the event numbers, its floats with null for NaN, any `extra` columns, and the truth."""
    floats = {name: pa.array(np.asarray(values, np.float32), from_pandas=True) for name, values in found.items()}
    truth = {name: events[name] for name in TRUTH if name in events.schema.names}
    return pa.record_batch({"event": events["event"], **floats, **(extra or {}), **truth})


def answered(column: str, answers: pa.RecordBatch) -> int:
    return len(answers) - answers[column].null_count


def keep_hits(events: pa.RecordBatch, keep: np.ndarray) -> pa.RecordBatch:
    """The same events, with only the hits that are True in `keep`."""
    time_ns = numbers(events["time_ns"].flatten())[keep] if "time_ns" in events.schema.names else None
    xy_mm = hit_xy(events)
    return with_columns(events, Hits.of(events).where(keep).columns(time_ns, None if xy_mm is None else xy_mm[keep]))


def without_pile_up(events: pa.RecordBatch) -> pa.RecordBatch:
    """Events that hold more than one decay lose their hits, so that they get no answer."""
    if "pile_up" not in events.schema.names:
        return events
    return keep_hits(events, ~numbers(events["pile_up"].fill_null(False))[Hits.of(events).row])
