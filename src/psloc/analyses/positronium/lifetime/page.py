"""The page of `lifetime`."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psloc.analyses.positronium.lifetime.channels import runs
from psloc.analyses.positronium.lifetime.model import Binned, residuals
from psloc.analyses.positronium.lifetime.result import Lifetimes
from psloc.report.page import Page, as_csv
from psloc.report.style import COLOURS, GREY, SKY, panels, styled

# The left panel's ends, in σ of the resolution from time zero.
_PEAK_SIGMAS = np.array([-7, 25])
# A bench's range is mostly background, so its right panel has these ends, in the longest lifetime.
_TAIL_LIFETIMES = np.array([-3, 16])
# A panel sums channels until it has at most this many points.
_MOST_POINTS = 1000
# A histogram's counts beyond the range are shown as far as this many times its length.
_SHOWN_RANGES = 3


def _draw(top: Axes, bottom: Axes, result: Lifetimes, data: Binned, all_parts: np.ndarray, span: np.ndarray) -> None:
    """The spectrum between two times after time zero, over its pulls."""
    edges, used = data.edges - result.zero_ns, np.asarray(data.used)
    start = int(np.clip(np.searchsorted(edges, span[0]) - 1, 0, len(edges) - 2))
    stop = int(np.clip(np.searchsorted(edges, span[1]), start + 1, len(edges) - 1))
    # A point sums only channels that are all fitted, or all left out.
    even = np.arange(start, stop, -(-(stop - start) // _MOST_POINTS))
    cuts = np.unique(np.concatenate([even, [stop], runs(used).ravel().clip(start, stop)]))
    counts, parts = (np.add.reduceat(values[..., :stop], cuts[:-1], axis=-1) for values in (data.counts, all_parts))
    centres, fitted = (edges[cuts[1:]] + edges[cuts[:-1]]) / 2, used[cuts[:-1]]
    widths = np.diff(cuts if result.channel_ps else edges[cuts])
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
    lifetimes = [one.lifetime_ns for one in result.components]
    names = [f"{1e3 * ns:.3g} ps" if ns < 1 else f"{ns:.3g} ns" for ns in lifetimes]
    for name, part, whole_part in zip(["prompt", *names, "source", "background"], parts, all_parts, strict=True):
        if whole_part.sum() >= 1:
            line, colour = ("--", "black") if name == "background" else ("-", next(colours))
            top.plot(centres, part / widths, line, color=colour, lw=0.9, label=name)
    curve = parts.sum(axis=0)
    top.plot(centres, curve / widths, color="black", lw=0.9, label="fit")
    top.set_ylabel("counts per channel" if result.channel_ps else "events per ns")
    bottom.axhline(0, color=GREY, lw=0.8)
    bottom.plot(centres, residuals(counts, curve), "k.", ms=2)
    bottom.set(xlabel="time (ns)", ylabel="residual (σ)")


@styled
def lifetime_figure(result: Lifetimes, whole: Binned, parts: np.ndarray) -> Figure:
    first, length = int(np.searchsorted(whole.edges, result.edges_ns[0])), len(result.counts)
    filled = np.flatnonzero(whole.counts)
    start = int(np.clip(filled[0], first - _SHOWN_RANGES * length, first))
    stop = int(np.clip(filled[-1] + 1, first + length, first + (1 + _SHOWN_RANGES) * length))
    data, parts = whole.between(start, stop), np.pad(parts, ((0, 0), (first - start, stop - first - length)))
    figure, grid = panels(2, 2, 5, sharex="col", height_ratios=(3, 1), width_ratios=(2, 3))
    _draw(grid[0, 0], grid[1, 0], result, data, parts, _PEAK_SIGMAS * result.sigma_ns)
    is_trimmed = result.clock == "prompt" and result.converged
    span = _TAIL_LIFETIMES * (result.components[-1].lifetime_ns if is_trimmed else np.inf)
    _draw(grid[0, 1], grid[1, 1], result, data, parts, span)
    grid[0, 1].legend(loc="upper left", bbox_to_anchor=(1, 1), title="Failed fit" if result.failures else None)
    return figure


def lifetime_page(lead: str, result: Lifetimes) -> Page:
    page = Page("Lifetime spectrum", f"{lead}.")
    page.failed(result.failure)
    caption = "The components, with their statistical errors."
    if result.clock == "film":
        caption += (
            " The spectrum has each event's hit nearest to 511 keV, which favours two-photon decays, so intensities "
            "and shares are not those of all annihilations."
        )
    page.table(caption, result.table())
    page.text(" ".join(result.sentences()))
    if len(result.gaussians) > 1:
        page.table("The resolution's Gaussians.", [one.cells() for one in result.gaussians])
    caption = "The spectrum, the fit and its parts, from time zero: the peak on the left, the tail on the right."
    page.figure("lifetime", caption, result.figure())
    columns = {"start_ns": result.edges_ns[:-1], "stop_ns": result.edges_ns[1:]}
    columns |= {name: result[name] for name in ("counts", "curve", "residuals", "pulls")}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    page.files["spectrum.csv"] = as_csv(rows)
    return page
