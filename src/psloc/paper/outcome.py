"""The events, models and positions that were made for one source, and the report's numbers from them."""

import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import numpy as np
from scipy.optimize import curve_fit

from psloc.analyses.locate.evaluate import Columns, compare, held_out_in_common, score
from psloc.analyses.locate.locate import locate
from psloc.core.columns import Hits, numbers, true_positions
from psloc.core.options import CUTS, Cut, Inputs
from psloc.data.dataset import Dataset
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.engines.simulate import simulate
from psloc.models.card import TEST, Model, part_of
from psloc.models.matching import model_for
from psloc.models.train import train
from psloc.paper.result import MAP_EDGES_MM, CutScore, EventCounts, HitSpectrum, InputScore, PaperSettings, PhotopeakFit
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from psloc.readout.digitize import digitize
from psloc.readout.topview import pixels

SOURCES = ("Na22", "F18")
# The paper tests on so many events. Each posterior trains on so many times the CNNs' decays, fresh from the engine.
TEST_EVENTS, _FRESH_FACTOR = 100_000, 4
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


class Outcome:
    """Makes in `work` whatever is not there yet, and locates the test events by every method.

    `by_cut` has the scored columns by cut and method, and `by_inputs` by method and what it sees, on shared events.
    """

    def __init__(self, source: str, work: Path, settings: PaperSettings, threads: int) -> None:
        self.source = source
        self.seed = int(np.random.default_rng([settings.seed, SOURCES.index(source)]).integers(2**53))

        def kept(name: str, make: Callable[..., Any], *given: Any, **options: Any) -> Path:
            path = work / f"{source}-{name}"
            if not path.exists():
                logging.getLogger("psloc").info("Making %s", path.name)
                # With `force`, a training starts again if its checkpoint is of no use.
                make(*given, path, seed=self.seed, threads=threads, force=True, **options)
            return path

        def trained(name: str, data: Path | None, **options: Any) -> Model:
            return Model.load(kept(f"{name}.safetensors", train, data, try_faults=False, check=False, **options))

        def scored(methods: dict[Any, Any], cut: Cut | None = None) -> dict[Any, Columns]:
            located = [Dataset(locate(test, method=method, cut=cut, threads=threads)) for method in methods.values()]
            return dict(zip(methods, held_out_in_common(located), strict=True))

        deposits = kept("deposits.parquet", simulate, source, settings.events, engine=settings.engine, decay="2gamma")
        events = kept("events.parquet", digitize, deposits)
        self.deposits, self.events = Dataset(deposits), Dataset(events)
        self.detector, table = self.events.provenance.detector, self.events.read()
        test = table.filter(part_of(numbers(table["event"]), self.seed) == TEST).slice(0, TEST_EVENTS)

        recipe = "paper" if settings.paper_scale else "quick"
        self.cnns = {cut: trained(f"cnn-{cut}", events, model="cnn", cut=cut, recipe=recipe) for cut in CUTS}
        baselines = {"centre": "centre", "kmeans": "kmeans"}
        self.by_cut = {cut: scored({**baselines, "cnn": cnn}, cut) for cut, cnn in self.cnns.items()}

        self.shipped = model_for(self.events, "posterior", ("posterior",))
        methods = {("centre", None): "centre", ("cnn", "image"): self.cnns["upper"]}
        for inputs in get_args(Inputs):
            fresh = {"source": source, "decays": _FRESH_FACTOR * settings.events, "inputs": inputs}
            methods["posterior", inputs] = trained(f"posterior-{inputs}", None, **fresh)
        self.by_inputs = scored(methods | {("shipped posterior", "hits"): self.shipped})

    def cut_scores(self) -> list[CutScore]:
        return [
            CutScore(source=self.source, cut=cut, method=method, **score(columns))
            for cut in CUTS
            for method, columns in self.by_cut[cut].items()
        ]

    def input_scores(self) -> list[InputScore]:
        labels = [
            {"source": self.source, "method": method, "inputs": inputs, "cut": "upper" if inputs == "image" else "none"}
            for method, inputs in self.by_inputs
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
