"""The page and figures of what `evaluate` measures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from psloc.analyses.locate.results import Evaluation, LineResiduals
from psloc.report.page import Page, Rows
from psloc.report.style import GREY, panels, styled


@styled
def coverage_figure(rows: Mapping[str, Mapping[str, Any]], lines: LineResiduals) -> Figure:
    """The coverage curves of `rows`, and the residuals along and across the photons' line, each by its label."""
    figure, grid = panels(1, 3, 3.3)
    left, along, across = grid[0]
    left.axhline(0, color=GREY, lw=0.8)
    for label, row in rows.items():
        level, covered = np.array([(float(level), covered) for level, covered in row["coverage"].items()]).T
        error = np.sqrt(level * (1 - level) / row["events"])
        left.errorbar(100 * level, 100 * (covered - level), 100 * error, marker="o", ms=3, label=label)
    reach = max(3, *np.abs(left.get_ylim()))
    left.set(xlabel="nominal coverage (%)", ylabel="coverage error (points)", ylim=(-reach, reach), title="Coverage")
    span = 3 * max((residuals[0].std() for residuals in lines.values()), default=1)
    for label, residuals in lines.items():
        for axes, values in zip((along, across), residuals, strict=True):
            axes.hist(values, np.linspace(-span, span, 61), histtype="step", density=True, label=label)
    for axes, title in ((along, "Along the photons' line"), (across, "Across it")):
        axes.set(xlabel="residual (mm)", ylabel="events per mm, normalised", title=title)
    for axes in (left, across):
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=7.5, loc="upper right" if axes is across else "upper left")
    return figure


@styled
def fault_figure(trials: Mapping[str, Rows]) -> Figure:
    """For each labelled model, its RMSE against gain spread, threshold and dead crystals."""
    figure, grid = panels(1, 3, 3, sharey=True)
    for axes, fault in zip(grid[0], ("gain spread", "threshold, keV", "share of dead crystals"), strict=True):
        for label, rows in trials.items():
            points = [(row["size"], row["rmse_mm"]) for row in rows if row["fault"] in ("none", fault)]
            axes.plot(*zip(*points, strict=True), marker="o", ms=3, label=label)
        axes.set_xlabel(fault.replace(", keV", " (keV)"))
    grid[0, 0].set_ylabel("XY RMSE (mm)")
    grid[0, 0].legend()
    return figure


def evaluation_page(result: Evaluation) -> Page:
    page = Page("Positions against the truth", "Tables of the same decays are scored on the same held-out events.")
    page.table("Errors are from a bootstrap. The first row always answers the centre.", result.table())
    if figure := result.figure():
        page.figure("coverage", "Coverage error is observed minus nominal: zero for a calibrated posterior.", figure)
    return page
