"""The events, models and positions that were made for one source, and the report's numbers from them."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import curve_fit

from psloc.analyses.locate.evaluate import Columns, compare, score
from psloc.core.columns import Hits, numbers, true_positions
from psloc.core.options import CUTS, Cut
from psloc.data.dataset import Dataset
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.models.card import Model
from psloc.paper.findings import Scored
from psloc.paper.result import MAP_EDGES_MM, CutScore, EventCounts, HitSpectrum, InputScore, PhotopeakFit
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from psloc.readout.topview import pixels
from psloc.setup.detector import Detector

_EDGES_KEV = np.arange(5, 1606, 10)
# Half the width of the photopeak's fit, in the detector's σ.
_FIT_SIGMAS = 2.5
# Figure 4 shows the first ²²Na decay, among these, that stops near a wall and leaves most of its 2,297 keV of photons.
_EXAMPLE_DECAYS, _EXAMPLE_REACH_MM, _EXAMPLE_KEV = range(500), 7, 2200


def _photopeak(kev: np.ndarray, height: float, mean: float, sigma: float, level: float, slope: float) -> np.ndarray:
    return height * np.exp(-0.5 * ((kev - mean) / sigma) ** 2) + level + slope * (kev - ELECTRON_KEV)


def _fit_photopeak(counts: np.ndarray, sigma_kev: float) -> PhotopeakFit:
    centres = (_EDGES_KEV[:-1] + _EDGES_KEV[1:]) // 2
    near = abs(centres - ELECTRON_KEV) < _FIT_SIGMAS * sigma_kev
    kev, start = centres[near], (counts[near].max(), ELECTRON_KEV, sigma_kev, 0, 0)
    best, _ = curve_fit(_photopeak, kev, counts[near], start, np.sqrt(counts[near] + 1), maxfev=20_000)
    _, mean, sigma, *_ = best
    return PhotopeakFit(mean_kev=mean, fwhm=FWHM_PER_SIGMA * abs(sigma) / mean, kev=kev, counts=_photopeak(kev, *best))


class Outcome(NamedTuple):
    """`by_inputs` has the centre, the CNN, a posterior for each kind of input and the shipped one, on shared events."""

    source: str
    seed: int
    deposits: Dataset
    events: Dataset
    cnns: Mapping[Cut, Model]
    by_cut: Scored
    by_inputs: Mapping[str, Columns]

    @property
    def detector(self) -> Detector:
        return self.events.provenance.detector

    def cut_scores(self) -> list[CutScore]:
        return [
            CutScore(source=self.source, cut=cut, method=method, **score(columns))
            for cut in CUTS
            for method, columns in self.by_cut[cut].items()
        ]

    def input_scores(self) -> list[InputScore]:
        named = {"centre": ("centre", None), "cnn": ("cnn", "image"), "shipped": ("shipped posterior", "hits")}
        labels = [
            {"source": self.source, "method": method, "inputs": inputs, "cut": "upper" if inputs == "image" else "none"}
            for method, inputs in (named.get(name, ("posterior", name)) for name in self.by_inputs)
        ]
        return [InputScore(**row) for row in compare(list(self.by_inputs.values()), labels)]

    def counts(self) -> EventCounts:
        lit = Counter[Cut]()
        for chunk in self.events.chunks():
            for cut in CUTS:
                lit[cut] += int(np.count_nonzero(np.diff(pixels(Hits.of(chunk), self.detector, cut).offsets)))
        return EventCounts(
            source=self.source,
            decays=self.deposits.rows,
            positrons=int(np.count_nonzero(numbers(self.deposits.read(["true_photons"])["true_photons"]))),
            triggered=self.events.rows,
            one_sigma=lit["1sigma"],
            two_sigma=lit["2sigma"],
            upper=lit["upper"],
            none=lit["none"],
        )

    def spectrum(self) -> HitSpectrum:
        numbered = self.events.read(["event"])["event"].combine_chunks()
        triggered = (chunk.filter(np.isin(chunk["event"], numbered)) for chunk in self.deposits.chunks())
        true, smeared = (
            np.sum([np.histogram(Hits.of(chunk).energy_kev, _EDGES_KEV)[0] for chunk in chunks], axis=0)
            for chunks in (triggered, self.events.chunks())
        )
        fit = _fit_photopeak(smeared, self.detector.peak_sigma_kev)
        return HitSpectrum(edges_kev=_EDGES_KEV.copy(), true=true, smeared=smeared, fit=fit)

    def maps(self) -> dict[str, np.ndarray]:
        """Histograms by y and x, with the >2σ cut."""
        cnn, kmeans = self.by_cut["upper"]["cnn"], self.by_cut["upper"]["kmeans"]
        points = {
            "Truth": (cnn["true_y_mm"], cnn["true_x_mm"]),
            "CNN": (cnn["y_mm"], cnn["x_mm"]),
            "k-means": (kmeans["y_mm"], kmeans["x_mm"]),
        }
        return {name: np.histogram2d(y, x, MAP_EDGES_MM)[0] for name, (y, x) in points.items()}

    def example_decay(self) -> tuple[Hits, np.ndarray, dict[str, np.ndarray]]:
        """Its hits, annihilation point and tracks. They are the fast engine's, since only that replays tracks."""
        experiment = Experiment.of(self.detector, self.source, decay="2gamma")
        chunk = Engine(experiment, self.seed)(_EXAMPLE_DECAYS)
        truth, hits = true_positions(chunk), Hits.of(chunk)
        is_at_wall = abs(truth[:, :2]).max(axis=1) > _EXAMPLE_REACH_MM
        event = int(np.argmax(is_at_wall & (hits.sum(hits.energy_kev) > _EXAMPLE_KEV)))
        return Hits.of(chunk.slice(event, 1)), truth[event], FastEngine(experiment, self.seed).tracks(event)
