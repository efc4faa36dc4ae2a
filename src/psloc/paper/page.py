"""The report that `reproduce` writes: the paper's tables and figures, from our events."""

from collections.abc import Mapping
from itertools import product

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Rectangle

from psloc.analyses.locate.cnn import Cnn
from psloc.analyses.locate.evaluate import line_residuals
from psloc.analyses.locate.figures import coverage_figure, fault_figure
from psloc.analyses.locate.results import score_table
from psloc.core.columns import Hits, numbers
from psloc.core.options import CUTS, Cut
from psloc.paper.findings import PUBLISHED_RATIO, PUBLISHED_SIDE_PEAKS_MM
from psloc.paper.outcome import SOURCES, Outcome
from psloc.paper.result import CUT_NAMES, HitSpectrum, Reproduction
from psloc.readout.topview import cut_window, top_views
from psloc.report.detector import detector_figure
from psloc.report.page import Page, Rows, as_csv
from psloc.report.result import with_error
from psloc.report.style import BLUE, GREEN, GREY, ORANGE, RED, SKY, isotope, panels, styled
from psloc.setup.detector import Detector


@styled
def _top_view_figure(outcome: Outcome) -> Figure:
    chunk, detector = next(outcome.events.chunks()), outcome.detector
    four = chunk.take(np.sort(np.random.default_rng(outcome.seed).choice(len(chunk), 4, replace=False)))
    figure, grid = panels(len(CUTS), len(four), 8.6, sharex=True, sharey=True)
    hits, half = Hits.of(four), detector.geometry.half_size_mm[0]
    top = top_views(hits, detector).max()
    for row, cut in zip(grid, CUTS, strict=True):
        for axes, view, number in zip(row, top_views(hits, detector, cut), numbers(four["event"]), strict=True):
            axes.set_facecolor("#EDEFF2")
            image = axes.imshow(
                np.ma.masked_equal(view, 0), origin="lower", extent=(-half, half, -half, half), vmin=0, vmax=top
            )
            axes.set(title=f"Event {number}, {CUT_NAMES[cut]}", xlabel="x (mm)", ylabel="y (mm)")
            axes.label_outer()
    figure.colorbar(image, ax=grid, label="energy (keV)", shrink=0.5)
    return figure


@styled
def _residual_figure(outcomes: Mapping[str, Outcome]) -> Figure:
    figure, grid = panels(len(outcomes), len(CUTS), 5, sharex=True, sharey=True)
    for row, (source, outcome) in zip(grid, outcomes.items(), strict=True):
        for axes, (cut, by_method) in zip(row, outcome.by_cut.items(), strict=True):
            for axis in "xy":
                residual = by_method["cnn"][f"{axis}_mm"] - by_method["cnn"][f"true_{axis}_mm"]
                axes.hist(residual, np.arange(-15.125, 15.2, 0.25), histtype="step", density=True, label=axis)
            for sign in (-1, 1):
                axes.axvspan(*np.multiply(sign, PUBLISHED_SIDE_PEAKS_MM), color=GREY, alpha=0.12, lw=0)
            axes.set(title=f"{isotope(source)}, {CUT_NAMES[cut]}", xlabel="CNN − truth (mm)", ylabel="share per mm")
            axes.label_outer()
    grid[0, 0].legend()
    return figure


@styled
def _spectrum_figure(spectra: Mapping[str, HitSpectrum], detector: Detector) -> Figure:
    figure, grid = panels(len(spectra), 2, 5.6, sharex=True)
    bands: dict[Cut, float] = {"2sigma": 0.15, "1sigma": 0.3}
    for (before, after), (source, spectrum) in zip(grid, spectra.items(), strict=True):
        edges, fit = spectrum.edges_kev, spectrum.fit
        before.stairs(spectrum.true, edges, color=BLUE)
        before.set(title=f"{isotope(source)}, before smearing", yscale="log")
        for cut, alpha in bands.items():
            after.axvspan(*cut_window(detector, cut), color=SKY, alpha=alpha, lw=0, label=CUT_NAMES[cut])
        after.stairs(spectrum.smeared, edges, color=BLUE)
        label = f"Gaussian: {fit.mean_kev:.0f} keV, {fit.fwhm:.1%} FWHM"
        after.plot(fit.kev, fit.counts, color=RED, label=label)
        after.set_title(f"{isotope(source)}, after smearing")
        after.legend()
        for axes in (before, after):
            axes.set(xlabel="energy in a crystal (keV)", ylabel="hits per 10 keV")
    return figure


