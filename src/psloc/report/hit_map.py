"""A run's hits: where in the detector they fall, and their energies."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from psloc.geometry.crystals import CrystalTable
from psloc.report.style import panels, styled

# So few crystals get a bar each.
_MOST_BARS = 24
# Crystals share a cell of the map until it has this many hits on average, and a side has at most this many cells.
_LEAST_HITS, _MOST_CELLS = 25, 800
# Where the fullest cell has this many times the hits of a usual one, the scale is logarithmic.
_LOG_FROM = 8


def _cells(places: np.ndarray, widths: np.ndarray, together: int) -> tuple[np.ndarray, np.ndarray]:
    """Each crystal's cell along one side of the map, and the edges. Every second cell is a gap, mostly of no width."""
    centres, index = np.unique(places.round(3), return_inverse=True)
    together = max(together, math.ceil(len(centres) / _MOST_CELLS))
    half, firsts = float(np.median(widths)) / 2, np.arange(0, len(centres), together)
    edges = np.column_stack([centres[firsts] - half, np.append(centres[firsts[1:] - 1], centres[-1]) + half]).ravel()
    touching = np.flatnonzero(edges[2::2] - edges[1:-1:2] < 2 * half * together)
    edges[2 * touching + 1] = edges[2 * touching + 2] = (edges[2 * touching + 1] + edges[2 * touching + 2]) / 2
    return 2 * (index // together), edges


def _draw_map(axes: Axes, geometry: CrystalTable, counts: np.ndarray) -> None:
    """A ring unrolled or, where the crystals lie side by side across z, the view along it."""
    (x, y, z), (width, height, length) = geometry.centre_mm[geometry.exists].T, geometry.extent_mm[geometry.exists].T
    if any(lattice.hollow_mm or not lattice.radii_mm[0] for lattice in geometry.lattices):
        sides = (x, width), (y, height)
        axes.set(aspect="equal", xlabel="x (mm)", ylabel="y (mm)", title="Along the axis")
    else:
        first = np.degrees(
            min(one.angles_rad[0] + one.wedge_rad[0] - one.wedge_rad[1] / 2 for one in geometry.lattices)
        )
        angle = first + (np.degrees(np.arctan2(y, x)) - first) % 360
        sides = (angle, np.degrees(geometry.size_mm[:, 1] / np.hypot(x, y))), (z, length)
        axes.set(xlabel="angle about z (degrees)", ylabel="z (mm)", title="Unrolled")
        axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 3, 4.5, 6, 9, 10]))
    crowd = _LEAST_HITS / counts.mean()
    together = math.ceil(math.sqrt(crowd) if np.ptp(sides[1][0]) else crowd)
    (column, across), (row, up) = (_cells(*side, together) for side in sides)
    cell, shape = row * (len(across) - 1) + column, (len(up) - 1, len(across) - 1)
    hits, crystals = (np.bincount(cell, weights, math.prod(shape)).reshape(shape) for weights in (counts, None))
    mean = np.ma.masked_where(crystals == 0, hits / np.maximum(crystals, 1))
    is_steep = mean.max() > _LOG_FROM * np.median(mean[mean > 0].compressed())
    mesh = axes.pcolormesh(across, up, mean, norm=LogNorm() if is_steep else Normalize(0), rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label="hits per crystal")


@styled
def hit_map_figure(geometry: CrystalTable, counts: np.ndarray, spectrum: np.ndarray, edges_kev: np.ndarray) -> Figure:
    """`counts` are by crystal number."""
    counts, is_few = counts[geometry.exists], len(geometry.numbers) <= _MOST_BARS
    is_flat = is_few or geometry.lattices[0].hollow_mm
    figure, ((left, right),) = panels(1, 2, 3.8, width_ratios=(1, 1.2) if is_flat else (2, 1))
    figure.set_layout_engine("constrained", wspace=0.08)
    if is_few:
        left.bar(list(map(str, geometry.numbers)), counts, 0.6)
        left.set(xlabel="crystal", ylabel="hits", title="By crystal")
    else:
        _draw_map(left, geometry, counts)
    stop = np.flatnonzero(spectrum).max(initial=0) + 2
    right.stairs(spectrum[:stop], edges_kev[: stop + 1])
    right.set(xlabel="energy (keV)", ylabel=f"hits per {edges_kev[1] - edges_kev[0]:g} keV", title="Spectrum")
    right.set(yscale="log", xlim=(0, None))
    return figure
