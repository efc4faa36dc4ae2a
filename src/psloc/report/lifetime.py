"""The page of `lifetime`."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psloc.positronium.lifetime_model import residuals
from psloc.report.lifetime_text import component_rows, gaussian_rows, is_histogram, sentences
from psloc.report.page import Page, as_csv
from psloc.report.style import COLOURS, GREY, panels, styled

if TYPE_CHECKING:
    from psloc.positronium.lifetime import LifetimeFit

# The left panel's ends, in σ of the resolution from time zero.
_PEAK_SIGMAS = np.array([-7, 25])
# A panel sums channels until it has at most this many points.
_MOST_POINTS = 1000


def _named_parts(fit: "LifetimeFit") -> list[tuple[str, np.ndarray]]:
    lifetimes = [one["lifetime_ns"] for one in fit.results["components"]]
    names = [f"{1e3 * ns:.3g} ps" if ns < 1 else f"{ns:.3g} ns" for ns in lifetimes]
    return list(zip(["prompt", *names, "source", "background"], fit.parts, strict=True))


def _draw(top: Axes, bottom: Axes, fit: "LifetimeFit", span: np.ndarray) -> None:
    """The spectrum between two times after time zero, over its pulls."""
    results = fit.results
    edges = np.array(results["edges_ns"]) - results["zero_ns"]
    start = int(np.clip(np.searchsorted(edges, span[0]) - 1, 0, len(edges) - 2))
    stop = int(np.clip(np.searchsorted(edges, span[1]), start + 1, len(edges) - 1))
    cuts = np.append(np.arange(start, stop, -(-(stop - start) // _MOST_POINTS)), stop)

    def summed(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.asarray(values)[:stop], cuts[:-1])

    counts, curve, centres = (
        summed(results["counts"]),
        summed(results["curve"]),
        (edges[cuts[1:]] + edges[cuts[:-1]]) / 2,
    )
    widths = np.diff(cuts if is_histogram(results) else edges[cuts])
    top.errorbar(
        centres, counts / widths, np.sqrt(counts) / widths, fmt=".", color=GREY, alpha=0.6, ms=4, lw=0.5, zorder=1
    )
    colours = iter(COLOURS * 2)
    for name, part in _named_parts(fit):
        if part.sum() >= 1:
            line, colour = ("--", GREY) if name == "background" else ("-", next(colours))
            top.plot(centres, summed(part) / widths, line, color=colour, lw=0.9, label=name)
    top.plot(centres, curve / widths, color="black", lw=0.9, label="fit")
    heights = np.maximum(counts, 1) / widths
    top.set(yscale="log", ylim=(heights.min() / 4, 2 * heights.max()), xlim=edges[[start, stop]])
    top.set_ylabel("counts per channel" if is_histogram(results) else "events per ns")
    bottom.axhline(0, color=GREY, lw=0.8)
    bottom.plot(centres, residuals(counts, curve), "k.", ms=2)
    bottom.set(xlabel="time (ns)", ylabel="residual (σ)")


@styled
def _figure(fit: "LifetimeFit") -> Figure:
    figure, grid = panels(2, 2, 5, sharex="col", height_ratios=(3, 1), width_ratios=(2, 3))
    _draw(grid[0, 0], grid[1, 0], fit, _PEAK_SIGMAS * fit.results["sigma_ns"])
    _draw(grid[0, 1], grid[1, 1], fit, np.array([-np.inf, np.inf]))
    grid[0, 1].legend(loc="upper right", title="Failed fit" if fit.results["failures"] else None)
    return figure


def _spectrum_csv(fit: "LifetimeFit") -> bytes:
    results = fit.results
    columns = {"start_ns": results["edges_ns"][:-1], "stop_ns": results["edges_ns"][1:]}
    columns |= {name: results[name] for name in ("counts", "curve", "residuals", "pulls")}
    return as_csv([dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])


def lifetime_page(lead: str, fit: "LifetimeFit") -> Page:
    results = fit.results
    page = Page("Lifetime spectrum: the fit failed" if results["failures"] else "Lifetime spectrum", f"{lead}.")
    for failure in results["failures"]:
        page.text(f"{failure[0].upper()}{failure[1:]}{'' if failure.endswith('?') else '.'}")
    if results["failures"]:
        page.text("The values below show where the fit ended. They are not results, and must not be quoted.")
    caption = "The components, with their statistical errors."
    if not is_histogram(results):
        caption += (
            " The spectrum has each event's hit nearest to 511 keV, which favours two-photon decays, so intensities "
            "and shares are not those of all annihilations."
        )
    page.table(caption, component_rows(results))
    page.text(" ".join(sentences(results)))
    if len(results["gaussians"]) > 1:
        page.table("The resolution's Gaussians.", gaussian_rows(results))
    caption = "The spectrum, the fit and its parts, from time zero: the peak on the left, the whole range on the right."
    page.figure("lifetime", caption, _figure(fit))
    page.files["spectrum.csv"] = _spectrum_csv(fit)
    return page
