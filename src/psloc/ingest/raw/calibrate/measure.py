"""A run's calibration, in two passes: the gains from the spectra, and then the z scales, the delays and the drift."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from psloc.core.errors import InputError
from psloc.ingest.raw.calibrate.diagnosis import caution, dead_and_hot, failure, relative_width
from psloc.ingest.raw.calibrate.spectra import (
    AMPLITUDE,
    KEV,
    NOMINAL,
    SpectrumFit,
    fit_spectrum,
    histogram,
    histograms,
    smeared,
)
from psloc.ingest.raw.calibrate.templates import (
    TIMES_NS,
    Templates,
    mean_variance_kurtosis,
    prompt_time,
    time_spectra,
    z_sums,
)
from psloc.ingest.raw.calibration import CalibratedChannel, Calibration, Drift
from psloc.ingest.raw.channel_map import Channel
from psloc.ingest.raw.events import Amplitudes
from psloc.ingest.raw.run import RawRun
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from psloc.readout.building import Window, by_time
from psloc.readout.sensors import FILM_VARIANCE_PER_KEV
from psloc.setup.detector import Detector
from psloc.setup.source import PointSource

# These limits are all assumed. The templates have as many decays as the run has events, within this range.
LEAST_EVENTS, TEMPLATE_DECAYS = 1000, (2e6, 1e7)
# A fit begins clear of the threshold, which the templates lack: at this energy or so many thresholds, if that is more.
LOWEST_KEV, THRESHOLDS, FILM_LOWEST_KEV, FILM_THRESHOLDS = 150.0, 2, 10.0, 1.5
# The resolutions tried are factors on the stated one, so that can't be 0.
LEAST_SIGMA_KEV = 2.0
# A gain with a larger error, or a bar with fewer hits for its z scale, is marked as having few counts.
GOOD_ERROR, LEAST_Z_HITS = 0.05, 8
# Ends whose ratio has no more variance than this differ only by rounding, and give no z.
SAME_ENDS = 1e-12
# The gain drifts if a constant fits its slices of time with a lower p-value, and it changes by more than this share.
SLICES, DRIFT_P_VALUE, LEAST_DRIFT = 16, 1e-3, 0.002
# No threshold touches the hits above BRIGHT_KEV. A threshold under LEAST_THRESHOLD_KEV is reported as none.
BRIGHT_KEV, LEAST_THRESHOLD_KEV = 300, 8


class Attempt(NamedTuple):
    """`fits` is by crystal, with the film's under None. With a `failure`, the calibration is only to look at."""

    calibration: Calibration
    fits: dict[int | None, SpectrumFit | None]
    failure: str | None = None
    caution: str | None = None


