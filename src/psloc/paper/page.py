"""The report that `reproduce` writes."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.optimize import curve_fit

from psloc.analyses.locate.cnn import Cnn
from psloc.analyses.locate.figures import map_figure
from psloc.analyses.locate.page import coverage_figure, fault_figure, score_table
from psloc.analyses.locate.scores import Columns, compare, line_residuals, score
from psloc.core.columns import Hits, numbers, true_positions
from psloc.core.options import CUTS, Cut
from psloc.data.dataset import Dataset
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.models.card import Model
from psloc.models.guard import model_for
from psloc.paper import figures as paper
from psloc.paper.figures import CUT_NAMES
from psloc.paper.findings import PUBLISHED, PUBLISHED_RATIO, Scored, check_findings
from psloc.physics.constants import ELECTRON_KEV, FWHM_PER_SIGMA
from psloc.readout.topview import pixels
from psloc.report.detector import detector_figure
from psloc.report.page import Page, as_csv, with_error
from psloc.report.style import isotope
from psloc.setup.detector import Detector

ASSUMPTIONS = {
    "Film": "Assumed: PEN, 0.1 mm thick and 14 mm square, with a 20 keV threshold and a σ of 25% at 50 keV.",
    "Aerogel": (
        "Assumed: none in the positrons' way. The paper gives no size, and its pile-up on the walls needs an open "
        "cavity."
    ),
    "z resolution": "Assumed: a σ of 10 mm at 511 keV. Only the posterior uses z.",
    "Caps": "The paper says the central 4 × 4, but 196 − 192 leaves 2 × 2.",
    "Size": "The paper says a 150 mm cube, but the array that it lists is 107 × 107 × 150 mm.",
    "Cuts": "They act on each pixel. >2σ drops the pixels above 511 keV + 2σ, and keeps the Compton deposits.",
    "Network": "Assumed: the filters, pooling and dense widths of Figure 6, which the paper does not give.",
}


class Outcome(NamedTuple):
    """All that was made for one source. `beyond` has the CNN and the posteriors, on the same events."""

    deposits: Dataset
    events: Dataset
    seed: int
    cnns: Mapping[Cut, Model]
    by_cut: Scored
    beyond: Mapping[str, Columns]


def _counts(source: str, outcome: Outcome) -> dict[str, Any]:
    detector, lit = outcome.events.provenance.detector, Counter[str]()
    for chunk in outcome.events.chunks():
        for cut in CUTS:
            lit[cut] += int(np.count_nonzero(np.diff(pixels(Hits.of(chunk), detector, cut).offsets)))
    positrons = np.count_nonzero(numbers(outcome.deposits.read(["true_photons"])["true_photons"]))
    return {
        "source": source,
        "decays": outcome.deposits.rows,
        "positrons": int(positrons),
        "triggered": outcome.events.rows,
        **lit,
    }


def _spectrum(outcome: Outcome, detector: Detector) -> dict[str, Any]:
    """The hits of triggered events, and a Gaussian on a straight line at 511 keV."""
    edges, triggered = np.arange(5, 1606, 10), outcome.events.read(["event"])["event"].combine_chunks()
    true = sum(
        np.histogram(Hits.of(chunk.filter(np.isin(chunk["event"], triggered))).energy_kev, edges)[0]
        for chunk in outcome.deposits.chunks()
    )
    smeared: Any = sum(np.histogram(Hits.of(chunk).energy_kev, edges)[0] for chunk in outcome.events.chunks())
    sigma, kev = detector.peak_sigma_kev, edges[:-1] + 5
    near = abs(kev - ELECTRON_KEV) < 2.5 * sigma

    def peak(x: np.ndarray, height: float, mean: float, sigma: float, level: float, slope: float) -> np.ndarray:
        return height * np.exp(-0.5 * ((x - mean) / sigma) ** 2) + level + slope * (x - ELECTRON_KEV)

    start = (smeared[near].max(), ELECTRON_KEV, sigma, 0, 0)
    best = curve_fit(peak, kev[near], smeared[near], start, np.sqrt(smeared[near] + 1), maxfev=20_000)[0]
    fit = {
        "mean_kev": best[1],
        "fwhm": FWHM_PER_SIGMA * abs(best[2]) / best[1],
        "kev": kev[near],
        "counts": peak(kev[near], *best),
    }
    return {"edges_kev": edges, "true": true, "smeared": smeared, "fit": fit}


def _add_tables(page: Page, results: dict[str, Any], sources: list[str]) -> None:
    found = {(row["source"], row["cut"], row["method"]): row for row in results["rmse"]}

    def rmse(source: str, cut: str, method: str) -> str:
        return with_error(found[source, cut, method]["rmse_mm"], found[source, cut, method]["error_mm"])

    names = {"cnn": "CNN", "kmeans": "k-means", "centre": "centre"}
    page.table(
        "Table 1. XY RMSE in mm for each cut, with bootstrap errors. Within a cut the methods share their test events.",
        [
            {"Cut": CUT_NAMES[cut]}
            | {f"{isotope(s)} {name}": rmse(s, cut, m) for s in sources for m, name in names.items()}
            for cut in CUTS
        ],
    )
    page.table(
        "Table 2. k-means beside the CNN with the >2σ cut, in mm. The published values belong to a film and aerogel "
        "that the paper does not describe, so a lower value here is no improvement.",
        [
            {
                "Source": isotope(s),
                "Always the centre": rmse(s, "upper", "centre"),
                "k-means": rmse(s, "upper", "kmeans"),
                "Published k-means": PUBLISHED[s]["kmeans"],
                "CNN": rmse(s, "upper", "cnn"),
                "Published CNN": PUBLISHED[s]["cnn"],
                "Ratio": f"{found[s, 'upper', 'kmeans']['rmse_mm'] / found[s, 'upper', 'cnn']['rmse_mm']:.2f}",
                "Published ratio": PUBLISHED_RATIO,
            }
            for s in sources
        ],
    )
    page.table(
        "Table 3. Events, and the images that each cut leaves with a lit pixel.",
        [
            {
                CUT_NAMES.get(key, key.capitalize()): isotope(n) if key == "source" else f"{n:,}"
                for key, n in row.items()
            }
            for row in results["counts"]
        ],
    )


def _example_event(detector: Detector, outcome: Outcome) -> Any:
    """The first decay whose positron crosses the cavity and whose photons are caught, replayed by the fast engine."""
    source = outcome.events.provenance.source
    assert source
    engine = FastEngine(Experiment(detector, source, "2gamma"), outcome.seed)
    chunk = engine(range(500))
    truth, hits = true_positions(chunk), Hits.of(chunk)
    event = int(np.argmax((abs(truth[:, :2]).max(axis=1) > 7) & (hits.sum(hits.energy_kev) > 2200)))
    return detector_figure(detector, Hits.of(chunk.slice(event, 1)), truth[event], engine.tracks(event))


def _add_figures(page: Page, outcomes: Mapping[str, Outcome], results: dict[str, Any]) -> None:
    detector = outcomes["Na22"].events.provenance.detector
    for source, outcome in outcomes.items():
        chunk = next(outcome.events.chunks())
        four = chunk.take(pa.array(np.sort(np.random.default_rng(outcome.seed).choice(len(chunk), 4, replace=False))))
        figure = paper.top_view_figure(Hits.of(four), numbers(four["event"]), detector)
        page.figure(f"figure1-{source}", f"Figure 1. Four random {isotope(source)} events under each cut.", figure)
    cnn = {source: {cut: scored["cnn"] for cut, scored in o.by_cut.items()} for source, o in outcomes.items()}
    caption = "Figure 2. The CNN's residuals. The bands are where the paper finds side peaks with the narrow cuts."
    page.figure("figure2", caption, paper.residual_figure(cnn))
    edges = np.arange(-20, 20.1, 0.5)
    for source in reversed(list(outcomes)):
        upper = outcomes[source].by_cut["upper"]
        points = {"Truth": (upper["cnn"]["true_x_mm"], upper["cnn"]["true_y_mm"])}
        points |= {name: (upper[m]["x_mm"], upper[m]["y_mm"]) for m, name in (("cnn", "CNN"), ("kmeans", "k-means"))}
        page.figure(
            f"figure3-{source}",
            f"Figure 3. XY maps for {isotope(source)}, with the >2σ cut.",
            map_figure({name: np.histogram2d(y, x, edges)[0] for name, (x, y) in points.items()}, edges),
        )
    caption = "Figure 4. The geometry, and the tracks of one ²²Na decay from the fast engine."
    page.figure("figure4", caption, _example_event(detector, outcomes["Na22"]))
    caption = (
        f"Figure 5. Spectra of triggered events, smeared to {detector.energy_fwhm:.0%} FWHM. The fit is a Gaussian "
        "on a line."
    )
    page.figure("figure5", caption, paper.spectrum_figure(results["spectra"], detector))
    layers = Cnn(outcomes["F18"].cnns["upper"].card).shapes()
    page.figure("figure6", "Figure 6. The network. Every layer but the last has ReLU.", paper.network_figure(layers))
    caption = "The loss curves. Each model keeps the weights of its best validation epoch."
    page.figure("losses", caption, paper.loss_figure(results["loss_curves"]))


def _add_posterior(page: Page, outcomes: Mapping[str, Outcome], results: dict[str, Any]) -> None:
    page.heading("Beyond the paper: a probability map for every event")
    page.text(
        "Two photons say almost nothing about the position along their line. The posterior model answers with a "
        "map, and can use what the top view discards: every deposit with the caps told apart (crystals), each hit's "
        "z (crystals+z), and the film's energy (hits). Four were trained briefly and for equally long on fresh "
        "events, to show what each input gains. The shipped one was trained for longer, on other events."
    )
    page.table("All rows of a source are on the same test events.", score_table(results["inputs"]))
    shipped = {isotope(row["source"]): row for row in results["inputs"] if row["method"] == "shipped posterior"}
    lines = {
        name: line_residuals(outcomes["F18"].beyond[m])
        for m, name in (("cnn", "¹⁸F CNN"), ("shipped", "¹⁸F posterior"))
    }
    page.figure(
        "coverage", "The shipped posterior. A calibrated one lies on zero at the left.", coverage_figure(shipped, lines)
    )
    trials = {
        isotope(s): model_for(o.events, "posterior", ("posterior",)).card.training["faults"]
        for s, o in outcomes.items()
    }
    page.figure(
        "faults", "The shipped posterior on a flawed readout, as measured when it was trained.", fault_figure(trials)
    )


def _ladder(source: str, beyond: Mapping[str, Columns]) -> list[dict[str, Any]]:
    named = {"centre": ("centre", None), "cnn": ("cnn", "image"), "shipped": ("shipped posterior", "hits")}
    rows = [named.get(name, ("posterior", name)) for name in beyond]
    labels = [{"source": source, "method": m, "inputs": i, "cut": "upper" if i == "image" else "none"} for m, i in rows]
    return compare(list(beyond.values()), labels)


def write_paper_report(folder: Path, settings: dict[str, Any], outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    detector = outcomes["Na22"].events.provenance.detector
    results: dict[str, Any] = {
        "settings": settings,
        "rmse": [
            {"source": source, "cut": cut, "method": method, **score(columns)}
            for source, outcome in outcomes.items()
            for cut, scored in outcome.by_cut.items()
            for method, columns in scored.items()
        ],
        "published": PUBLISHED,
        "counts": [_counts(*item) for item in outcomes.items()],
        "findings": check_findings({source: outcome.by_cut for source, outcome in outcomes.items()}),
        "inputs": [row for source, outcome in outcomes.items() for row in _ladder(source, outcome.beyond)],
        "spectra": {source: _spectrum(outcome, detector) for source, outcome in outcomes.items()},
        "loss_curves": {s: {cut: m.card.training["curve"] for cut, m in o.cnns.items()} for s, o in outcomes.items()},
        "assumptions": ASSUMPTIONS,
    }
    recipe = "the paper's recipe" if settings["paper_scale"] else "smaller batches and fewer epochs than the paper's"
    page = Page(
        "The KAPAE paper, reproduced",
        f"Jegal et al., Scientific Reports (2022), from {settings['events']:,} two-photon decays of each source, by "
        f"the {settings['engine']} engine with seed {settings['seed']}. The CNNs were trained with {recipe}.",
    )
    page.heading("Which findings hold")
    shown = [
        {key.capitalize(): row[key] for key in ("finding", "verdict", "measured", "test")}
        for row in results["findings"]
    ]
    page.table("Each is tested for both sources.", shown)
    page.heading("Tables")
    _add_tables(page, results, list(outcomes))
    page.heading("Figures")
    _add_figures(page, outcomes, results)
    _add_posterior(page, outcomes, results)
    page.heading("Assumptions")
    caption = "Every RMSE depends strongly on the film and the aerogel, since they decide where positrons stop."
    page.table(caption, [{"Subject": subject, "Our reading": text} for subject, text in ASSUMPTIONS.items()])
    page.files |= {"results.csv": as_csv(results["rmse"]), "counts.csv": as_csv(results["counts"])}
    page.write(folder, results, force=True)
    return results
