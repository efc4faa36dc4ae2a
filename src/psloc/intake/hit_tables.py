"""Tables with a row for each hit or step, from any simulation, to rows for event building."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from psloc.detector.description import Detector
from psloc.errors import InputError
from psloc.intake.numbering import distinct, offsets
from psloc.intake.truth import picoseconds
from psloc.io.formats.base import Block, Opened, Sheet
from psloc.io.roles import Role, assign
from psloc.io.tally import Tally
from psloc.readout.building import FILM, NUMBERED_ROW, ROW, Window

PASSIVE, OUTSIDE = -2, -3
# A step's end lies on a face, give or take the file's rounding.
TOLERANCE_MM = 2e-3
# More than these shares cannot be the wrap and the gas: the detector description is wrong.
MOST_OUTSIDE, MOST_PASSIVE_ENERGY = 0.05, 0.15
_ROLES = ("event", "run", "thread", "crystal", "energy", "trigger", "time", "x", "y", "z")


# A file, and a run and thread in it.
Group = tuple[int, int]


class Table(NamedTuple):
    file: int
    name: str
    sheet: Sheet
    roles: dict[str, Role]

    def blocks(self, roles: Sequence[str], tally: Tally) -> Iterator[Block]:
        """By role, in the file's own units."""
        columns = {role: self.roles[role].column for role in roles if role in self.roles}
        for block in self.sheet.blocks(list(dict.fromkeys(columns.values())), tally):
            for role in {"event", "run", "thread", "crystal"} & set(columns):
                values = block[columns[role]]
                if values.dtype.kind == "f" and (strays := values[np.isfinite(values) & (values % 1 != 0)]).size:
                    raise InputError(f"{self.name}: {columns[role]} has {strays[0]}, which is not a whole number")
            for column in columns.values():
                if not np.isfinite(block[column]).all():
                    raise InputError(
                        f"{self.name}: the column {column} has an empty cell, or one that is not a finite number"
                    )
            yield {role: block[column] for role, column in columns.items()}


