"""Tables with a row for each hit or step, from any simulation, to rows for event building."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from psloc.core.errors import InputError
from psloc.engines.decays import LATE_NS
from psloc.ingest.formats.base import OPTICAL_PHOTON, Block, rows_where
from psloc.ingest.formats.detect import SEPARATE_RUNS
from psloc.ingest.job import ImportJob
from psloc.ingest.physical import PILED_UP, isomer_life_ns, longest_delay_ns, released_kev
from psloc.ingest.roles import HIT_ROLES
from psloc.ingest.tables.choosing import chosen_tables
from psloc.ingest.tables.clocks import Clock
from psloc.ingest.tables.numbering import Numbering
from psloc.ingest.tables.places import IN_MATTER, OUTSIDE, PASSIVE
from psloc.ingest.tables.table import INCOMPLETE, HitTable, has_event
from psloc.readout.building import FILM, NUMBERED_ROW, ROW, Window, with_xy

# With larger shares of the hits outside the array, or of the energy in wrap and gas, the detector is another one.
# Hits in solids and the phantom count in neither. Blurring puts at most this share of the singles beyond their module.
MOST_OUTSIDE, MOST_PASSIVE_ENERGY, MOST_BLURRED = 0.05, 0.15, 0.2
# Blurring takes a small energy at most this far below zero.
BLURRED_KEV = 50.0
# Rows with an empty cell, or an energy further below zero, are dropped up to this share. More refuse the table.
MOST_FAULTY = 0.01
# Older versions of Geant4 give an optical photon the code 0, which other particles have too. It has a few eV.
OPTICAL_KEV = 0.1
# Most times that count from a decay or a trigger are under this. Those on a run's clock are soon above it.
RELATIVE_NS = 1000.0
# Of a nuclide with an isomer, at least this share of the events begin with a prompt hit.
PROMPT_SHARE = 0.02
# So many events do not come in the order of their times by chance.
IN_ORDER_EVENTS = 8
# Times that are to be grouped must be stored in steps of at most this share of the window. A narrow one can do with
# steps of a time resolution's size, up to the second share.
COARSEST_STEP, FINE_NS, COARSEST_OF_NARROW = 1e-3, 0.05, 0.05
# A damaged energy or z is cut off here, so that their product overflows no float32.
ABSURD = 1e12

_EMPTY_CELL, _NEGATIVE = "with an empty cell, or one that is not a finite number", "with a negative energy"
_OUTSIDE, _IN_MATTER = "outside the array", "in a solid or the phantom"


def _are_relative(table: HitTable, block: Block, has_isomer: bool) -> bool:
    """Whether a table's times count from each event's own start, and not from the run's."""
    if "event_time" in block or table.sheet.on_clock:
        return "event_time" in block
    time = table.scaled(block, "time")
    first = time[np.unique(block["key"], return_index=True)[1]]
    advance = len(first) >= IN_ORDER_EVENTS and bool((np.diff(first) > 0).all())
    return bool(np.quantile(abs(first), PROMPT_SHARE if has_isomer else 0.5) < RELATIVE_NS) and not advance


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
        self.has_xy = {"x", "y"} <= roles and bool(job.detector.arrays or job.detector.measures_xy)
        row = NUMBERED_ROW if self.numbering else ROW
        self.row, self.has_isomer = with_xy(row) if self.has_xy else row, bool(isomer_life_ns(job.source))
        # What `rows` finds out.
        self.coarsest_ns, self.all_relative = 0.0, True
        self.film_files: set[int] = set()
        self.crystal_files: set[int] = set()
        self.kev = self.passive_kev = self.matter_kev = 0.0
        self.radii_mm, self.z_mm = [math.inf, 0.0], [math.inf, -math.inf]
        self.first_ns, self.last_ns = math.inf, -math.inf
        # For each fault, how many rows have it, and the last column that did.
        self.faulty: dict[str, tuple[int, str]] = {}

    def _require_crystals(self, table: HitTable, crystal: np.ndarray) -> None:
        exists = self.detector.geometry.exists
        if (absent := crystal[(crystal < 0) | (crystal >= len(exists)) | ~exists.take(crystal, mode="clip")]).size:
            raise InputError(
                f"{table.name}: crystal {absent.min()} does not exist in the detector {self.detector.name!r}"
            )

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
        if "crystal" in block:
            self._require_crystals(table, crystal[keep & (crystal != FILM)])
        elif keep.any():
            x, y, z = (table.scaled(block, axis)[keep] for axis in "xyz")
            for ends, values in ((self.radii_mm, np.hypot(x, y)), (self.z_mm, z)):
                ends[:] = min(ends[0], values.min()), max(ends[1], values.max())
        self.kev += energy.sum(where=keep)
        self.passive_kev += energy.sum(where=keep & ((crystal == PASSIVE) | (crystal == OUTSIDE)))
        self.matter_kev += energy.sum(where=keep & (crystal == IN_MATTER))
        self.tally.drop(_OUTSIDE, np.count_nonzero(keep & (crystal == OUTSIDE)))
        self.tally.drop(_IN_MATTER, np.count_nonzero(keep & (crystal == IN_MATTER)))
        self.tally.drop("in no crystal (wrap, aerogel or gas)", np.count_nonzero(keep & (crystal == PASSIVE)))
        keep &= crystal >= FILM
        if table.is_paired:
            whole = np.repeat(keep.reshape(-1, 2).all(axis=1), 2)
            self.tally.drop("whose partner in a coincidence was dropped", np.count_nonzero(keep & ~whole))
            return whole
        return keep

    def _step_ns(self, table: HitTable, time: np.ndarray) -> float:
        """How finely the file's floats, and ours, hold the times."""
        largest, to_ns = abs(time).max(initial=0), table.roles["time"].factor
        stored = float(np.spacing(largest)) * to_ns if time.dtype.kind == "f" else 0.0
        if self.numbering:
            return max(stored, float(np.spacing(float(largest) * to_ns)))
        window_ns = self.window.after / 1e3
        if stored > max(COARSEST_STEP * window_ns, min(FINE_NS, COARSEST_OF_NARROW * window_ns)):
            raise InputError(
                f"{table.name}: times up to {largest * to_ns / 1e9:.3g} s are stored in steps of {stored:.3g} ns, "
                f"which cannot resolve a window of {window_ns:g} ns. Save event numbers, or count time "
                "from the run's start"
            )
        return stored

    def _rows_of(self, table: HitTable) -> Iterator[np.ndarray]:
        relative = None
        blocks = partial(self.numbering.blocks, table) if self.numbering else table.blocks
        for whole in blocks(HIT_ROLES, self.tally):
            energy, crystal = table.scaled(whole, "energy"), table.crystals(whole)
            self.tally.read += len(energy)
            keep = self._kept(table, whole, energy, crystal)
            if not self.numbering:
                time = table.scaled(whole, "time")
                self.first_ns, self.last_ns = min(self.first_ns, time.min()), max(self.last_ns, time.max())
            if not keep.any():
                continue
            block = whole if keep.all() else rows_where(whole, keep)
            energy, crystal = energy[keep].clip(max=ABSURD), crystal[keep]
            rows = np.zeros(len(crystal), self.row)
            z = table.scaled(block, "z") if "z" in block else self.detector.geometry.centre_mm[crystal.clip(0), 2]
            rows["crystal"], rows["first"], rows["second"] = crystal, energy, energy * z.clip(-ABSURD, ABSURD)
            if self.has_xy:
                rows["xy"] = (energy * np.clip([table.scaled(block, axis) for axis in "xy"], -ABSURD, ABSURD)).T
            rows["flagged"] = block.get("pile_up", False)
            if "time" in self.roles:
                if relative is None:
                    relative = bool(self.numbering) and _are_relative(table, block, self.has_isomer)
                # How late an isomer's hit comes need not be known finely.
                timed = table.scaled(block, "time") <= LATE_NS if relative and self.has_isomer else slice(None)
                self.coarsest_ns = max(self.coarsest_ns, self._step_ns(table, block["time"][timed]))
            if self.clock:
                rows["clock_ps" if self.numbering else "key"] = self.clock(table, block)
            if self.numbering:
                rows["key"], rows["film"] = block["key"], table.scaled(block, "trigger") if "trigger" in block else 0
                if "time" in self.roles:
                    rows["time_ns"], rows["relative"] = table.scaled(block, "time"), relative
                    self.all_relative &= bool(relative)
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
            # The first rows have been looked at before.
            table.places.blurred = 0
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
        self._require_fit()

    def _require_fit(self) -> None:
        """The hits that lie in no solid and no phantom must lie in the crystals, and there must be some."""
        tally, geometry = self.tally, self.detector.geometry
        rows, kev = tally.read - tally.dropped[_IN_MATTER], self.kev - self.matter_kev
        outside, blurred = tally.dropped[_OUTSIDE], sum(table.places.blurred for table in self.tables)
        is_misplaced = outside > MOST_OUTSIDE * rows or blurred > MOST_BLURRED * rows
        if self.matter_kev and not (self.crystal_files or self.film_files):
            found = "no hit lies in a crystal"
        elif is_misplaced or self.passive_kev > MOST_PASSIVE_ENERGY * kev:
            found = (
                f"{self.passive_kev / max(kev, 1e-9):.0%} of the energy falls in no crystal, and {outside + blurred:,} "
                f"of {rows:,} hits lie outside it"
            )
        else:
            return
        radii_mm = np.array([lattice.radii_mm for lattice in geometry.lattices])
        z_mm = np.concatenate([lattice.corners_mm[0, :, 2] for lattice in geometry.lattices])
        span = "{:.4g} to {:.4g} mm from the z axis, and from z = {:.4g} to {:.4g} mm".format
        raise InputError(
            f"the detector {self.detector.name!r} does not fit {self.tables[0].name}: {found}. The hits lie "
            f"{span(*self.radii_mm, *self.z_mm)}. Its crystals lie "
            f"{span(radii_mm.min(), radii_mm.max(), z_mm.min(), z_mm.max())}. Check --detector, the units and the "
            "origin. A ring is described by [[arrays]], and other matter by [[solids]] or the --source's phantom"
        )
