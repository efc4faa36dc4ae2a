"""Tables with a row for each hit or step, from any simulation, to rows for event building."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from psloc.core.errors import InputError
from psloc.ingest.formats.base import OPTICAL_PHOTON, Block, rows_where
from psloc.ingest.formats.detect import SEPARATE_RUNS
from psloc.ingest.job import ImportJob
from psloc.ingest.physical import PILED_UP, longest_delay_ns, released_kev
from psloc.ingest.roles import HIT_ROLES
from psloc.ingest.tables.choosing import chosen_tables
from psloc.ingest.tables.clocks import Clock
from psloc.ingest.tables.numbering import Numbering, distinct
from psloc.ingest.tables.table import INCOMPLETE, OUTSIDE, PASSIVE, HitTable, has_event
from psloc.readout.building import FILM, NUMBERED_ROW, ROW, Window

# With larger shares of the hits outside the array, or of the energy in wrap and gas, the detector is another one.
MOST_OUTSIDE, MOST_PASSIVE_ENERGY = 0.05, 0.15
# Blurring takes a small energy at most this far below zero.
BLURRED_KEV = 50.0
# Rows with an empty cell, or an energy further below zero, are dropped up to this share. More refuse the table.
MOST_FAULTY = 0.01
# Older versions of Geant4 give an optical photon the code 0, which other particles have too. It has a few eV.
OPTICAL_KEV = 0.1
# Most times that count from a decay or a trigger are under this. Those on a run's clock are soon above it.
RELATIVE_NS = 1000.0
# So many events do not come in the order of their times by chance.
IN_ORDER_EVENTS = 8
# Times that are to be grouped must be stored in steps of at most this share of the window.
COARSEST_STEP = 1e-3
# A damaged energy or z is cut off here, so that their product overflows no float32.
ABSURD = 1e12

_EMPTY_CELL, _NEGATIVE = "with an empty cell, or one that is not a finite number", "with a negative energy"


def _are_relative(table: HitTable, block: Block) -> bool:
    """Whether a table's times count from each event's own start, and not from the run's."""
    if "event_time" in block or table.sheet.on_clock:
        return "event_time" in block
    time = table.scaled(block, "time")
    first = time[np.unique(block["key"], return_index=True)[1]]
    advance = len(first) >= IN_ORDER_EVENTS and bool((np.diff(first) > 0).all())
    return bool(np.median(abs(first)) < RELATIVE_NS) and not advance


