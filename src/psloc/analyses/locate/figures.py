"""Maps in x and y: of many positions, and of one event's posterior."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from psloc.analyses.locate.maps import Maps
from psloc.analyses.locate.scores import REGION_SHARE
from psloc.report.style import RED, panels, styled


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
    probability = maps.probability[row]
    mesh = axes.pcolormesh(maps.x_edges_mm, maps.y_edges_mm, probability, cmap="Blues", rasterized=True)
    order = np.argsort(-probability, axis=None)
    needed = np.searchsorted(np.cumsum(probability.ravel()[order]), REGION_SHARE) + 1
    for rank, (iy, ix) in enumerate(zip(*np.unravel_index(order[:needed], probability.shape), strict=True)):
        corner, label = (maps.x_edges_mm[ix], maps.y_edges_mm[iy]), None if rank else "68% region"
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, color=RED, lw=1.2, label=label))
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
