"""Two simulations' distributions, overlaid."""

import numpy as np
from matplotlib.figure import Figure

from psloc.design.validate.gaps import OBSERVABLES, Histograms
from psloc.report.page import Rows
from psloc.report.style import BLUE, GREY, ORANGE, styled


@styled
def comparison_figure(first: Histograms, second: Histograms, names: tuple[str, str], gaps: Rows) -> Figure:
    figure = Figure((10, 10), layout="constrained")
    for part, (name, (label, edges)), row in zip(
        figure.subfigures(3, 3, squeeze=False).flat, OBSERVABLES.items(), gaps, strict=True
    ):
        top, bottom = part.subplots(2, 1, sharex=True, height_ratios=(2.5, 1))
        bottom.set(xlabel=label, ylabel="ratio", ylim=(0.6, 1.4))
        if row["gap"] is None:
            top.set_title("missing")
            continue
        a, b = first.counts[name], second.counts[name]
        # The span that holds all but a thousandth, in at most 200 bins.
        running = np.cumsum(a[1:-1] / a.sum() + b[1:-1] / b.sum())
        low, high = np.searchsorted(running, running[-1] * np.array([0.001, 0.999]))
        starts = np.arange(low, high + 1, 1 + (high - low) // 200)
        shown = np.append(edges[starts], edges[high + 1])
        ours, theirs = (np.add.reduceat(counts[1 : high + 2], starts) for counts in (a, b))
        top.stairs(theirs / b.sum(), shown, fill=True, color=ORANGE, alpha=0.45, label=names[1])
        top.stairs(ours / a.sum(), shown, color=BLUE, lw=0.9, label=names[0])
        top.set(ylabel="share per bin", title=f"gap {row['gap']:.4f}" + ("" if row["agrees"] else ": disagrees"))
        if ours.any() or theirs.any():
            top.set_yscale("log")
        both = (ours > 0) & (theirs > 0)
        ratio, error = ours[both] / theirs[both] * b.sum() / a.sum(), np.sqrt(1 / ours[both] + 1 / theirs[both])
        bottom.axhline(1, color=GREY, lw=0.8)
        bottom.errorbar((shown[1:] + shown[:-1])[both] / 2, ratio, ratio * error, fmt=".", ms=2, lw=0.5, color=BLUE)
    figure.axes[0].legend(fontsize=8)
    return figure
