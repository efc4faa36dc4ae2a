"""A run's calibration, in two passes: the gains from the spectra, and then the z scales, the delays and the drift."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from psloc.core.columns import Hits
from psloc.core.errors import InputError
from psloc.engines.experiment import Experiment
from psloc.ingest.raw.calibrate.delays import delays_ns
from psloc.ingest.raw.calibrate.diagnosis import caution, dead_and_hot, failure, relative_width
from psloc.ingest.raw.calibrate.gains import LOWEST_KEV, Gains
from psloc.ingest.raw.calibrate.pairs import Pairs
from psloc.ingest.raw.calibrate.spectra import (
    AMPLITUDE,
    KEV,
    NOMINAL,
    Fitter,
    SpectrumFit,
    bin_of,
    common_width,
    histogram,
    histograms,
)
from psloc.ingest.raw.calibrate.templates import (
    MOST_PAIRS,
    TIMES_NS,
    Templates,
    in_coincidence,
    mean_variance_kurtosis,
    prompt_time,
    time_bins,
    z_sums,
)
from psloc.ingest.raw.calibration import CalibratedChannel, Calibration, Drift
from psloc.ingest.raw.channel_map import Channel
from psloc.ingest.raw.events import Amplitudes
from psloc.ingest.raw.run import RawRun
from psloc.ingest.raw.sensors import as_recorded, in_each_array, in_every_array
from psloc.readout.building import Window, by_time
from psloc.readout.intrinsic import has_intrinsic, intrinsic_engine
from psloc.setup.detector import Detector, Trigger

# These limits are all assumed. With a film, the templates have as many decays as the run has events, and without one
# twice its hits, within these ranges.
LEAST_EVENTS, TEMPLATE_DECAYS, TEMPLATE_HITS = 1000, (2e6, 1e7), (4e5, 4e6)
# In a run that the digitiser took in coincidence, at least this share of the first events have two hits or more.
IN_COINCIDENCE = 0.95
# A gain with a larger error, or a bar with fewer hits for its z scale, is marked as having few counts.
GOOD_ERROR, LEAST_Z_HITS = 0.05, 8
# Ends whose ratio has no more variance than this differ only by rounding, and give no z.
SAME_ENDS = 1e-12
# The gain drifts if a constant fits its slices of time with a lower p-value, and it changes by more than this share.
SLICES, DRIFT_P_VALUE, LEAST_DRIFT = 16, 1e-3, 0.002
# No threshold touches the hits above BRIGHT_KEV. A threshold under LEAST_THRESHOLD_KEV is reported as none.
BRIGHT_KEV, LEAST_THRESHOLD_KEV = 300, 8
# It takes so many missing hits to show one.
LEAST_LACKING = 20
# So many crystals show whether the spectra are squeezed.
SAMPLED = 1000


class Attempt(NamedTuple):
    """`fits` is by crystal, with the film's under None. With a `failure`, the calibration is only to look at."""

    calibration: Calibration
    fits: dict[int | None, SpectrumFit | None]
    failure: str | None = None
    caution: str | None = None


