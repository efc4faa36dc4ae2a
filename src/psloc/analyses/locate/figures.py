"""Figures of positions: their maps, an event's posterior, and their errors."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from psloc.analyses.locate.evaluate import REGION_SHARE
from psloc.analyses.locate.maps import Maps
from psloc.analyses.locate.results import LineResiduals, Score
from psloc.report.style import COLOURS, GREY, RED, panels, styled

SHOWN_SHARE = 0.9


@styled
def map_figure(maps: Mapping[str, np.ndarray], edges: np.ndarray) -> Figure:
    """Histograms by y and x, each under its title."""
    figure, grid = panels(1, len(maps), 3.4 if len(maps) > 2 else 4.4, sharex=True, sharey=True)
    figure.set_layout_engine("compressed")
    counts = list(maps.values())
    scale = LogNorm(1, max(np.max(counts), 2))
    for axes, title, values in zip(grid[0], maps, counts, strict=True):
        mesh = axes.pcolormesh(edges, edges, values, norm=scale, rasterized=True)
        axes.set(title=title, aspect="equal", xlabel="x (mm)", ylabel="y (mm)")
        axes.label_outer()
    figure.colorbar(mesh, ax=grid, label=f"events per {(edges[1] - edges[0]) ** 2:.2g} mm²")
    return figure


def draw_posterior(axes: Axes, maps: Maps, row: int) -> None:
    probability, density, x, y = maps.probability[row], maps.density(row), maps.x_edges_mm, maps.y_edges_mm
    mesh = axes.pcolormesh(x, y, density, cmap="Blues", rasterized=True)
    order = np.argsort(-density, axis=None)
    running = np.cumsum(probability.ravel()[order])
    rows, columns = np.unravel_index(order, density.shape)
    needed = np.searchsorted(running, REGION_SHARE) + 1
    look: dict[str, Any] = {"fill": False, "color": RED, "lw": 1.2 if needed < 60 else 0.4}
    for rank, (iy, ix) in enumerate(zip(rows[:needed], columns[:needed], strict=True)):
        label = None if rank else "68% region"
        axes.add_patch(Rectangle((x[ix], y[iy]), x[ix + 1] - x[ix], y[iy + 1] - y[iy], label=label, **look))
    if np.ptp(np.diff(x)) > 0:
        # Growing cells reach the rarest positrons, so the view is only of those that matter to this event.
        shown = slice(np.searchsorted(running, SHOWN_SHARE) + 1)
        middle = len(x) // 2
        reach = max(abs(cell[shown] + 0.5 - middle).max() for cell in (rows, columns))
        first, last = max(middle - int(reach) - 2, 0), min(middle + int(reach) + 2, len(x) - 1)
        axes.set(xlim=(x[first], x[last]), ylim=(y[first], y[last]))
    axes.set(aspect="equal", xlabel="x (mm)", ylabel="y (mm)", title="Posterior")
    axes.figure.colorbar(mesh, ax=axes, label="probability per mm²")


@styled
def posterior_figure(maps: Maps, rows: list[int]) -> Figure:
    figure, grid = panels(1, len(rows), 3)
    figure.set_layout_engine("compressed")
    for axes, row in zip(grid[0], rows, strict=True):
        draw_posterior(axes, maps, row)
        axes.set_title(f"Event {maps.event[row]}")
    grid[0, 0].legend()
    return figure


@styled
def rmse_figure(labels: Sequence[str], rows: Sequence[Score]) -> Figure:
    figure, ((axes,),) = panels(1, 1, 0.8 + 0.3 * len(rows))
    axes.barh(labels, [row.rmse_mm for row in rows], xerr=[row.error_mm for row in rows], height=0.6)
    axes.set_xlabel("XY RMSE (mm)")
    axes.invert_yaxis()
    return figure


@styled
def coverage_figure(rows: Mapping[str, Mapping[str, Any]], lines: Mapping[str, LineResiduals]) -> Figure:
    """The coverage curves of `rows`, and the residuals along and across the photons' line, each by its label."""
    figure, grid = panels(1, 3, 3.3)
    left, along, across = grid[0]
    left.axhline(0, color=GREY, lw=0.8)
    colour = dict(zip({**lines, **rows}, cycle(COLOURS)))
    for label, row in rows.items():
        level, covered = np.array([(float(level), covered) for level, covered in row["coverage"].items()]).T
        error = np.sqrt(level * (1 - level) / row["events"])
        left.errorbar(100 * level, 100 * (covered - level), 100 * error, marker="o", ms=3, c=colour[label], label=label)
    reach = max(3, *np.abs(left.get_ylim()))
    left.set(xlabel="nominal coverage (%)", ylabel="coverage error (points)", ylim=(-reach, reach), title="Coverage")
    span = 3 * max((residuals[0].std() for residuals in lines.values()), default=1)
    for label, residuals in lines.items():
        for axes, values in zip((along, across), residuals, strict=True):
            axes.hist(
                values, np.linspace(-span, span, 61), histtype="step", density=True, color=colour[label], label=label
            )
    for axes, title in ((along, "Along the photons' line"), (across, "Across it")):
        axes.set(xlabel="residual (mm)", ylabel="events per mm, normalised", title=title)
    for axes in (left, across):
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=7.5, loc="upper right" if axes is across else "upper left")
    return figure


@styled
def fault_figure(trials: Mapping[str, Sequence[Mapping[str, Any]]]) -> Figure:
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
