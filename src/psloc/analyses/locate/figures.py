"""Pictures of positions, and of how well they agree with the truth."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from psloc.report.style import panels, styled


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
