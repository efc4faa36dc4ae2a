"""The report that `reproduce` writes."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from psloc.analyses.locate.cnn import Cnn
from psloc.analyses.locate.evaluate import line_residuals
from psloc.analyses.locate.figures import coverage_figure, fault_figure
from psloc.analyses.locate.results import score_table
from psloc.core.columns import Hits, numbers
from psloc.core.options import CUTS
from psloc.paper import figures as paper
from psloc.paper.findings import PUBLISHED_RATIO
from psloc.paper.outcome import SOURCES, Outcome
from psloc.paper.result import CUT_NAMES, Reproduction
from psloc.report.detector import detector_figure
from psloc.report.page import Page, as_csv
from psloc.report.rounding import with_error
from psloc.report.style import isotope


def _add_tables(page: Page, result: Reproduction) -> None:
    found = {(row.source, row.cut, row.method): row for row in result.rmse}
    rmse = {case: with_error(row.rmse_mm, row.error_mm) for case, row in found.items()}
    names = {"cnn": "CNN", "kmeans": "k-means", "centre": "centre"}
    columns = {f"{isotope(source)} {names[method]}": (source, method) for source, method in product(SOURCES, names)}
    page.table(
        "Table 1. XY RMSE in mm for each cut, with bootstrap errors. Within a cut the methods share their test events.",
        [{"Cut": CUT_NAMES[cut]} | {name: rmse[s, cut, m] for name, (s, m) in columns.items()} for cut in CUTS],
    )
    page.table(
        "Table 2. k-means beside the CNN with the >2σ cut, in mm. The published values belong to a film and aerogel "
        "that the paper does not describe, so a lower value here is no improvement.",
        [
            {
                "Source": isotope(s),
                "Always the centre": rmse[s, "upper", "centre"],
                "k-means": rmse[s, "upper", "kmeans"],
                "Published k-means": result.published[s]["kmeans"],
                "CNN": rmse[s, "upper", "cnn"],
                "Published CNN": result.published[s]["cnn"],
                "Ratio": f"{found[s, 'upper', 'kmeans'].rmse_mm / found[s, 'upper', 'cnn'].rmse_mm:.2f}",
                "Published ratio": PUBLISHED_RATIO,
            }
            for s in SOURCES
        ],
    )
    counts = []
    for row in result.counts:
        cells = {CUT_NAMES.get(key, key.capitalize()): f"{count:,}" for key, count in row.items() if key != "source"}
        counts.append({"Source": isotope(row.source)} | cells)
    page.table("Table 3. Events, and the images that each cut leaves with a lit pixel.", counts)


def _add_figures(page: Page, outcomes: Mapping[str, Outcome], result: Reproduction) -> None:
    detector = outcomes["Na22"].detector
    for source, outcome in outcomes.items():
        chunk = next(outcome.events.chunks())
        four = chunk.take(np.sort(np.random.default_rng(outcome.seed).choice(len(chunk), 4, replace=False)))
        figure = paper.top_view_figure(Hits.of(four), numbers(four["event"]), detector)
        page.figure(f"figure1-{source}", f"Figure 1. Four random {isotope(source)} events under each cut.", figure)
    caption = "Figure 2. The CNN's residuals. The bands are where the paper finds side peaks with the narrow cuts."
    page.figure("figure2", caption, paper.residual_figure({source: o.by_cut for source, o in outcomes.items()}))
    for source in reversed(SOURCES):
        caption = f"Figure 3. XY maps for {isotope(source)}, with the >2σ cut."
        page.figure(f"figure3-{source}", caption, result.figure(source))
    caption = "Figure 4. The geometry, and the tracks of one ²²Na decay from the fast engine."
    page.figure("figure4", caption, detector_figure(detector, *outcomes["Na22"].example_decay()))
    fwhm = f"{detector.energy_fwhm:.0%}"
    caption = f"Figure 5. Spectra of triggered events, smeared to {fwhm} FWHM. The fit is a Gaussian on a line."
    page.figure("figure5", caption, paper.spectrum_figure(result.spectra, detector))
    layers = Cnn(outcomes["F18"].cnns["upper"].card).shapes()
    page.figure("figure6", "Figure 6. The network. Every layer but the last has ReLU.", paper.network_figure(layers))
    caption = "The loss curves. Each model keeps the weights of its best validation epoch."
    page.figure("losses", caption, paper.loss_figure(result.loss_curves))


def _add_posterior(page: Page, outcomes: Mapping[str, Outcome], result: Reproduction) -> None:
    page.heading("Beyond the paper: a probability map for every event")
    page.text(
        "Two photons say almost nothing about the position along their line. The posterior model answers with a "
        "map, and can use what the top view discards: every deposit with the caps told apart (crystals), each hit's "
        "z (crystals+z), and the film's energy (hits). Four were trained briefly and for equally long on fresh "
        "events, to show what each input gains. The shipped one was trained for longer, on other events."
    )
    page.table("All rows of a source are on the same test events.", score_table(result.inputs))
    shipped = {isotope(row.source): row for row in result.inputs if row.method == "shipped posterior"}
    cases = {"¹⁸F CNN": ("cnn", "image"), "¹⁸F posterior": ("shipped posterior", "hits")}
    lines = {name: line_residuals(outcomes["F18"].by_inputs[case]) for name, case in cases.items()}
    caption = "The shipped posterior's coverage error, which is zero if it is calibrated, and its residuals."
    page.figure("coverage", caption, coverage_figure(shipped, lines))
    trials = {isotope(source): outcome.shipped.card.training["faults"] for source, outcome in outcomes.items()}
    caption = "The shipped posterior on a flawed readout, as measured when it was trained."
    page.figure("faults", caption, fault_figure(trials))


def paper_page(result: Reproduction, outcomes: Mapping[str, Outcome]) -> Page:
    settings = result.settings
    recipe = "the paper's recipe" if settings.paper_scale else "smaller batches and fewer epochs than the paper's"
    page = Page(
        "The KAPAE paper, reproduced",
        f"Jegal et al., Scientific Reports (2022), from {settings.events:,} two-photon decays of each source, by "
        f"the {settings.engine} engine with seed {settings.seed}. The CNNs were trained with {recipe}.",
    )
    page.heading("Which findings hold")
    # A terminal is too narrow for the last two columns.
    wide = zip(result.table(), result.findings, strict=True)
    page.table("Each is tested for both sources.", [{**row, "measured": f.measured, "test": f.test} for row, f in wide])
    page.heading("Tables")
    _add_tables(page, result)
    page.heading("Figures")
    _add_figures(page, outcomes, result)
    _add_posterior(page, outcomes, result)
    page.heading("Assumptions")
    caption = "Every RMSE depends strongly on the film and the aerogel, since they decide where positrons stop."
    page.table(caption, [{"Subject": subject, "Our reading": text} for subject, text in result.assumptions.items()])
    page.files |= {"results.csv": as_csv(result.rmse), "counts.csv": as_csv(result.counts)}
    return page
