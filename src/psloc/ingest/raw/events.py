"""From a digitiser's run to events in keV and mm.

A deposit E at z from a bar's centre, along its measured axis, gives its ends the amplitudes low = g₋·E·exp(−z/λ) and
high = g₊·E·exp(z/λ). So E = √(low·high) / √(g₋·g₊), and z = λ·(½ ln(high/low) − ½ ln(g₊/g₋)).
A crystal's only sensor counts as both ends.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from psloc.core.errors import InputError
from psloc.geometry.crystals import CrystalTable
from psloc.ingest.built_events import begins_a_sum, timed_events
from psloc.ingest.job import Converted, ImportJob
from psloc.ingest.raw.calibration import Calibration, Drift
from psloc.ingest.raw.run import OVER_THRESHOLD, SATURATED, RawRun, RunReader
from psloc.ingest.raw.sensors import Bars
from psloc.ingest.tally import Tally
from psloc.readout.building import Built, RowSums, Window, by_time
from psloc.readout.logic import logic_of

# A channel that should have had this many records has none by chance in under one run of 10⁸.
_RECORDS_DUE = 20
# A sum's window reaches so many σ(511 keV) of time, which is 4 σ for a crystal that has 30 keV of it.
_SUM_SIGMAS = 16


class Amplitudes(NamedTuple):
    """Events without the bars of which only one end fired, and for each hit √(low·high) and ½ ln(high/low)."""

    events: RowSums
    mean: np.ndarray
    log_ratio: np.ndarray

    @classmethod
    def of(cls, events: RowSums, geometry: CrystalTable) -> "Amplitudes":
        """From a `RawRun`'s rows, which have a high end's amplitude as `second`, and any other as `first`."""
        low_fired, high_fired = events.first > 0, events.second > 0
        events = events.where(low_fired & (high_fired | geometry.one_sensor[events.crystal]))
        low, high = events.first, np.where(events.second > 0, events.second, events.first)
        return cls(events, np.sqrt(low * high), np.log(high / low) / 2)


class Converter:
    """Applies a calibration, and its `drift` once that is set. The `dead` crystals' rows must be left out before."""

    def __init__(self, calibration: Calibration) -> None:
        self.detector, self.geometry, self.film_gain = calibration.detector, calibration.detector.geometry, 1.0
        self.logic = logic_of(self.detector)
        self.bars = Bars(*(one.astype(np.float32) for one in Bars.of(self.geometry)))
        self.drift: Drift | None = None
        low, high, self.z_length_mm, self.delay_ns = np.full((4, len(self.geometry)), np.nan, np.float32)
        for one in calibration.channels:
            if one.gain and one.end == "trigger":
                self.film_gain = one.gain
            elif one.gain and one.crystal is not None:
                self.z_length_mm[one.crystal], self.delay_ns[one.crystal] = one.z_length_mm or 0.0, one.delay_ns
                if one.end != "high":
                    low[one.crystal] = one.gain
                if one.end != "low":
                    high[one.crystal] = one.gain
        self.gain, self.log_ratio_at_centre = np.sqrt(low * high), np.log(high / low) / 2
        self.dead = [*np.flatnonzero(np.isnan(self.gain)), *calibration.detector.readout.dead_crystals]
        # A coincidence window may be narrower than the delays, so without a film they come off before events are built.
        self.early_delays_ps = None
        if not self.detector.film_half_mm:
            self.early_delays_ps = np.array([round(1e3 * one.delay_ns) for one in calibration.channels])
            self.delay_ns[:] = 0

    def __call__(self, sums: RowSums) -> Built:
        events, mean, log_ratio = Amplitudes.of(sums, self.geometry)
        crystal = events.crystal.astype(np.intp)
        energy = mean / self.gain[crystal]
        if self.drift:
            energy /= events.for_each_hit(np.interp(events.key, self.drift.time_ps, self.drift.gain))
        half = self.bars.length_mm[crystal] / 2
        along = (self.z_length_mm[crystal] * (log_ratio - self.log_ratio_at_centre[crystal])).clip(-half, half)
        z = self.bars.centre_mm[crystal, 2] + along * self.bars.direction[crystal, 2]
        xy = None
        if self.detector.measures_xy:
            xy = self.bars.centre_mm[crystal, :2] + along[:, None] * self.bars.direction[crystal, :2]
        time_ns = events.time_ns - self.delay_ns[crystal]
        if self.logic.has_sums:
            # The earliest of a sum's crystals would be the one with the worst jitter. This mean has the sum's own.
            row, weight = events.for_each_hit(np.arange(len(events.key))), energy.astype(float)
            own = np.cumsum(begins_a_sum(row, self.logic.sum_of[crystal])) - 1
            time_ns = (np.bincount(own, weight * time_ns) / np.bincount(own, weight))[own].astype(np.float32)
        return events.built(energy, z, time_ns, events.film / np.float32(self.film_gain), xy)