def _dithered(amplitudes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Whole numbers of ADC counts are spread by ±½, since fine bins would show them as a comb."""
    return amplitudes + (random.random(len(amplitudes), np.float32) - 0.5) * (amplitudes % 1 == 0)


def _with_template_error(counts: np.ndarray, shapes: np.ndarray, lowest_kev: float) -> SpectrumFit | None:
    """The template is a sample too, so errors grow by √(1 + measured counts / simulated counts)."""
    fit = fit_spectrum(counts, AMPLITUDE, shapes, lowest_kev)
    if fit is None:
        return None
    factor = np.sqrt(1 + fit.observed.sum() / shapes[NOMINAL][lowest_kev < KEV].sum())
    return fit._replace(gain_error=fit.gain_error * factor, width_error=fit.width_error * factor)


class Calibrator:
    """Its arrays have a row for each crystal that exists."""

    def __init__(
        self, run: RawRun, detector: Detector, source: PointSource, window: Window, threads: int | None
    ) -> None:
        self.run, self.detector, self.source, self.window = run, detector, source, window
        self.crystals, self.row_of = detector.geometry.numbers.tolist(), np.cumsum(detector.geometry.exists) - 1
        self.spectra, film = self._first_pass()
        if (events := film.sum()) < LEAST_EVENTS:
            raise InputError(
                f"the run has {events} triggered events, and a calibration needs thousands: check the channel map"
            )
        self.templates = Templates(detector, source, int(np.clip(events, *TEMPLATE_DECAYS)), threads)
        self.shapes = smeared(self.templates.true, max(detector.peak_sigma_kev, LEAST_SIGMA_KEV))
        lowest_kev = max(LOWEST_KEV, THRESHOLDS * detector.readout.threshold_kev)
        self.fits: dict[int | None, SpectrumFit | None] = {
            crystal: _with_template_error(counts, self.shapes[self.templates.kind[crystal]], lowest_kev)
            for crystal, counts in zip(self.crystals, self.spectra, strict=True)
        }
        if detector.film_half_mm:
            shapes = smeared(self.templates.film[None], np.sqrt(FILM_VARIANCE_PER_KEV * ELECTRON_KEV))[0]
            lowest_kev = max(FILM_LOWEST_KEV, FILM_THRESHOLDS * detector.trigger.threshold_kev)
            self.fits[None] = _with_template_error(film, shapes, lowest_kev)
        self._second_pass()

    def _clean_hits(self, label: str) -> Iterator[tuple[Amplitudes, np.ndarray]]:
        """The hits of the events that trigger and have no pile-up, and which events those are."""
        for sums, _ in by_time(self.run.slabs(label), self.window):
            clean = ~sums.flagged & (sums.film_rows <= 1) & (self.window.triggered or np.diff(sums.offsets) >= 2)
            yield Amplitudes.of(sums.where(sums.for_each_hit(clean)), self.detector.geometry), clean

    def _first_pass(self) -> tuple[np.ndarray, np.ndarray]:
        """The crystals' spectra of amplitudes, and the film's, which has one count for each event."""
        spectra, film = np.zeros((len(self.crystals), len(AMPLITUDE)), int), np.zeros(len(AMPLITUDE), int)
        random = np.random.default_rng(0)
        for (events, mean, _), clean in self._clean_hits("Filling spectra"):
            spectra += histograms(self.row_of[events.crystal], len(spectra), _dithered(mean, random), AMPLITUDE)
            film += histogram(_dithered(events.film[clean], random), AMPLITUDE)
        return spectra, film

    def _second_pass(self) -> None:
        """Fills each crystal's `z_sums` of ½ ln(high/low) and its times, and each slice of time's spectrum in keV."""
        fits = [self.fits[crystal] for crystal in self.crystals]
        # The hits of a crystal with no gain come out at 0 keV, and so count nowhere.
        gain = np.array([fit.gain if fit and fit.converged else np.inf for fit in fits], np.float32)
        self.edges_ps = np.linspace(self.run.rows.first_key, self.run.rows.last_key + 1, SLICES + 1)
        self.ratio_sums, self.times = np.zeros((len(gain), 5)), np.zeros((len(gain), len(TIMES_NS)), int)
        self.slices = np.zeros((SLICES, len(KEV)))
        for (events, mean, log_ratio), _ in self._clean_hits("Measuring z scales and drift"):
            row = self.row_of[events.crystal]
            energy = mean / gain[row]
            self.ratio_sums += z_sums(row, len(gain), energy, log_ratio)
            self.times += time_spectra(row, len(gain), energy, events.time_ns)
            when = events.for_each_hit((np.searchsorted(self.edges_ps, events.key, "right") - 1).clip(0, SLICES - 1))
            self.slices += histograms(when[energy > 0], SLICES, energy[energy > 0], KEV)

    def _fitted(self, one: Channel, fit: SpectrumFit) -> dict[str, float] | None:
        """A `CalibratedChannel`'s numbers, or None if its bar gives no z.

        A bar's fit gives √(g₋·g₊). With r = ½ ln(high/low) and the template's z, λ = σ(z) / σ(r), and
        ½ ln(g₊/g₋) = ⟨r⟩ − ⟨z⟩ / λ.
        """
        found = {"gain": fit.gain, "gain_error": fit.gain_error}
        if one.crystal is None:
            return found
        row = self.row_of[one.crystal]
        fwhm = fit.width * max(self.detector.energy_fwhm, LEAST_SIGMA_KEV * FWHM_PER_SIGMA / ELECTRON_KEV)
        found |= {"energy_fwhm": fwhm, "energy_fwhm_error": fwhm * fit.width_error}
        # Without a film, times count from an event's first hit, which says nothing of one crystal.
        if self.window.triggered:
            found["delay_ns"] = prompt_time(self.times[row]) - prompt_time(self.templates.times)
        if not one.is_bar_end:
            return found
        measured, simulated = self.ratio_sums[row], self.templates.z[self.templates.kind[one.crystal]]
        if min(hits := (measured[0], simulated[0])) < LEAST_Z_HITS:
            return None
        mean, variance, _ = mean_variance_kurtosis(measured)
        z_mean, z_variance, kurtosis = mean_variance_kurtosis(simulated)
        if variance <= SAME_ENDS:
            return None
        length, per_hit = np.sqrt(z_variance / variance), 1 / hits[0] + 1 / hits[1]
        imbalance = mean - z_mean / length
        return found | {
            "gain": fit.gain * np.exp(imbalance if one.end == "high" else -imbalance),
            "gain_error": np.sqrt(fit.gain_error**2 + variance * per_hit),
            "z_length_mm": length,
            "z_length_error_mm": length * np.sqrt((kurtosis - 1) / 4 * per_hit),
        }

    def _channels(self) -> Iterator[CalibratedChannel]:
        hits_in_one_crystal = self.templates.true.sum(axis=1) / self.templates.members
        dead, hot = dead_and_hot(self.run, hits_in_one_crystal[self.templates.kind])
        dead_crystals = {one.crystal for one in dead}
        for one, records in zip(self.run.channels, self.run.counts, strict=True):
            fit, found = self.fits.get(one.crystal), None
            if one.end == "unused":
                status = "unused"
            elif one.crystal in dead_crystals:
                status = "dead" if one in dead else "other end dead"
            elif fit and not fit.converged:
                status = "failed"
            elif fit and (found := self._fitted(one, fit)):
                status = "hot" if one in hot else "ok" if found["gain_error"] < GOOD_ERROR else "few counts"
            else:
                status = "few counts"
            yield CalibratedChannel(**one.model_dump(), status=status, records=records, **(found or {}))

    def _drift(self, shapes: np.ndarray) -> Drift | None:
        middles = (self.edges_ps[1:] + self.edges_ps[:-1]) / 2
        fits = zip(middles, (fit_spectrum(counts, KEV, shapes, LOWEST_KEV) for counts in self.slices), strict=True)
        points = [(int(time), fit) for time, fit in fits if fit and fit.converged]
        if len(points) < 2:
            return None
        gain, error = np.array([(fit.gain, fit.gain_error) for _, fit in points]).T
        gain /= np.average(gain, weights=error**-2)
        p_value = chi2.sf((((gain - 1) / error) ** 2).sum(), len(gain) - 1)
        significant, times = p_value < DRIFT_P_VALUE and np.ptp(gain) > LEAST_DRIFT, [time for time, _ in points]
        return Drift(run=self.run.identity, significant=significant, time_ps=times, gain=gain, error=error)

    def _as_measured(self, calibration: Calibration, expected: np.ndarray) -> Detector:
        """The threshold is where the `expected` spectrum, scaled to the bright hits, has as many above as the run."""
        fitted = [(c.energy_fwhm, c.energy_fwhm_error, c.gain_error) for c in calibration.channels if c.energy_fwhm]
        fwhm, fwhm_error, gain_error = np.array(fitted, float).T
        spectrum, bright = self.slices.sum(axis=0), KEV > BRIGHT_KEV
        above = np.cumsum(expected[::-1])[::-1] * spectrum[bright].sum() / expected[bright].sum()
        threshold = KEV[np.argmax(above <= spectrum[1:].sum())]
        return self.detector.with_readout(
            energy_fwhm=round(float(np.average(fwhm, weights=fwhm_error**-2)), 4),
            gain_spread=round(float(np.sqrt(np.average(gain_error**2, weights=fwhm_error**-2))), 4),
            threshold_kev=float(round(threshold)) if threshold > LEAST_THRESHOLD_KEV else 0.0,
            dead_crystals=tuple(sorted(set(self.crystals) - set(calibration.live_crystals))),
        )

    def result(self) -> Attempt:
        channels, kind = tuple(self._channels()), self.templates.kind
        calibration = Calibration(detector=self.detector, source=self.source, channels=channels, run=self.run.identity)
        above_threshold = self.shapes[kind[self.crystals], NOMINAL] * (self.detector.readout.threshold_kev < KEV)
        if failed := failure(self.run, calibration, relative_width(self.spectra, above_threshold)):
            return Attempt(calibration, self.fits, failed)
        live = kind[calibration.live_crystals]
        shapes = (self.shapes[live] / self.templates.members[live, None, None]).sum(axis=0)
        measured = {"detector": self._as_measured(calibration, shapes[NOMINAL]), "drift": self._drift(shapes)}
        return Attempt(calibration.model_copy(update=measured), self.fits, caution=caution(self.run))
