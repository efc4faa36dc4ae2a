"""Tables and figures of what `evaluate` measures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from psloc.report.page import Page, Rows, with_error
from psloc.report.style import GREY, panels, styled


def score_table(rows: Rows) -> list[dict[str, str]]:
    def shown(row: Mapping[str, Any]) -> dict[str, str]:
        return {
            "Source": row["source"],
            "Method": row["method"],
            "Inputs": row.get("inputs") or "",
            "Cut": row["cut"],
            "XY RMSE (mm)": with_error(row["rmse_mm"], row["error_mm"]),
            "Gain on the row above": with_error(row["gain"], row["gain_error"]) if "gain" in row else "",
            "Along / across the line (mm)": "{along_line_mm:.2f} / {across_line_mm:.2f}".format(**row)
            if "along_line_mm" in row
            else "",
            "68% area / the prior's (mm²)": "{area68_mm2:.1f} / {prior_area68_mm2}".format(**row)
            if "coverage" in row
            else "",
            "Events": f"{row['events']:,}",
        }

    return [shown(row) for row in rows]


@styled
def coverage_figure(
    rows: Mapping[str, Mapping[str, Any]], lines: Mapping[str, tuple[np.ndarray, np.ndarray]]
) -> Figure:
    """The coverage curves of `rows`, and the residuals along and across the photons' line, each by its label."""
    figure, grid = panels(1, 3, 3.3)
    left, along, across = grid[0]
    left.axhline(0, color=GREY, lw=0.8)
    for label, row in rows.items():
        level, covered = np.array([(float(level), covered) for level, covered in row["coverage"].items()]).T
        error = np.sqrt(level * (1 - level) / row["events"])
        left.errorbar(100 * level, 100 * (covered - level), 100 * error, marker="o", ms=3, label=label)
    reach = max(3, *np.abs(left.get_ylim()))
    left.set(
        xlabel="region's probability (%)", ylabel="covered − claimed (points)", ylim=(-reach, reach), title="Coverage"
    )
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


def evaluation_page(rows: Rows, lines: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Page:
    page = Page("Positions against the truth", "Tables of the same decays are scored on the same held-out events.")
    page.table("Errors are from a bootstrap. The first row always answers the centre.", score_table(rows))
    if lines:
        calibrated = {label: row for label, row in zip(labels(rows), rows, strict=True) if "coverage" in row}
        page.figure("coverage", "A calibrated posterior lies on zero.", coverage_figure(calibrated, lines))
    return page


def labels(rows: Rows) -> list[str]:
    return [f"{number}: {row['method']}, {row.get('inputs') or row['cut']}" for number, row in enumerate(rows, 1)]
