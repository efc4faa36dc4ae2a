"""The page of `validate`: two simulations' distributions, overlaid."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from psloc.design.validate.gaps import OBSERVABLES, TOLERANCE, Gap, Histograms
from psloc.design.validate.validate import Validation
from psloc.report.page import Page
from psloc.report.style import BLUE, GREY, ORANGE, styled


@styled
def comparison_figure(samples: Mapping[str, Histograms], gaps: Sequence[Gap]) -> Figure:
    (first_name, first), (second_name, second) = samples.items()
    figure = Figure((10, 10), layout="constrained")
    for part, row in zip(figure.subfigures(3, 3, squeeze=False).flat, gaps, strict=True):
        label, edges = OBSERVABLES[row.observable]
        top, bottom = part.subplots(2, 1, sharex=True, height_ratios=(2.5, 1))
        bottom.set(xlabel=label, ylabel="ratio", ylim=(0.6, 1.4))
        if row.gap is None:
            top.set_title("missing")
            continue
        a, b = first.counts[row.observable], second.counts[row.observable]
        # The span that holds all but a thousandth, in at most 200 bins.
        running = np.cumsum(a[1:-1] / a.sum() + b[1:-1] / b.sum())
        low, high = np.searchsorted(running, running[-1] * np.array([0.001, 0.999]))
        starts = np.arange(low, high + 1, 1 + (high - low) // 200)
        shown = np.append(edges[starts], edges[high + 1])
        ours, theirs = (np.add.reduceat(counts[1 : high + 2], starts) for counts in (a, b))
        top.stairs(theirs / b.sum(), shown, fill=True, color=ORANGE, alpha=0.45, label=second_name)
        top.stairs(ours / a.sum(), shown, color=BLUE, lw=0.9, label=first_name)
        top.set(ylabel="share per bin", title=f"gap {row.gap:.4f}" + ("" if row.agrees else ": disagrees"))
        if ours.any() or theirs.any():
            top.set_yscale("log")
        both = (ours > 0) & (theirs > 0)
        ratio, error = ours[both] / theirs[both] * b.sum() / a.sum(), np.sqrt(1 / ours[both] + 1 / theirs[both])
        bottom.axhline(1, color=GREY, lw=0.8)
        bottom.errorbar((shown[1:] + shown[:-1])[both] / 2, ratio, ratio * error, fmt=".", ms=2, lw=0.5, color=BLUE)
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
