"""From a raw run's amplitudes to keV and mm.

A deposit E at z from a bar's centre gives its ends the amplitudes low = g₋·E·exp(−z/λ) and high = g₊·E·exp(z/λ). So
E = √(low·high) / √(g₋·g₊), and z = λ·(½ ln(high/low) − ½ ln(g₊/g₋)). A crystal's only sensor counts as both ends.
"""

from typing import NamedTuple

import numpy as np

from psloc.geometry.crystals import CrystalTable
from psloc.ingest.raw.calibration import Calibration, Drift
from psloc.readout.building import Built, RowSums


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
        self.geometry, self.film_gain = calibration.detector.geometry, 1.0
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

    def __call__(self, sums: RowSums) -> Built:
        events, mean, log_ratio = Amplitudes.of(sums, self.geometry)
        crystal = events.crystal.astype(np.intp)
        energy = mean / self.gain[crystal]
        if self.drift:
            energy /= events.for_each_hit(np.interp(events.key, self.drift.time_ps, self.drift.gain))
        half = (self.geometry.extent_mm[:, 2] / 2).astype(np.float32)[crystal]
        z = (self.z_length_mm[crystal] * (log_ratio - self.log_ratio_at_centre[crystal])).clip(-half, half)
        z += self.geometry.centre_mm[:, 2].astype(np.float32)[crystal]
        time_ns = events.time_ns - self.delay_ns[crystal]
        return events.built(energy, z, time_ns, events.film / np.float32(self.film_gain))
