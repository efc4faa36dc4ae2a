"""The page of `lifetime`."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psloc.analyses.positronium.lifetime.faulty_channels import runs
from psloc.analyses.positronium.lifetime.model import LEAST_EXPECTED, Binned, residuals
from psloc.analyses.positronium.lifetime.text import component_rows, gaussian_rows, is_histogram, sentences
from psloc.report.page import Page, as_csv
from psloc.report.style import COLOURS, GREY, SKY, panels, styled

if TYPE_CHECKING:
    from psloc.analyses.positronium.lifetime.events import LifetimeFit

# The left panel's ends, in σ of the resolution from time zero.
_PEAK_SIGMAS = np.array([-7, 25])
# A panel sums channels until it has at most this many points.
_MOST_POINTS = 1000
# A histogram's counts beyond the range are shown as far as this many times its length.
_SHOWN_RANGES = 3


def _part_names(fit: "LifetimeFit") -> list[str]:
    lifetimes = [one["lifetime_ns"] for one in fit.results["components"]]
    names = [f"{1e3 * ns:.3g} ps" if ns < 1 else f"{ns:.3g} ns" for ns in lifetimes]
    return ["prompt", *names, "source", "background"]


def _shown(fit: "LifetimeFit") -> tuple[Binned, np.ndarray]:
    """The bins to draw, and the fit's parts in them, which are zero outside the range."""
    edges = np.array(fit.results["edges_ns"])
    if fit.whole is None:
        counts = np.array(fit.results["counts"])
        return Binned(edges, counts, 0, 0, used=np.ones(len(counts), bool)), fit.parts
    first, length = int(np.searchsorted(fit.whole.edges, edges[0])), len(edges) - 1
    filled = np.flatnonzero(fit.whole.counts)
    start = int(np.clip(filled[0], first - _SHOWN_RANGES * length, first))
    stop = int(np.clip(filled[-1] + 1, first + length, first + (1 + _SHOWN_RANGES) * length))
    return fit.whole.between(start, stop), np.pad(fit.parts, ((0, 0), (first - start, stop - first - length)))


def _draw(top: Axes, bottom: Axes, fit: "LifetimeFit", span: np.ndarray) -> None:
    """The spectrum between two times after time zero, over its pulls."""
    results, (data, parts) = fit.results, _shown(fit)
    edges, used = data.edges - results["zero_ns"], np.asarray(data.used)
    start = int(np.clip(np.searchsorted(edges, span[0]) - 1, 0, len(edges) - 2))
    stop = int(np.clip(np.searchsorted(edges, span[1]), start + 1, len(edges) - 1))
    # A point sums only channels that are all fitted, or all left out.
    even = np.arange(start, stop, -(-(stop - start) // _MOST_POINTS))
    cuts = np.unique(np.concatenate([even, [stop], runs(used).ravel().clip(start, stop)]))
    counts, parts = np.add.reduceat(data.counts[:stop], cuts[:-1]), np.add.reduceat(parts[:, :stop], cuts[:-1], axis=1)
    centres, fitted = (edges[cuts[1:]] + edges[cuts[:-1]]) / 2, used[cuts[:-1]]
    widths = np.diff(cuts if is_histogram(results) else edges[cuts])
    heights = np.maximum(counts, 1) / widths
    floor = heights[fitted].min(initial=heights.max()) / 4
    top.set(yscale="log", ylim=(floor, 2 * heights.max()), xlim=edges[[start, stop]])
    if not fitted.all():
        # Empty channels lie on the axis.
        left_out = np.maximum(counts / widths, floor)[~fitted]
        top.plot(centres[~fitted], left_out, "x", color=GREY, ms=3, mew=0.6, clip_on=False, label="left out")

    centres, counts, widths, parts = centres[fitted], counts[fitted], widths[fitted], parts[:, fitted]
    errors = np.sqrt(counts) / widths
    top.errorbar(centres, counts / widths, errors, fmt=".", color=SKY, ms=4, lw=0.5, zorder=1, label="counts")
    colours = cycle(colour for colour in COLOURS if colour != SKY)
    for name, part, whole in zip(_part_names(fit), parts, fit.parts, strict=True):
        if whole.sum() >= 1:
            line, colour = ("--", "black") if name == "background" else ("-", next(colours))
            top.plot(centres, part / widths, line, color=colour, lw=0.9, label=name)
    curve = parts.sum(axis=0) + LEAST_EXPECTED
    top.plot(centres, curve / widths, color="black", lw=0.9, label="fit")
    top.set_ylabel("counts per channel" if is_histogram(results) else "events per ns")
    bottom.axhline(0, color=GREY, lw=0.8)
    bottom.plot(centres, residuals(counts, curve), "k.", ms=2)
    bottom.set(xlabel="time (ns)", ylabel="residual (σ)")


@styled
def _figure(fit: "LifetimeFit") -> Figure:
    figure, grid = panels(2, 2, 5, sharex="col", height_ratios=(3, 1), width_ratios=(2, 3))
    _draw(grid[0, 0], grid[1, 0], fit, _PEAK_SIGMAS * fit.results["sigma_ns"])
    _draw(grid[0, 1], grid[1, 1], fit, np.array([-np.inf, np.inf]))
    grid[0, 1].legend(loc="upper left", bbox_to_anchor=(1, 1), title="Failed fit" if fit.results["failures"] else None)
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
