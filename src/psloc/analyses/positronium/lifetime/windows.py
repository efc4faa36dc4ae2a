"""The energy windows that tell a nuclide's prompt photon, which starts the clock, from a photon that stops it."""

import math
from collections import Counter
from typing import NamedTuple

from psloc.core.errors import InputError
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from psloc.physics.nuclides import Branch, Nuclide, nuclides
from psloc.setup.detector import Detector

Span = tuple[float, float]

# A level that lives longer than this would blur the clock, and so would every photon that follows it.
_LONGEST_LEVEL_S = 1e-10
# A photon that comes with a smaller share of the positrons is too rare to be a start.
_LEAST_SHARE = 0.005
# Cascades give false pairs at time zero. They matter from this ratio of cascades to prompt photons with a positron.
_MOST_CASCADES = 0.02
# In σ of the energy resolution: the reach of a window about its peak, and how far above the annihilation's the start
# window begins: by choice, to be clear of it, and at the least.
_PEAK_SIGMAS, _START_SIGMAS, _CLEAR_SIGMAS, _LEAST_SIGMAS = 2.5, 5.0, 4.0, 2.0
# Doppler broadening and rounding need this much, even at a perfect resolution.
_LEAST_SIGMA_KEV = 4.0
# A scintillator with no heavier element has Compton edges and no peaks. A backscattered photon leaves under this in it.
_HEAVIEST_IN_PLASTIC, _ABOVE_BACKSCATTER_KEV = 9, 200.0
# The readout's own window must let this share of a window's width through.
_LEAST_PASSED = 0.1


def _prompt_kev(nuclide: Nuclide, branch: Branch) -> list[float]:
    found = []
    for transition in nuclide.cascade(branch):
        if transition.half_life_s > _LONGEST_LEVEL_S:
            break
        found.append(transition.kev)
    return found


def prompt_photon(name: str) -> tuple[float, bool] | None:
    """The energy of the one that most often comes with a positron, and whether the nuclide has many cascades."""
    nuclide, percents = nuclides()[name], Counter[float]()
    with_positron = nuclide.positron_branches
    for branch in with_positron:
        percents.update(dict.fromkeys(_prompt_kev(nuclide, branch), branch.percent))
    if not percents or max(percents.values()) < _LEAST_SHARE * sum(branch.percent for branch in with_positron):
        return None
    ((kev, percent),) = percents.most_common(1)
    cascades = sum(branch.percent for branch in nuclide.branches if len(_prompt_kev(nuclide, branch)) > 1)
    return kev, cascades > _MOST_CASCADES * percent


def _compton_edge(kev: float) -> float:
    return kev * 2 * kev / (ELECTRON_KEV + 2 * kev)


class Windows(NamedTuple):
    """With `has_false_pairs`, the two photons of a cascade or of an annihilation can pass for a start and a stop.

    The prompt photon's peak begins at `peak_kev`, if the start window may be narrowed to it.
    """

    start_kev: Span
    stop_kev: Span
    has_false_pairs: bool
    peak_kev: float = math.inf

    @classmethod
    def of(cls, detector: Detector, nuclide: str | None, start_kev: Span | None, stop_kev: Span | None) -> "Windows":
        """Those that are not given suit the nuclide, and the worst energy resolution in the detector."""
        prompt = prompt_photon(nuclide) if nuclide else None
        if nuclide and not prompt:
            raise InputError(
                f"{nuclide} has no prompt photon that comes with a positron, so only a film can start the clock: "
                f"use {', '.join(name for name in nuclides() if prompt_photon(name))}"
            )
        fwhm = max(readout.energy_fwhm or 0 for readout in detector.readouts)
        is_plastic = [max(one.atoms_per_mm3) <= _HEAVIEST_IN_PLASTIC for one in detector.geometry.materials]

        def beyond(kev: float, sigmas: float) -> float:
            return round(kev + sigmas * max(fwhm * math.sqrt(ELECTRON_KEV * kev) / FWHM_PER_SIGMA, _LEAST_SIGMA_KEV))

        def above(kev: float, sigmas: float) -> float:
            """Beyond the most that a photon usually leaves. It may leave all even in plastic, if it scatters often."""
            return beyond(_compton_edge(kev) if all(is_plastic) else kev, sigmas)

        peak_kev = math.inf
        if start_kev is None:
            if prompt is None:
                raise InputError("the events do not say which nuclide they are from: give --start-kev LOW HIGH")
            start_kev = min(beyond(ELECTRON_KEV, _START_SIGMAS), above(prompt[0], 0)), above(prompt[0], _PEAK_SIGMAS)
            if not any(is_plastic):
                peak_kev = max(above(prompt[0], -_PEAK_SIGMAS), start_kev[0])
            if start_kev[0] < above(ELECTRON_KEV, _LEAST_SIGMAS):
                raise InputError(
                    f"at {fwhm:.0%} FWHM, the {prompt[0]:.0f} keV of {nuclide} can't be told from 511 keV: "
                    "to try all the same, give --start-kev LOW HIGH"
                )
        if stop_kev is None:
            low = _ABOVE_BACKSCATTER_KEV if all(is_plastic) else above(ELECTRON_KEV, -_PEAK_SIGMAS)
            stop_kev = low, min(above(ELECTRON_KEV, _PEAK_SIGMAS), start_kev[0])
        if not stop_kev[0] < stop_kev[1] <= start_kev[0]:
            raise InputError(
                "the start window, {:g} to {:g} keV, must lie above the stop window, ".format(*start_kev)
                + "{:g} to {:g} keV: give both --start-kev and --stop-kev".format(*stop_kev)
            )
        has_cascades = bool(prompt and prompt[1])
        found = cls(start_kev, stop_kev, has_cascades or start_kev[0] < beyond(ELECTRON_KEV, _CLEAR_SIGMAS), peak_kev)
        found._require_passed_by(detector)
        return found

    def _require_passed_by(self, detector: Detector) -> None:
        passed = [readout.window_kev or (0, math.inf) for readout in detector.readouts]
        for name, (low, high) in (("start", self.start_kev), ("stop", self.stop_kev)):
            if not any(min(most, high) - max(least, low) > _LEAST_PASSED * (high - low) for least, most in passed):
                raise InputError(
                    "the readout's window_kev = [{:g}, {:g}] has dropped the hits of the ".format(*passed[0])
                    + f"{name} window of {low:g} to {high:g} keV: digitize with a detector that has a wider "
                    "window_kev, and a coincidence_ns of some 40 or more"
                )

    def __str__(self) -> str:
        return "a start of {:g} to {:g} keV and a stop of {:g} to {:g} keV".format(*self.start_kev, *self.stop_kev)