def crystal_at(detector: Detector, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The crystal that each point lies in, or FILM, PASSIVE or OUTSIDE."""
    crystals, layout = detector.crystals, detector.layout
    ix, iy = (
        np.floor(v / crystals.pitch_mm + crystals.count / 2).clip(0, crystals.count - 1).astype(int) for v in (x, y)
    )
    number = iy * crystals.count + ix
    number += (layout.is_cap[number] & (z < 0)) * crystals.count**2
    dx, dy, dz = abs(np.array([x, y, z]) - layout.centre_mm[number].T) - TOLERANCE_MM
    inside = (
        layout.exists[number] & (np.maximum(dx, dy) <= crystals.width_mm / 2) & (dz <= layout.length_mm[number] / 2)
    )
    across, along = np.maximum(abs(x), abs(y)) - TOLERANCE_MM, abs(z) - TOLERANCE_MM
    film = (across <= detector.trigger.side_mm / 2) & (along <= detector.film_half_mm) & bool(detector.film_half_mm)
    outside = (across > crystals.half_size_mm[0]) | (along > crystals.half_size_mm[2])
    return np.select([inside, film, outside], [number, FILM, OUTSIDE], PASSIVE)


def _chosen_sheets(file: Opened, names: Sequence[str]) -> dict[str, Sheet]:
    listed = ", ".join(file.sheets)
    if names:
        if chosen := {name: sheet for name, sheet in file.sheets.items() if name.lower() in map(str.lower, names)}:
            return chosen
        raise InputError(f"{file.path} has no table {' or '.join(names)}: it has {listed}")
    for level in ("deposits", "events"):
        # GATE writes a tree of hits for each volume, or of singles for each stage of its digitiser.
        known = {name: sheet for name, sheet in file.sheets.items() if sheet.known and sheet.level == level}
        if len(known) == 1 or (known and level == "deposits"):
            return known
    if len(file.sheets) > 1:
        raise InputError(f"{file.path} has several tables ({listed}): choose with --table")
    return file.sheets


class HitTables:
    """The chosen tables of the files. With `same_run`, equal event numbers in different files are one event."""

    def __init__(
        self,
        files: Sequence[Opened],
        names: Sequence[str],
        specs: Mapping[str, str],
        detector: Detector,
        same_run: bool,
        tally: Tally,
    ) -> None:
        self.detector, self.tally, self.tables = detector, tally, []
        for index, file in enumerate(files):
            for name, sheet in _chosen_sheets(file, names).items():
                label = f"{file.path} ({name})" if file.path.suffix == ".root" else str(file.path)
                table = Table(0 if same_run else index, label, sheet, assign(sheet, specs, _ROLES, label))
                for needs, what in (
                    ({"energy"}, "energy"),
                    ({"event", "time"}, "event"),
                    ({"crystal", "x"}, "crystal"),
                ):
                    if not needs & set(table.roles):
                        raise InputError(
                            f"{label} has no column for the {' or the '.join(sorted(needs))}: name it with "
                            f"--column {what}=NAME. It has {', '.join(sheet.columns)}"
                        )
                if "crystal" not in table.roles and not {"y", "z"} <= set(table.roles):
                    raise InputError(f"{label} gives x, and needs y and z too: name them with --column y=NAME:UNIT")
                self.tables.append(table)
        self.has = {role: all(role in table.roles for table in self.tables) for role in _ROLES}
        if not (self.has["event"] or self.has["time"]):
            raise InputError("some tables have event numbers and others only times: import them apart")
        self.shifts = self._shifts() if self.has["event"] else {}
        self.origin: float | None = None
        self.coarsest_ns = 0.0

    def _groups(self, table: Table, block: Block) -> Iterator[tuple[Group, np.ndarray]]:
        """Each run and thread in the block, with its rows."""
        zero = np.zeros(len(block["event"]), int)
        code = block.get("run", zero).astype(int) << 20 ^ block.get("thread", zero).astype(int)
        return (((table.file, int(one)), code == one) for one in np.unique(code))

    def _shifts(self) -> dict[Group, int]:
        seen: dict[Group, list[np.ndarray]] = defaultdict(list)
        for table in self.tables:
            for block in table.blocks(("event", "run", "thread"), Tally()):
                for group, rows in self._groups(table, block):
                    seen[group].append(distinct(block["event"][rows]).astype(np.int64))
        return offsets({group: distinct(np.concatenate(parts)) for group, parts in seen.items()}, self.tally)

    def _timed(self, table: Table, time: np.ndarray, rows: np.ndarray, window: Window) -> None:
        """Fill in the times, unless the file's floats have lost them."""
        to_ns = table.roles["time"].factor
        step_ns = float(np.spacing(abs(time).max(initial=0))) * to_ns if time.dtype.kind == "f" else 0.0
        if self.has["event"]:
            rows["time_ns"] = time * to_ns
            self.coarsest_ns = max(self.coarsest_ns, step_ns, float(np.spacing(abs(rows["time_ns"]).max(initial=0))))
            return
        if step_ns > 1e-3 * window.after / 1e3:
            raise InputError(
                f"{table.name}: times up to {abs(time).max() * to_ns / 1e9:.3g} s are stored in steps of "
                f"{step_ns:.3g} ns, which cannot resolve a window of {window.after / 1e3:g} ns. Save event numbers, "
                "or count time from the run's start"
            )
        if self.origin is None:
            # 2⁶³ ps are only 106 days.
            self.origin = float(np.floor(time.min() * to_ns / 1e15) * 1e15)
            if self.origin:
                self.tally.note(f"Times are counted from {self.origin / 1e9:.0f} s.")
        if abs(time * to_ns - self.origin).max() > 4e15:
            raise InputError(f"{table.name}: its times span more than 46 days")
        rows["key"] = picoseconds(time, to_ns, self.origin / to_ns)

    def rows(self, window: Window) -> Iterator[np.ndarray]:
        """The rows in crystals and in the film.

        A table's `trigger` column, the same in each row of an event, goes along.
        """
        energies, outside = np.zeros(2), 0
        for table in self.tables:
            for block in table.blocks(_ROLES, self.tally):
                self.tally.read += len(block["energy"])
                if not len(block["energy"]):
                    continue
                value = {
                    role: block[role] * table.roles[role].factor
                    for role in ("energy", "trigger", *"xyz")
                    if role in block
                }
                crystal = self._crystals(table, block, value)
                if (value["energy"] < 0).any():
                    raise InputError(f"{table.name}: {table.roles['energy'].column} has a negative energy")
                rows = np.zeros(len(crystal), NUMBERED_ROW if self.has["event"] else ROW)
                rows["crystal"], rows["first"] = crystal, value["energy"]
                rows["second"] = value["energy"] * value.get("z", self.detector.layout.centre_mm[crystal.clip(0), 2])
                if self.has["event"]:
                    rows["key"], rows["film"] = block["event"], value.get("trigger", 0)
                    for group, chosen in self._groups(table, block):
                        rows["key"][chosen] += self.shifts[group]
                if self.has["time"]:
                    self._timed(table, block["time"], rows, window)

                lit = value["energy"] > 0
                energies += value["energy"].sum(), value["energy"][crystal < FILM].sum()
                outside += int(np.count_nonzero(lit & (crystal == OUTSIDE)))
                keep = lit | (value.get("trigger", 0) > 0)
                self.tally.drop("with no energy", np.count_nonzero(~keep))
                self.tally.drop("outside the array", np.count_nonzero(keep & (crystal == OUTSIDE)))
                self.tally.drop("in no crystal (wrap, aerogel or gas)", np.count_nonzero(keep & (crystal == PASSIVE)))
                yield rows[keep & (crystal >= FILM)]
        if not self.tally.read:
            raise InputError(f"{', '.join(table.name for table in self.tables)} has no rows")
        if outside > MOST_OUTSIDE * self.tally.read or energies[1] > MOST_PASSIVE_ENERGY * energies[0]:
            raise InputError(
                f"{energies[1] / energies[0]:.0%} of the energy falls in no crystal of the detector "
                f"{self.detector.name!r}, and {outside:,} of {self.tally.read:,} hits lie outside it: check "
                "--detector, the units and the origin"
            )

    def _crystals(self, table: Table, block: Block, value: Block) -> np.ndarray:
        if "crystal" not in block:
            return crystal_at(self.detector, value["x"], value["y"], value["z"])
        crystal = block["crystal"].astype(int)
        for number in np.unique(crystal):
            if number != FILM and not self.detector.layout.has(number):
                raise InputError(
                    f"{table.name}: crystal {number} does not exist in the detector {self.detector.name!r}"
                )
        return crystal
