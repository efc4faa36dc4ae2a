"""The paper's figures, drawn from our events."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, Rectangle

from psloc.core.columns import Hits
from psloc.core.options import CUTS, Cut
from psloc.paper.findings import PUBLISHED_SIDE_PEAKS_MM, Scored
from psloc.paper.result import CUT_NAMES, HitSpectrum
from psloc.readout.topview import cut_window, top_views
from psloc.report.page import Rows
from psloc.report.style import BLUE, GREEN, GREY, ORANGE, RED, SKY, isotope, panels, styled
from psloc.setup.detector import Detector


@styled
def top_view_figure(hits: Hits, event: np.ndarray, detector: Detector) -> Figure:
    figure, grid = panels(len(CUTS), hits.rows, 8.6, sharex=True, sharey=True)
    half = detector.geometry.half_size_mm[0]
    top = top_views(hits, detector).max()
    for row, cut in zip(grid, CUTS, strict=True):
        for axes, view, number in zip(row, top_views(hits, detector, cut), event, strict=True):
            axes.set_facecolor("#EDEFF2")
            image = axes.imshow(
                np.ma.masked_equal(view, 0), origin="lower", extent=(-half, half, -half, half), vmin=0, vmax=top
            )
            axes.set(title=f"Event {number}, {CUT_NAMES[cut]}", xlabel="x (mm)", ylabel="y (mm)")
            axes.label_outer()
    figure.colorbar(image, ax=grid, label="energy (keV)", shrink=0.5)
    return figure


@styled
def residual_figure(scored: Mapping[str, Scored]) -> Figure:
    figure, grid = panels(len(scored), len(CUTS), 5, sharex=True, sharey=True)
    for row, (source, by_cut) in zip(grid, scored.items(), strict=True):
        for axes, (cut, by_method) in zip(row, by_cut.items(), strict=True):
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
def spectrum_figure(spectra: Mapping[str, HitSpectrum], detector: Detector) -> Figure:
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
def network_figure(layers: list[tuple[str, tuple[int, ...]]]) -> Figure:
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
def loss_figure(curves: Mapping[str, Mapping[Cut, Rows]]) -> Figure:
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