class HitTables:
    """`roles` are those that all the chosen tables have."""

    def __init__(self, job: ImportJob) -> None:
        self.job, self.detector, self.tally = job, job.detector, job.tally
        self.window = Window.of(job.detector, job.options.window_ns, triggered=False)
        self.tables = tables = chosen_tables(job)
        self.roles = roles = set(tables[0].roles).intersection(*(table.roles for table in tables))
        if not roles & {"event", "time"}:
            raise InputError("some tables have event numbers and others only times: import them apart")
        self.numbering = Numbering(tables, job) if "event" in roles else None
        self.clock = None
        if self.numbering and "event_time" in roles:
            self.clock = Clock(tables, "event_time", self.window, job)
        elif "time" in roles and (tables[0].is_paired or not self.numbering):
            self.clock = Clock(tables, "time", self.window, job)
        # What `rows` finds out.
        self.coarsest_ns, self.all_relative = 0.0, True
        self.film_files: set[int] = set()
        self.crystal_files: set[int] = set()
        self.kev = self.passive_kev = self.reach_mm = 0.0
        self.first_ns, self.last_ns = math.inf, -math.inf
        # For each fault, how many rows have it, and the last column that did.
        self.faulty: dict[str, tuple[int, str]] = {}

    def _kept(self, table: HitTable, block: Block, energy: np.ndarray, crystal: np.ndarray) -> np.ndarray:
        """The rows with energy in a crystal or the film. The others are counted, each under its first reason."""
        none = np.zeros(len(energy), bool)
        particle = block.get("particle")
        optical = none if particle is None else (particle == OPTICAL_PHOTON) | (particle == 0) & (energy < OPTICAL_KEV)
        # An event that has nothing but its film's energy has a row with no energy.
        has_trigger = block["trigger"] > 0 if "trigger" in block and self.numbering else none
        reasons = {
            _EMPTY_CELL: block[INCOMPLETE],
            "of noise, with the event number −1 or −2": ~has_event(block) if self.numbering else none,
            "with no energy": (energy == 0) & ~has_trigger,
            "of optical photons": optical & (energy > 0),
            _NEGATIVE: energy < 0,
        }
        keep = ~none
        for reason, rows in reasons.items():
            self.tally.drop(reason, np.count_nonzero(keep & rows))
            keep &= ~rows
        for reason, column, rows in (
            (_EMPTY_CELL, table.incomplete, block[INCOMPLETE]),
            (_NEGATIVE, table.roles["energy"].column, energy < -BLURRED_KEV),
        ):
            if count := int(np.count_nonzero(rows)):
                self.faulty[reason] = self.faulty.get(reason, (0, ""))[0] + count, f"{table.name}: the column {column}"
        if "crystal" not in block:
            self.reach_mm = max(self.reach_mm, *(abs(block[a]).max() * table.roles[a].factor for a in "xy"))
        elif absent := [one for one in distinct(crystal[keep]) if one != FILM and not self.detector.geometry.has(one)]:
            raise InputError(f"{table.name}: crystal {absent[0]} does not exist in the detector {self.detector.name!r}")
        self.kev += energy.sum(where=keep)
        self.passive_kev += energy.sum(where=keep & (crystal < FILM))
        self.tally.drop("outside the array", np.count_nonzero(keep & (crystal == OUTSIDE)))
        self.tally.drop("in no crystal (wrap, aerogel or gas)", np.count_nonzero(keep & (crystal == PASSIVE)))
        keep &= crystal >= FILM
        if table.is_paired:
            whole = np.repeat(keep.reshape(-1, 2).all(axis=1), 2)
            self.tally.drop("whose partner in a coincidence was dropped", np.count_nonzero(keep & ~whole))
            return whole
        return keep

    def _step_ns(self, table: HitTable, time: np.ndarray) -> float:
        """How finely the file's floats, and ours, hold the times."""
        largest, to_ns = abs(time).max(), table.roles["time"].factor
        stored = float(np.spacing(largest)) * to_ns if time.dtype.kind == "f" else 0.0
        if self.numbering:
            return max(stored, float(np.spacing(float(largest) * to_ns)))
        if stored > COARSEST_STEP * self.window.after / 1e3:
            raise InputError(
                f"{table.name}: times up to {largest * to_ns / 1e9:.3g} s are stored in steps of {stored:.3g} ns, "
                f"which cannot resolve a window of {self.window.after / 1e3:g} ns. Save event numbers, or count time "
                "from the run's start"
            )
        return stored

    def _rows_of(self, table: HitTable) -> Iterator[np.ndarray]:
        relative = None
        blocks = partial(self.numbering.blocks, table) if self.numbering else table.blocks
        for whole in blocks(HIT_ROLES, self.tally):
            energy, crystal = table.scaled(whole, "energy"), table.crystals(whole, self.detector)
            self.tally.read += len(energy)
            keep = self._kept(table, whole, energy, crystal)
            if not self.numbering:
                time = table.scaled(whole, "time")
                self.first_ns, self.last_ns = min(self.first_ns, time.min()), max(self.last_ns, time.max())
            if not keep.any():
                continue
            block = whole if keep.all() else rows_where(whole, keep)
            energy, crystal = energy[keep].clip(max=ABSURD), crystal[keep]
            rows = np.zeros(len(crystal), NUMBERED_ROW if self.numbering else ROW)
            z = table.scaled(block, "z") if "z" in block else self.detector.geometry.centre_mm[crystal.clip(0), 2]
            rows["crystal"], rows["first"], rows["second"] = crystal, energy, energy * z.clip(-ABSURD, ABSURD)
            rows["flagged"] = block.get("pile_up", False)
            if "time" in self.roles:
                self.coarsest_ns = max(self.coarsest_ns, self._step_ns(table, block["time"]))
            if self.clock:
                rows["clock_ps" if self.numbering else "key"] = self.clock(table, block)
            if self.numbering:
                rows["key"], rows["film"] = block["key"], table.scaled(block, "trigger") if "trigger" in block else 0
                if "time" in self.roles:
                    relative = _are_relative(table, block) if relative is None else relative
                    rows["time_ns"], rows["relative"] = table.scaled(block, "time"), relative
                    self.all_relative &= relative
            in_film = (crystal == FILM) & (rows["first"] > 0)
            if in_film.any():
                self.film_files.add(table.file_index)
            if not in_film.all():
                self.crystal_files.add(table.file_index)
            yield rows

    def _require_separable(self) -> None:
        """Without event numbers, the times must be on a clock. Otherwise all the decays fall together."""
        span_ns = self.last_ns - self.first_ns
        windows = span_ns / (self.window.after / 1e3) + 1
        if span_ns < longest_delay_ns(self.detector) and self.kev / windows > PILED_UP * released_kev(self.job.source):
            raise InputError(
                f"{self.tables[0].name}: nothing separates the events. It has no event numbers, and its "
                f"{self.tally.read:,} hits all lie within {span_ns:.3g} ns. Save the event number (EventID "
                "in GATE 10), or name its column with --column event=NAME"
            )

    def _check_renumbered(self, numbering: Numbering) -> None:
        """Files whose event numbers collide may be parts of one run, or copies, and not other runs."""
        film, crystals = self.film_files - self.crystal_files, self.crystal_files - self.film_files
        if film and crystals and len({group.file for group in numbering.shifts}) > 1:
            if not self.job.options.separate_runs:
                raise InputError(
                    f"{self.job.files[min(film)].path} has only the film and {self.job.files[min(crystals)].path} only "
                    "crystals, with the same event numbers. If they are one run, give --same-run, and otherwise "
                    f"--layout {SEPARATE_RUNS}"
                )
        elif numbering.has_twins():
            self.tally.note(
                "Two of the runs have exactly the same event numbers, with the same gaps, and were kept apart. If they "
                "are the same decays, these now count twice: give each file once, and one stage of a digitiser."
            )

    def rows(self) -> Iterator[np.ndarray]:
        """The rows in crystals and in the film. After the last, it is an error if too many were neither."""
        for table in self.tables:
            yield from self._rows_of(table)
        if self.numbering and self.numbering.is_renumbered:
            self._check_renumbered(self.numbering)
        if not self.tally.read:
            names = ", ".join(table.name for table in self.tables)
            raise InputError(". ".join([f"{names} has no rows", *self.tables[0].file.notes]))
        for reason, (count, where) in self.faulty.items():
            if count > MOST_FAULTY * self.tally.read:
                raise InputError(f"{where} has {count:,} of {self.tally.read:,} rows {reason}")
        if not self.numbering and self.kev:
            self._require_separable()
        outside = self.tally.dropped["outside the array"]
        if outside > MOST_OUTSIDE * self.tally.read or self.passive_kev > MOST_PASSIVE_ENERGY * self.kev:
            raise InputError(
                f"the detector {self.detector.name!r} does not fit {self.tables[0].name}: "
                f"{self.passive_kev / max(self.kev, 1e-9):.0%} of the energy falls in no crystal, and {outside:,} of "
                f"{self.tally.read:,} hits lie outside it. They reach {self.reach_mm:.4g} mm in x or y, and the "
                f"detector {max(self.detector.geometry.half_size_mm[:2]):.4g} mm. Check --detector, the units and the "
                "origin. A detector is a square array of bars, and can't describe a ring"
            )