def _as_they_are(reader: RunReader, tally: Tally) -> Iterator[pa.RecordBatch]:
    yield from (pa.record_batch(block) for _, block in reader)
    if reader.restart:
        tally.note(f"Beware that {reader.restart}. No events can be built until the rows are split there.")


def as_records(job: ImportJob) -> Converted:
    reader = RunReader(job.files, job.options.tables, job.tally)
    job.tally.note("These are the records as they are. For events, run psloc calibrate and give --calibration.")
    if reader.over_threshold:
        job.tally.note(f"The amplitudes are in ns, from PETsys's time-over-threshold mode. But {OVER_THRESHOLD}.")
    return Converted("singles", _as_they_are(reader, job.tally))


def _check_silent_channels(run: RawRun, calibration: Calibration, tally: Tally) -> None:
    """A channel that fired in the calibration, and never in this run, is in a file that was left out, or has died."""
    share = run.counts.sum() / max(sum(one.records for one in calibration.channels), 1)
    silent = [one for one, count in zip(calibration.channels, run.counts, strict=True) if one.gain and not count]
    if trigger := next((one for one in silent if one.end == "trigger"), None):
        raise InputError(
            f"the trigger, which is board {trigger.board}, channel {trigger.channel}, has no records: give all the "
            "files of the run"
        )
    if silent := [one for one in silent if share * one.records > _RECORDS_DUE]:
        boards = ", ".join(map(str, sorted({one.board for one in silent})))
        tally.note(
            f"{len(silent):,} channels on board {boards} fired in the calibration, and never in this run. Is a file "
            "missing? If they have died, list their crystals in readout.dead_crystals of --detector."
        )


def from_run(job: ImportJob, calibration: Calibration) -> Converted:
    convert = Converter(calibration)
    run = RawRun(
        job.files,
        job.options.tables,
        calibration.channels,
        convert.dead,
        job.tally,
        job.scratch,
        convert.early_delays_ps,
    )
    job.stack.callback(run.close)
    _check_silent_channels(run, calibration, job.tally)
    if job.tally.figures[SATURATED]:
        job.tally.note("An event with a saturated record has pile_up set, so that the analyses skip it.")
    is_calibration_run = calibration.is_from(run.identity)
    if is_calibration_run and calibration.drift and calibration.drift.significant:
        convert.drift = calibration.drift
        job.tally.note("The gain's drift over this run was corrected.")
    window = Window.of(job.detector, job.options.window_ns, bool(job.detector.film_half_mm))
    if window.chained:
        spread_ns = max(one.time_sigma_ns * (one.sum != "crystal") for one in job.detector.readouts)
        window = window._replace(after=max(window.after, round(1e3 * _SUM_SIGMAS * spread_ns)))
    built = ((raw, convert(raw), convert(late)) for raw, late in by_time(run.slabs("Building events"), window))
    return Converted("events", timed_events(built, run.rows.rows, job), is_calibration_run=is_calibration_run)