def _dithered(amplitudes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Whole numbers of ADC counts are spread by ±½, since fine bins would show them as a comb."""
    return amplitudes + (random.random(len(amplitudes), np.float32) - 0.5) * (amplitudes % 1 == 0)


class Calibrator:
    """Its arrays have a row for each crystal's number."""

    def __init__(self, run: RawRun, experiment: Experiment, window: Window, threads: int | None) -> None:
        self.run, self.source, self.window = run, experiment.source, window
        self.detector, self.geometry = experiment.detector, experiment.detector.geometry
        self.coincident = not window.triggered and self._was_taken_in_coincidence()
        self.spectra, film = self._first_pass()
        if (events := film.sum()) < LEAST_EVENTS:
            raise InputError(
                f"the run has {events} triggered events, and a calibration needs thousands: check the channel map"
            )
        self.gains = self._gains(experiment, int(events), threads)
        self.templates, self.expected = self.gains.templates, self.gains.expected
        self.fits: dict[int | None, SpectrumFit | None] = dict(self.gains.of_crystals(self.geometry.numbers).items())
        if window.triggered:
            self.fits[None] = self.gains.of_film(film)
        self._second_pass()

    def _was_taken_in_coincidence(self) -> bool:
        sums, _ = next(by_time(self.run.rows, self.window))
        return len(sums.key) > 0 and bool(np.mean(np.diff(sums.offsets) >= 2) > IN_COINCIDENCE)

    def _gains(self, experiment: Experiment, events: int, threads: int | None) -> Gains:
        hits = int(np.clip(2 * self.spectra.sum(), *TEMPLATE_HITS))
        seconds = (self.run.rows.last_key - self.run.rows.first_key) / 1e12
        if self.window.triggered:
            templates = Templates(experiment, threads, decays=int(np.clip(events, *TEMPLATE_DECAYS)))
            seconds = events * (self.window.before + self.window.after) / 1e12
        else:
            templates = Templates(experiment, threads, hits=hits, coincident=self.coincident)
        gains = Gains(self.detector, self.spectra, templates)
        if has_intrinsic(self.detector, self.source):
            # Its decays fall into a film's windows at random, and need not fire it.
            untriggered = self.detector.model_copy(update={"trigger": Trigger(kind="single")})
            lutetium = intrinsic_engine(untriggered, 0).experiment
            background = Templates(lutetium, threads, hits=hits, coincident=self.coincident, kind=templates.kind)
            gains.allow_for(background, seconds * (lutetium.activity_bq or 0))
        return gains

    def _clean_hits(self, label: str) -> Iterator[tuple[Amplitudes, np.ndarray]]:
        """The hits of the events that have no pile-up and met the run's trigger, and which events those are."""
        for sums, _ in by_time(self.run.slabs(label), self.window):
            clean = ~sums.flagged & (sums.film_rows <= 1)
            if self.coincident:
                clean &= in_coincidence(self.geometry, sums.offsets, sums.crystal)
            yield Amplitudes.of(sums.where(sums.for_each_hit(clean)), self.geometry), clean

    def _first_pass(self) -> tuple[np.ndarray, np.ndarray]:
        """The crystals' spectra of amplitudes, and the film's, which has one count for each event."""
        spectra, film = np.zeros((len(self.geometry), len(AMPLITUDE)), np.int32), np.zeros(len(AMPLITUDE), int)
        random = np.random.default_rng(0)
        for (events, mean, _), clean in self._clean_hits("Filling spectra"):
            place = events.crystal * len(AMPLITUDE) + bin_of(_dithered(mean, random), AMPLITUDE)
            np.add.at(spectra.ravel(), place, np.int32(1))
            film += histogram(_dithered(events.film[clean], random), AMPLITUDE)
        return spectra, film

    def _second_pass(self) -> None:
        """Fills each crystal's `z_sums` of ½ ln(high/low), the spectra in keV by time and by array, and the delays."""
        fits = map(self.fits.get, range(len(self.geometry)))
        templates, arrays = self.templates, len(self.detector.parts)
        # The hits of a crystal with no gain come out at 0 keV, and so count nowhere.
        gain = np.array([fit.gain if fit and fit.converged else np.inf for fit in fits], np.float32)
        self.edges_ps = np.linspace(self.run.rows.first_key, self.run.rows.last_key + 1, SLICES + 1)
        self.ratio_sums, times = np.zeros((len(gain), 5)), np.zeros((len(gain), len(TIMES_NS)), np.int32)
        self.slices, self.of_arrays = np.zeros((SLICES, len(KEV))), np.zeros((arrays, len(KEV)))
        pairs: list[Pairs] = []
        for (events, mean, log_ratio), _ in self._clean_hits("Measuring z scales, delays and drift"):
            crystal = events.crystal.astype(np.intp)
            energy = mean / gain[crystal]
            self.ratio_sums += z_sums(crystal, len(gain), energy, log_ratio)
            if self.window.triggered:
                chosen, place = time_bins(energy, events.time_ns - templates.flight_ns[crystal])
                np.add.at(times.ravel(), crystal[chosen] * len(TIMES_NS) + place, np.int32(1))
            elif sum(len(part.first) for part in pairs) < MOST_PAIRS:
                hits = Hits(events.offsets, events.crystal, energy, log_ratio)
                pairs.append(Pairs.of(hits, events.time_ns, templates.timed_kev))
            when = events.for_each_hit((np.searchsorted(self.edges_ps, events.key, "right") - 1).clip(0, SLICES - 1))
            lit = np.flatnonzero(energy > 0)
            self.slices += histograms(when[lit], SLICES, energy[lit], KEV)
            self.of_arrays += histograms(self.geometry.array[crystal[lit]], arrays, energy[lit], KEV)
        if self.window.triggered:
            self.delay_ns = np.array([prompt_time(counts) for counts in times]) - prompt_time(templates.times)
            self.delay_error_ns = np.full(len(gain), np.nan)
        else:
            self.delay_ns, self.delay_error_ns = delays_ns(
                Pairs.joined(pairs),
                templates.pairs,
                templates.flight_ns,
                templates.alike,
                self.geometry,
                self.window.after / 1e3,
            )

    def _fitted(self, one: Channel, fit: SpectrumFit) -> dict[str, float] | None:
        """A `CalibratedChannel`'s numbers, or None if its bar gives no z.

        A bar's fit gives √(g₋·g₊). With r = ½ ln(high/low) and the template's z, λ = σ(z) / σ(r), and
        ½ ln(g₊/g₋) = ⟨r⟩ − ⟨z⟩ / λ.
        """
        found = {"gain": fit.gain, "gain_error": fit.gain_error}
        if one.crystal is None:
            return found
        fwhm = fit.width * self.gains.stated_fwhm[self.geometry.array[one.crystal]]
        found |= {
            "energy_fwhm": fwhm,
            "energy_fwhm_error": fwhm * fit.width_error,
            "delay_ns": self.delay_ns[one.crystal],
        }
        if np.isfinite(error := self.delay_error_ns[one.crystal]):
            found["delay_error_ns"] = error
        if not one.is_bar_end:
            return found
        measured, simulated = self.ratio_sums[one.crystal], self.expected.z[one.crystal]
        if min(hits := (measured[0], simulated[0] * self.templates.images[one.crystal])) < LEAST_Z_HITS:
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
        dead, hot = dead_and_hot(self.run, self.expected.hits)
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
        fitter = Fitter(shapes, LOWEST_KEV) if self.detector.crystals else self.gains.fitter(shapes, self.gains.highest)
        fits = zip(middles, (fitter(counts, KEV) for counts in self.slices), strict=True)
        points = [(int(time), fit) for time, fit in fits if fit and fit.converged]
        if len(points) < 2:
            return None
        gain, error = np.array([(fit.gain, fit.gain_error) for _, fit in points]).T
        gain /= np.average(gain, weights=error**-2)
        p_value = chi2.sf((((gain - 1) / error) ** 2).sum(), len(gain) - 1)
        significant, times = p_value < DRIFT_P_VALUE and np.ptp(gain) > LEAST_DRIFT, [time for time, _ in points]
        return Drift(run=self.run.identity, significant=significant, time_ps=times, gain=gain, error=error)

    def _of_square_array(self, calibration: Calibration, expected: np.ndarray) -> tuple[float, float]:
        """The FWHM, and where the `expected` spectrum, scaled to the bright hits, has as many above as the run."""
        fitted = [(one.energy_fwhm, one.energy_fwhm_error) for one in calibration.channels if one.energy_fwhm]
        fwhm, error = np.array(fitted, float).T
        spectrum, bright = self.of_arrays[0], KEV > BRIGHT_KEV
        above = np.cumsum(expected[::-1])[::-1] * spectrum[bright].sum() / expected[bright].sum()
        return np.average(fwhm, weights=error**-2), KEV[np.argmax(above <= spectrum[1:].sum())]

    def _of_array(self, array: int, live: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
        """The FWHM, and the edge under which the run has less than half of the `expected` hits.

        With no trigger, dark counts and chance would spoil a count of the faint hits.
        """
        width = common_width([fit for crystal in live.tolist() if (fit := self.fits[crystal])])
        spectrum, fitted = self.of_arrays[array], self.gains.lowest_kev(array) < KEV
        expected = expected * spectrum[fitted].sum() / expected[fitted].sum()
        lacking = (expected / 2 - np.minimum(spectrum, expected + 2)) * ((KEV > LEAST_THRESHOLD_KEV) & ~fitted)
        edge = np.cumsum(lacking).argmax()
        return width * self.gains.stated_fwhm[array], KEV[edge] * (lacking[: edge + 1].sum() > LEAST_LACKING)

    def _as_measured(self, calibration: Calibration) -> Detector:
        live = np.array(calibration.live_crystals)
        keys: list[dict[str, float]] = []
        for array, stated in enumerate(self.detector.readouts):
            if not len(own := live[self.geometry.array[live] == array]):
                keys.append({})
                continue
            expected = self.gains.shapes_of(own)[NOMINAL]
            if self.detector.crystals and self.window.triggered:
                fwhm, threshold = self._of_square_array(calibration, expected)
            else:
                fwhm, threshold = self._of_array(array, own, expected)
            threshold = float(round(threshold)) if threshold > LEAST_THRESHOLD_KEV else 0.0
            # A sum's threshold is applied to the sum, so the crystals do not show it.
            of_sum = stated.threshold_kev * (stated.sum != "crystal")
            keys.append({"energy_fwhm": min(round(float(fwhm), 4), 1.0), "threshold_kev": max(threshold, of_sum)})
        errors = [(one.gain_error, one.energy_fwhm_error) for one in calibration.channels if one.energy_fwhm]
        gain_error, fwhm_error = np.array(errors, float).T
        detector = as_recorded(self.detector)
        if all(keys):
            # Each of several arrays gets its own, but `[readout]` should not go on stating what was assumed.
            detector = detector.with_readout(energy_fwhm=round(float(np.mean([one["energy_fwhm"] for one in keys])), 4))
        return in_every_array(
            in_each_array(detector, keys),
            gain_spread=round(float(np.sqrt(np.average(gain_error**2, weights=fwhm_error**-2))), 4),
            dead_crystals=tuple(np.setdiff1d(self.geometry.numbers, live).tolist()),
        )

    def result(self) -> Attempt:
        channels, some = tuple(self._channels()), self.geometry.numbers[:: 1 + len(self.geometry) // SAMPLED]
        calibration = Calibration(detector=self.detector, source=self.source, channels=channels, run=self.run.identity)
        thresholds_kev = self.gains.threshold_kev[self.geometry.array[some], None]
        above_threshold = self.gains.shapes[self.templates.kind[some], NOMINAL] * (thresholds_kev < KEV)
        if failed := failure(self.run, calibration, relative_width(self.spectra[some], above_threshold)):
            return Attempt(calibration, self.fits, failed)
        drift = self._drift(self.gains.shapes_of(np.array(calibration.live_crystals)))
        measured = {"detector": self._as_measured(calibration), "drift": drift}
        return Attempt(calibration.model_copy(update=measured), self.fits, caution=caution(self.run))
