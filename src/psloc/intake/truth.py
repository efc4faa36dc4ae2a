"""A separate table of true annihilation points, joined by event number or by time."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from psloc.errors import InputError
from psloc.events import TRUE_POSITION, numbers, with_columns
from psloc.io.dataset import Data
from psloc.io.formats.detect import open_files
from psloc.io.roles import assign
from psloc.io.tally import Tally

MAX_ROWS = 50_000_000
NEAR_PS = 50_000
_AXES = ("true_x", "true_y", "true_z")


class Truth:
    """`key` is event or time. `shifts` are what each table's event numbers were moved by."""

    def __init__(
        self, given: Sequence[Data], specs: Mapping[str, str], key: str, shifts: Sequence[int], tally: Tally
    ) -> None:
        self.key, self.tally = key, tally
        blocks, count = [], 0
        for file, shift in zip(open_files(given), shifts, strict=True):
            wanted, name = (key, *_AXES, "true_photons"), str(file.path)
            own = {role: spec for role, spec in specs.items() if role.startswith("true_") or role == key}
            sheet = next(iter(file.sheets.values()))
            # Of several tables, it is the one with the true x.
            column = own.get("true_x", "true_x").split(":")[0].lower()
            sheet = next(
                (s for s in file.sheets.values() if any(c.lower().startswith(column) for c in s.columns)), sheet
            )
            roles = assign(sheet, own, wanted, name)
            if missing := [role for role in wanted[:-1] if role not in roles]:
                raise InputError(f"{name} has no column for {missing[0]}: name it with --column {missing[0]}=NAME")
            for block in sheet.blocks([role.column for role in roles.values()], Tally()):
                values = {role: block[column] for role, (column, _) in roles.items()}
                if not np.isfinite(values[key]).all():
                    raise InputError(f"{name}: the column {roles[key].column} has an empty cell")
                keys = values[key] + shift if key == "event" else picoseconds(values[key], roles[key].factor)
                point = np.array([values[axis] * roles[axis].factor for axis in _AXES], np.float32)
                photons = values.get("true_photons", np.full(len(keys), np.nan))
                # A table of hits repeats each event's truth in all its rows.
                new = np.ones(len(keys), bool)
                new[1:] = (np.diff(keys) != 0) | np.diff(point.view(np.int32)).any(axis=0)
                blocks.append(
                    (keys[new].astype(np.int64), point[:, new], np.nan_to_num(photons[new], nan=-1).astype(np.int8))
                )
                if (count := count + int(new.sum())) > MAX_ROWS:
                    raise InputError(f"{name} has over {MAX_ROWS:,} events, which is the limit for a truth table")
        if not count:
            raise InputError("the truth table has no rows with true_x, true_y and true_z")
        self.keys, self.points, self.photons = (np.concatenate(parts, axis=-1) for parts in zip(*blocks, strict=True))
        self.order = np.argsort(self.keys, kind="stable")
        self.keys = self.keys[self.order]
        again = np.flatnonzero(np.diff(self.keys) == 0)
        first, second = (np.nan_to_num(self.points[:, self.order[again + step]]) for step in (0, 1))
        if key == "event" and (twice := again[(first != second).any(axis=0)]).size:
            raise InputError(f"the truth has two positions for event {self.keys[twice[0]]}")

    def added_to(self, events: pa.RecordBatch) -> pa.RecordBatch:
        wanted, near = (numbers(events["event"]), 0) if self.key == "event" else (numbers(events["time_ps"]), NEAR_PS)
        after = np.searchsorted(self.keys, wanted).clip(max=len(self.keys) - 1)
        place = after - (abs(self.keys[after - 1] - wanted) < abs(self.keys[after] - wanted))
        unknown, row = abs(self.keys[place] - wanted) > near, self.order[place]
        self.tally.figures["events_without_truth"] += int(unknown.sum())
        points = zip(TRUE_POSITION, self.points[:, row], strict=True)
        columns = {name: pa.array(values, mask=unknown | np.isnan(values)) for name, values in points}
        columns["true_photons"] = pa.array(self.photons[row], mask=unknown | (self.photons[row] < 0))
        return with_columns(events, columns)


def picoseconds(time: np.ndarray, to_ns: float, origin: float = 0) -> np.ndarray:
    """Whole numbers stay exact. `origin` is taken off first, in the times' own unit."""
    if time.dtype.kind in "iu":
        return (time.astype(np.int64) - int(origin)) * round(1e3 * to_ns)
    return np.rint((time.astype(float) - origin) * (1e3 * to_ns)).astype(np.int64)
