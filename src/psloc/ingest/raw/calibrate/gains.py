"""Each crystal's spectrum, fitted with the source's template, and with as much of lutetium's as the run shows."""

import numpy as np

from psloc.data.running.progress import progress
from psloc.ingest.raw.calibrate.spectra import AMPLITUDE, KEV, NOMINAL, WIDTHS, Fitter, SpectrumFit, bin_of, smeared
from psloc.ingest.raw.calibrate.templates import Templates
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from psloc.readout.sensors import FILM_VARIANCE_PER_KEV
from psloc.setup.detector import Detector

# These limits are all assumed. A fit begins clear of the threshold, which the templates lack: at this energy or so many
# thresholds, if that is more.
LOWEST_KEV, THRESHOLDS, FILM_LOWEST_KEV, FILM_THRESHOLDS = 150.0, 2, 10.0, 1.5
# Plastic has little spectrum between its threshold and its Compton edge, so the fits of [[arrays]] begin closer.
CLOSE_THRESHOLDS = 1.1
# The resolutions tried are factors on the stated one, so that can't be 0.
LEAST_FWHM = 2.0 * FWHM_PER_SIGMA / ELECTRON_KEV
# Lutetium's share of the hits is fitted so often, on so many crystals, and is at most this.
ROUNDS, SAMPLED, MOST_LUTETIUM = 3, 128, 0.995


def _with_template_error(fitter: Fitter, counts: np.ndarray) -> SpectrumFit | None:
    """The template is a sample too, so errors grow by √(1 + measured counts / simulated counts)."""
    fit = fitter(counts, AMPLITUDE)
    if fit is None:
        return None
    factor = np.sqrt(1 + fit.observed.sum(dtype=float) / fitter.templates[NOMINAL][fitter.lowest_kev < KEV].sum())
    return fit._replace(gain_error=fit.gain_error * factor, width_error=fit.width_error * factor)


class Gains:
    """`spectra` are by crystal, `shapes` by kind, and `stated_fwhm` and `threshold_kev` by array."""

    def __init__(self, detector: Detector, spectra: np.ndarray, templates: Templates) -> None:
        self.detector, self.spectra, self.templates, self.expected = detector, spectra, templates, templates.expected
        self.stated_fwhm = np.array([max(one.energy_fwhm or 0, LEAST_FWHM) for one in detector.readouts])
        self.threshold_kev = np.array([one.threshold_kev for one in detector.readouts])
        self.highest = int(self.threshold_kev.argmax())
        self.array_of_kind = detector.geometry.array[np.unique(templates.kind, return_index=True)[1]]
        self.shapes = self._smeared(self.expected.true)

    def _smeared(self, true: np.ndarray) -> np.ndarray:
        fwhm, shapes = self.stated_fwhm[self.array_of_kind], np.empty((len(true), len(WIDTHS), len(KEV)), np.float32)
        for value in np.unique(fwhm):
            shapes[fwhm == value] = smeared(true[fwhm == value], value * ELECTRON_KEV / FWHM_PER_SIGMA)
        return shapes

    def lowest_kev(self, array: int) -> float:
        return max(LOWEST_KEV, (THRESHOLDS if self.detector.crystals else CLOSE_THRESHOLDS) * self.threshold_kev[array])

    def fitter(self, shapes: np.ndarray, array: int) -> Fitter:
        is_triggered = self.detector.crystals and self.detector.film_half_mm
        return Fitter(shapes, self.lowest_kev(array), None if is_triggered else self.threshold_kev[array])

    def shapes_of(self, crystals: np.ndarray) -> np.ndarray:
        """Of these crystals together."""
        shares = np.bincount(self.templates.kind[crystals], minlength=len(self.shapes)) / self.templates.members
        return np.tensordot(shares, self.shapes, 1)

    def of_crystals(self, crystals: np.ndarray) -> dict[int, SpectrumFit | None]:
        fits, kinds = {}, self.templates.kind[crystals]
        with progress("Fitting spectra", len(crystals)) as show:
            for kind in np.unique(kinds):
                fitter = self.fitter(self.shapes[kind], self.array_of_kind[kind])
                for crystal in crystals[kinds == kind].tolist():
                    fits[crystal] = _with_template_error(fitter, self.spectra[crystal])
                    show(len(fits))
        return dict(sorted(fits.items()))

    def of_film(self, counts: np.ndarray) -> SpectrumFit | None:
        shapes = smeared(self.templates.film[None], np.sqrt(FILM_VARIANCE_PER_KEV * ELECTRON_KEV))[0]
        lowest_kev = max(FILM_LOWEST_KEV, FILM_THRESHOLDS * self.detector.trigger.threshold_kev)
        return _with_template_error(Fitter(shapes, lowest_kev), counts)

    def _likeliest(
        self, source: np.ndarray, own: np.ndarray, weights: np.ndarray, weight: float
    ) -> tuple[float, float]:
        """Fits the gains and the weight of the `own` spectra in turn. Gives how badly they fit, and that weight."""
        crystals = self.detector.geometry.numbers
        for _ in range(ROUNDS):
            self.shapes = source + np.float32(weight) * own
            fits = self.of_crystals(crystals[np.linspace(0, len(crystals) - 1, min(SAMPLED, len(crystals)), dtype=int)])
            log_likelihood, misfits = np.zeros(len(weights)), []
            for crystal, fit in fits.items():
                if fit:
                    lit = fit.observed > 0
                    place = self.templates.kind[crystal], fit.of_widths.argmax(), bin_of(fit.kev, KEV)
                    ours, theirs = np.clip([source[place], own[place]], 1e-9, None)
                    log_likelihood += np.log(ours[lit] + weights[:, None] * theirs[lit]) @ fit.observed[lit]
                    log_likelihood -= fit.observed.sum() * np.log(ours.sum() + weights * theirs.sum())
                    misfits.append(abs(np.cumsum(fit.observed - fit.expected)).max() / fit.observed.sum())
            weight = float(weights[log_likelihood.argmax()])
        return float(np.mean(misfits or 1)), weight

    def allow_for(self, lutetium: Templates, decays: float) -> None:
        """Mix in the crystals' own spectra. The `decays` that the run should hold are only a first guess."""
        source, own = self.shapes, self._smeared(lutetium.expected.true)
        # The weights that give lutetium each of many shares of the hits, which lie closest near 0 and 1.
        shares = MOST_LUTETIUM * np.sin(np.linspace(0, np.pi / 2, 500)) ** 2
        weights = shares / (1 - shares) * self.expected.hits.sum() / lutetium.expected.hits.sum()
        due = decays / lutetium.decays * lutetium.expected.hits.sum() / self.spectra.sum()
        # If most hits should be lutetium's and the digitiser kept them out, gains would settle on the wrong peaks.
        guesses = np.interp([due, 0] if due > 1 / 2 else [due], shares, weights)
        _, weight = min(self._likeliest(source, own, weights, guess) for guess in guesses)
        self.shapes = (source + np.float32(weight) * own) / np.float32(max(weight, 1))
        self.expected = self.expected.with_share_of(lutetium.expected, weight)
