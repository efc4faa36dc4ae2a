"""The page of `validate`: two simulations' distributions, overlaid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from psloc.design.validate.gaps import EVEN_UP_TO_NS, OBSERVABLES, TIME, TOLERANCE, Gap, Histograms, padded
from psloc.design.validate.validate import Validation
from psloc.report.page import Page
from psloc.report.style import BLUE, GREY, ORANGE, styled

MOST_BINS = 120


def _panel(part: Any, samples: Mapping[str, Histograms], row: Gap) -> None:
    """The two distributions, over their ratio."""
    (first_name, first), (second_name, second) = samples.items()
    (label, edges), (first_total, second_total) = OBSERVABLES[row.observable], row.sizes
    a, b = (counts[1 : len(edges)] for counts in padded(first.counts[row.observable], second.counts[row.observable]))
    # The span that holds all but a thousandth at each end, in bins that are joined until there are few enough.
    running = np.cumsum(a / first_total + b / second_total)
    low, high = np.searchsorted(running, running[-1] * np.array([0.001, 0.999]))
    joined = 1 + (high - low) // MOST_BINS
    starts = np.arange(low, high + 1, joined)
    shown = edges[np.append(starts, min(starts[-1] + joined, len(edges) - 1))]
    ours, theirs = (np.add.reduceat(counts[: starts[-1] + joined], starts) for counts in (a, b))

    top, bottom = part.subplots(2, 1, sharex=True, height_ratios=(2.5, 1))
    top.stairs(theirs / second_total, shown, fill=True, color=ORANGE, alpha=0.45, label=second_name)
    top.stairs(ours / first_total, shown, color=BLUE, lw=0.9, label=first_name)
    top.set(ylabel="share per bin", title=f"gap {row.gap:.4f}" + ("" if row.agrees else ": disagrees"))
    filled = np.r_[ours[ours > 0] / first_total, theirs[theirs > 0] / second_total]
    if filled.max() > 10 * filled.min():
        top.set_yscale("log")
    both = (ours > 0) & (theirs > 0)
    ratio, error = ours[both] / theirs[both] * second_total / first_total, np.sqrt(1 / ours[both] + 1 / theirs[both])
    bottom.axhline(1, color=GREY, lw=0.8)
    bottom.errorbar((shown[1:] + shown[:-1])[both] / 2, ratio, ratio * error, fmt=".", ms=2, lw=0.5, color=BLUE)
    bottom.set(xlabel=label, ylabel="ratio", ylim=(0.6, 1.4))
    if row.observable == TIME and shown[-1] > 4 * EVEN_UP_TO_NS:
        bottom.set_xscale("symlog", linthresh=1, linscale=0.5)
        bottom.set_xlim(shown[0], shown[-1])
    else:
        bottom.locator_params("x", nbins=5, integer=row.observable != TIME, min_n_ticks=1)


@styled
def comparison_figure(samples: Mapping[str, Histograms], gaps: Sequence[Gap]) -> Figure:
    """A panel for each observable that both samples have, and that lies within its edges."""

    def has_content(name: str) -> bool:
        return any(sample.counts[name][1 : len(OBSERVABLES[name].edges)].any() for sample in samples.values())

    drawn = [row for row in gaps if all(row.sizes) and has_content(row.observable)]
    columns = 4 if len(drawn) > 9 else 3
    rows = -(-len(drawn) // columns)
    figure = Figure((3.3 * columns, 3.2 * rows), layout="constrained")
    for part, row in zip(figure.subfigures(rows, columns, squeeze=False).flat, drawn, strict=False):
        _panel(part, samples, row)
    figure.axes[0].legend(fontsize=8)
    return figure


def validation_page(result: Validation, lead: str, names: Sequence[str]) -> Page:
    page = Page(f"The two simulations {'agree' if result.agrees else 'disagree'}", lead)
    if speed := result.speed:
        page.text(
            f"On one core the fast engine does {speed.fast_per_s:,.0f} decays a second, which is "
            f"{speed.ratio:.0f} times Geant4's {speed.geant4_per_s:,.0f} with its standard list and a 0.7 mm "
            "cut. The distributions are from its option 4 list with a 0.1 mm cut."
        )
    page.table(
        f"A gap is the largest difference between two cumulative distributions. {TOLERANCE} is allowed, and in "
        f"quadrature what chance gives with {result.decays[0]:,} and {result.decays[1]:,} decays.",
        result.table(),
    )
    caption = f"True values over all decays. Each ratio is the {' over '.join(names)}."
    page.figure("distributions", caption, result.figure())
    return page
