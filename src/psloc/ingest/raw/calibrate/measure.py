"""A run's calibration, in two passes: the gains from the spectra, and then the z scales and the drift."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import chi2, theilslopes

from psloc.core.errors import InputError
from psloc.engines.experiment import Experiment
from psloc.ingest.raw.calibrate.diagnosis import caution, failure, widths
from psloc.ingest.raw.calibrate.spectra import (
    AMPLITUDE,
    KEV,
    LEAST_COUNTS,
    WIDTHS,
    Fit,
    fit_spectrum,
    histograms,
    smeared,
)
from psloc.ingest.raw.calibrate.templates import TIMES_NS, Templates, prompt_time, time_spectra, z_sums
from psloc.ingest.raw.calibration import Amplitudes, CalibratedChannel, Calibration, Drift
from psloc.ingest.raw.channel_map import Channel
from psloc.ingest.raw.singles import Run
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from psloc.readout.building import Sums, Window, by_time
from psloc.readout.smearing import FILM_VARIANCE_PER_KEV
from psloc.setup.detector import Detector

MAX_CRYSTALS = 4096
LOWEST_KEV = 150.0
SLICES = 16
# A gain known less well than this is marked as having few counts.
GOOD_ERROR = 0.05
# Ends whose ratio has no more variance than this differ only by rounding, and give no z.
SAME_ENDS = 1e-12


class Measured(NamedTuple):
    """`fits` is by crystal, with the film's under None. With a `failure`, the calibration is only to look at."""

    calibration: Calibration
    fits: dict[int | None, Fit | None]
    failure: str | None = None
    caution: str | None = None