@styled
def _network_figure(layers: list[tuple[str, tuple[int, ...]]]) -> Figure:
    """From each layer's name and the shape of its output: a stack of sheets for images, and a bar for a vector."""
    figure, grid = panels(1, 1, 2.2)
    axes = grid[0, 0]
    for place, (name, shape) in enumerate(layers):
        if len(shape) == 3:
            side = 0.5 * shape[1] / layers[0][1][1]
            for sheet in np.linspace(0.08, -0.08, min(shape[0], 6)) if shape[0] > 1 else [0.0]:
                corner = (place - side / 2 + sheet, sheet - side / 2)
                axes.add_patch(Rectangle(corner, side, side, facecolor=SKY, edgecolor="white"))
        else:
            height = 0.1 + 0.08 * np.log2(shape[0])
            axes.add_patch(FancyBboxPatch((place - 0.04, -height / 2), 0.08, height, "round,pad=0.02", color=ORANGE))
        axes.text(place, 0.45, name, ha="center")
        axes.text(place, -0.55, " × ".join(map(str, shape)), ha="center", color=GREY)
        if place:
            axes.annotate("", (place - 0.38, 0), (place - 0.62, 0), arrowprops={"arrowstyle": "->", "color": GREY})
    axes.set(xlim=(-0.5, len(layers) - 0.5), ylim=(-0.65, 0.75), aspect="equal")
    axes.axis("off")
    return figure


@styled
def _loss_figure(curves: Mapping[str, Mapping[Cut, Rows]]) -> Figure:
    figure, grid = panels(len(curves), len(CUTS), 4.6)
    for row, (source, by_cut) in zip(grid, curves.items(), strict=True):
        for axes, (cut, curve) in zip(row, by_cut.items(), strict=True):
            epoch = [point["round"] for point in curve]
            for name, colour in (("training", BLUE), ("validation", ORANGE)):
                axes.plot(epoch, [point[f"{name}_loss"] for point in curve], ".-", color=colour, label=name)
            best = min(curve, key=lambda point: point["validation_loss"])
            axes.axvline(best["round"], color=GREEN, lw=0.8, ls=":", label="kept")
            title = f"{isotope(source)}, {CUT_NAMES[cut]}: MAE {best['validation_mae']:.2f} mm"
            axes.set(title=title, xlabel="epoch", ylabel="MSE (mm²)")
    grid[0, 0].legend()
    return figure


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
        caption = f"Figure 1. Four random {isotope(source)} events under each cut."
        page.figure(f"figure1-{source}", caption, _top_view_figure(outcome))
    caption = "Figure 2. The CNN's residuals. The bands are where the paper finds side peaks with the narrow cuts."
    page.figure("figure2", caption, _residual_figure(outcomes))
    for source in reversed(SOURCES):
        caption = f"Figure 3. XY maps for {isotope(source)}, with the >2σ cut."
        page.figure(f"figure3-{source}", caption, result.figure(source))
    caption = "Figure 4. The geometry, and the tracks of one ²²Na decay from the fast engine."
    page.figure("figure4", caption, detector_figure(detector, *outcomes["Na22"].example_decay()))
    fwhm = f"{detector.energy_fwhm:.0%}"
    caption = f"Figure 5. Spectra of triggered events, smeared to {fwhm} FWHM. The fit is a Gaussian on a line."
    page.figure("figure5", caption, _spectrum_figure(result.spectra, detector))
    layers = Cnn(outcomes["F18"].cnns["upper"].card).shapes()
    page.figure("figure6", "Figure 6. The network. Every layer but the last has ReLU.", _network_figure(layers))
    caption = "The loss curves. Each model keeps the weights of its best validation epoch."
    page.figure("losses", caption, _loss_figure(result.loss_curves))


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