class Calibrator:
    def __init__(
        self, run: Run, channels: Sequence[Channel], experiment: Experiment, window: Window, threads: int | None
    ) -> None:
        self.run, self.channels, self.window, self.source = run, channels, window, experiment.source
        self.detector = detector = experiment.detector
        self.crystals = detector.geometry.numbers
        self.row_of = np.cumsum(detector.geometry.exists) - 1
        self.spectra, film, events = (
            np.zeros((len(self.crystals), len(AMPLITUDE)), int),
            np.zeros(len(AMPLITUDE), int),
            0,
        )
        random = np.random.default_rng(0)

        def spread(values: np.ndarray) -> np.ndarray:
            """A whole number of counts stands for anything within half a count, which fine bins would show as a
            comb.
            """
            return values + (random.random(len(values), np.float32) - 0.5) * (values % 1 == 0)

        for built, clean, row, mean, _ in self._hits("Filling spectra"):
            self.spectra += histograms(row, len(self.crystals), spread(mean), AMPLITUDE)
            film += histograms(np.zeros(clean.sum(), int), 1, spread(built.film[clean]), AMPLITUDE)[0]
            events += int(clean.sum())
        if events < 1000:
            raise InputError(
                f"the run has {events} triggered events, and a calibration needs thousands: check the channel map"
            )
        self.templates = Templates(experiment, int(np.clip(events, 2e6, 1e7)), threads)
        self.shapes = smeared(self.templates.true, max(detector.peak_sigma_kev, 2.0))
        self.fits: dict[int | None, Fit | None] = {}
        for crystal, counts in zip(self.crystals.tolist(), self.spectra, strict=True):
            lowest = max(LOWEST_KEV, 2 * detector.readout.threshold_kev)
            self.fits[crystal] = _with_template_error(counts, self.shapes[self.templates.kind[crystal]], lowest)
        if detector.film_half_mm:
            shapes = smeared(self.templates.film, np.sqrt(FILM_VARIANCE_PER_KEV * ELECTRON_KEV))[0]
            self.fits[None] = _with_template_error(film, shapes, max(1.5 * detector.trigger.threshold_kev, 10))

    def _hits(self, label: str) -> Iterator[tuple[Sums, np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """The events; those with no pile-up; and for their hits the crystal's row, the amplitude and ½ ln(high/low)."""
        for raw, _ in by_time(self.run.slabs(label), self.window):
            clean = ~raw.flagged & (raw.film_rows <= 1) & (self.window.triggered or np.diff(raw.offsets) >= 2)
            built, mean, ratio = Amplitudes.of(raw.where(raw.for_each_hit(clean)), self.detector.geometry)
            yield built, clean, self.row_of[built.crystal], mean, ratio

    def _second_pass(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each crystal's `z_sums` of the ends' ratio and its times, each slice of the run's spectrum, and their
        edges.
        """
        fits = [self.fits[crystal] for crystal in self.crystals.tolist()]
        gain = np.array([fit.gain if fit and fit.converged else np.inf for fit in fits], np.float32)
        edges = np.linspace(self.run.rows.first_key, self.run.rows.last_key + 1, SLICES + 1)
        ratios, slices = np.zeros((len(gain), 5)), np.zeros((SLICES, len(KEV)))
        times = np.zeros((len(gain), len(TIMES_NS)), int)
        for built, _, row, mean, ratio in self._hits("Measuring z scales and drift"):
            energy = mean / gain[row]
            ratios += z_sums(row, len(gain), energy, ratio)
            times += time_spectra(row, len(gain), energy, built.time_ns)
            when = built.for_each_hit((np.searchsorted(edges, built.key, "right") - 1).clip(0, SLICES - 1))
            slices += histograms(when[energy > 0], SLICES, energy[energy > 0], KEV)
        return ratios, times, slices, edges

    def _drift(self, slices: np.ndarray, edges: np.ndarray, shapes: np.ndarray) -> Drift | None:
        fits = [fit_spectrum(counts, KEV, shapes, LOWEST_KEV) for counts in slices]
        points = [
            (int(time), fit)
            for time, fit in zip((edges[1:] + edges[:-1]) / 2, fits, strict=True)
            if fit and fit.converged
        ]
        if len(points) < 2:
            return None
        gain, error = np.array([(fit.gain, fit.gain_error) for _, fit in points]).T
        gain /= np.average(gain, weights=error**-2)
        significant = chi2.sf((((gain - 1) / error) ** 2).sum(), len(gain) - 1) < 1e-3 and np.ptp(gain) > 0.002
        times = tuple(time for time, _ in points)
        return Drift(
            run=self.run.identity, significant=significant, time_ps=times, gain=tuple(gain), error=tuple(error)
        )

    def _health(self) -> dict[int, str]:
        """The dead and the hot channels, by their place in the map, from each one's records against its template's."""
        due_of = self.templates.true.sum(axis=1) / self.templates.members
        read = [index for index, one in enumerate(self.channels) if one.crystal is not None]
        due, seen = (
            due_of[self.templates.kind[[self.channels[index].crystal or 0 for index in read]]],
            self.run.counts[read],
        )
        # Dark counts add the same to every channel, so the straight line has an offset.
        some = slice(None, None, 1 + len(seen) // 1000)
        slope = theilslopes(seen[some], due[some])[0] if np.ptp(due[some]) else np.median(seen) / due[0]
        expected = np.maximum(slope * due + max(np.median(seen - slope * due), 0), 1)
        dead, hot = (seen < 0.05 * expected) & (expected > 10), seen > 2.5 * expected + 6 * np.sqrt(expected)
        return {
            index: "dead" if is_dead else "hot"
            for index, is_dead, is_hot in zip(read, dead, hot, strict=True)
            if is_dead or is_hot
        }

    def _ends(self, one: Channel, fit: Fit, sums: np.ndarray) -> dict[str, Any] | None:
        """A bar's fit gives the mean gain of its ends.

        Their ratio's mean and spread, against the template's, give the rest.
        """
        if one.end not in ("low", "high"):
            return {"gain": fit.gain, "gain_error": fit.gain_error}
        model = self.templates.z[self.templates.kind[one.crystal]]
        if min(sums[0], model[0]) < 8:
            return None
        (mean, variance, _), (true_mean, true_variance, kurtosis) = _shape(sums), _shape(model)
        if variance <= SAME_ENDS:
            return None
        length, scarcity = np.sqrt(true_variance / variance), 1 / sums[0] + 1 / model[0]
        tilt = (mean - true_mean / length) * (1 if one.end == "high" else -1)
        return {
            "gain": fit.gain * np.exp(tilt),
            "gain_error": np.sqrt(fit.gain_error**2 + variance * scarcity),
            "z_length_mm": length,
            "z_length_error_mm": length * np.sqrt((kurtosis - 1) / 4 * scarcity),
        }

    def result(self) -> Measured:
        ratios, times, slices, edges = self._second_pass()
        health = self._health()
        dead = {self.channels[index].crystal for index, state in health.items() if state == "dead"}
        channels = []
        for index, one in enumerate(self.channels):
            fit, found = self.fits.get(one.crystal), None
            if one.end == "unused":
                status = "unused"
            elif one.crystal in dead:
                status = "dead" if health.get(index) == "dead" else "other end dead"
            elif fit and not fit.converged:
                status = "failed"
            elif found := fit and self._ends(one, fit, ratios[self.row_of[one.crystal or 0]]):
                status = health.get(index) or ("ok" if found["gain_error"] < GOOD_ERROR else "few counts")
                if one.crystal is not None:
                    fwhm = fit.width * max(self.detector.energy_fwhm, 2.0 * FWHM_PER_SIGMA / ELECTRON_KEV)
                    found |= {"energy_fwhm": fwhm, "energy_fwhm_error": fwhm * fit.width_error}
                    # Without a film, times count from an event's first hit, which says nothing of one crystal.
                    if self.window.triggered:
                        found["delay_ns"] = prompt_time(times[self.row_of[one.crystal]]) - prompt_time(
                            self.templates.times
                        )
            else:
                status = "few counts"
            channels.append(
                CalibratedChannel(**one.model_dump(), status=status, records=self.run.counts[index], **(found or {}))
            )
        calibration = Calibration(
            detector=self.detector, source=self.source, channels=tuple(channels), run=self.run.identity
        )
        if failed := failure(self.run, channels, len(self.crystals), self._width(), str(self.source)):
            return Measured(calibration, self.fits, failed)
        live = sorted({one.crystal for one in channels if one.gain and one.crystal is not None})
        summed = (
            self.shapes[self.templates.kind[live]] / self.templates.members[self.templates.kind[live]][:, None, None]
        )
        detector = self._as_measured(channels, live, slices.sum(axis=0))
        drift = self._drift(slices, edges, summed.sum(axis=0))
        calibration = calibration.model_copy(update={"detector": detector, "drift": drift})
        return Measured(calibration, self.fits, caution=caution(self.run))

    def _width(self) -> float:
        """That of a typical crystal's spectrum, over that of its template."""
        expected = self.shapes[self.templates.kind[self.crystals], len(WIDTHS) // 2]
        expected = widths(expected * (self.detector.readout.threshold_kev < KEV))
        usable = (self.spectra.sum(axis=1) >= LEAST_COUNTS) & (expected > 0)
        return float(np.median(widths(self.spectra)[usable] / expected[usable])) if usable.any() else 1.0

    def _as_measured(self, channels: list[CalibratedChannel], live: list[int], spectrum: np.ndarray) -> Detector:
        fitted = np.array(
            [(c.energy_fwhm, c.energy_fwhm_error, c.gain_error) for c in channels if c.energy_fwhm], float
        )
        kinds = self.templates.kind[live]
        model = (self.shapes[kinds, len(WIDTHS) // 2] / self.templates.members[kinds][:, None]).sum(axis=0)
        # The threshold is where the template, scaled to the bright hits, has as many hits above it as the run has.
        above = np.cumsum(model[::-1])[::-1] * spectrum[KEV > 300].sum() / model[KEV > 300].sum()
        threshold = KEV[np.argmax(above <= spectrum[1:].sum())]
        weight = 1 / fitted[:, 1] ** 2
        return self.detector.with_readout(
            energy_fwhm=round(float(np.average(fitted[:, 0], weights=weight)), 4),
            gain_spread=round(float(np.sqrt(np.average(fitted[:, 2] ** 2, weights=weight))), 4),
            threshold_kev=float(round(threshold)) if threshold > 8 else 0.0,
            dead_crystals=tuple(sorted(set(self.crystals.tolist()) - set(live))),
        )


def _with_template_error(counts: np.ndarray, shapes: np.ndarray, lowest_kev: float) -> Fit | None:
    """The template is a sample too, and adds its own statistical error."""
    fit = fit_spectrum(counts, AMPLITUDE, shapes, lowest_kev)
    if fit is None:
        return None
    factor = np.sqrt(1 + fit.observed.sum() / shapes[len(shapes) // 2][lowest_kev < KEV].sum())
    return fit._replace(gain_error=fit.gain_error * factor, width_error=fit.width_error * factor)


def _shape(sums: np.ndarray) -> tuple[float, float, float]:
    """The mean, variance and kurtosis, from the sums of the first five powers."""
    _, mean, second, third, fourth = sums / sums[0]
    variance = second - mean**2
    return mean, variance, (fourth - 4 * third * mean + 6 * second * mean**2 - 3 * mean**4) / max(variance, 1e-30) ** 2
