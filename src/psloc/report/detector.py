"""Pictures of a detector, and of one event in it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from psloc.analyses.locate.locate import Maps
from psloc.analyses.locate.scores import REGION_SHARE
from psloc.core.columns import Hits
from psloc.report.style import BLUE, GREEN, ORANGE, RED, SKY, panels, styled
from psloc.setup.detector import Detector

_TRACKS = {"photon": GREEN, "electron": RED, "positron": BLUE}
_NAMES = "xyz"


def _draw_section(axes: Axes, detector: Detector, across: int, up: int) -> None:
    """The detector seen along z, or cut through its axis."""
    geometry = detector.geometry
    hidden = 3 - across - up
    shown = geometry.exists & (geometry.centre_mm[:, hidden] >= 0)
    if hidden != 2:
        shown &= geometry.centre_mm[:, hidden] < 0.75 * detector.geometry.pitch_mm
    half = geometry.extent_mm[shown][:, None, [across, up]] / 2
    corners = geometry.centre_mm[shown][:, None, [across, up]] + half * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
    faces = np.where(geometry.one_sensor[shown], "#D3D8DE", "#EDEFF2")
    axes.add_collection(PolyCollection(list(corners), facecolors=list(faces), edgecolors="#B4BBC4", linewidths=0.4))
    side, film, (low, high) = detector.trigger.side_mm, detector.film_half_mm, detector.stack_z_mm
    if across == 2 and high - low > 2 * film:
        axes.add_patch(Rectangle((low, -side / 2), high - low, side, color=SKY, alpha=0.35, lw=0, label="aerogel"))
    if film:
        box = (-film, 2 * film) if across == 2 else (-side / 2, side)
        axes.add_patch(Rectangle((box[0], -side / 2), box[1], side, fill=across == 2, color=ORANGE, label="film"))
    limits = 1.03 * np.array(detector.geometry.half_size_mm)
    axes.set(aspect="equal", xlim=(-limits[across], limits[across]), ylim=(-limits[up], limits[up]))
    axes.set(xlabel=f"{_NAMES[across]} (mm)", ylabel=f"{_NAMES[up]} (mm)")


def _draw_hits(axes: Axes, detector: Detector, hits: Hits, across: int, up: int) -> Any:
    points = detector.geometry.hit_points(hits.crystal, hits.z_mm)
    top = hits.energy_kev.max(initial=511)
    return axes.scatter(
        points[:, across], points[:, up], s=70, c=hits.energy_kev, vmin=0, vmax=top, marker="s", zorder=2
    )


def _draw_map(axes: Axes, found: Maps) -> None:
    probability = found.probability[0]
    mesh = axes.pcolormesh(found.x_edges_mm, found.y_edges_mm, probability, cmap="Blues", rasterized=True)
    order = np.argsort(-probability, axis=None)
    needed = np.searchsorted(np.cumsum(probability.ravel()[order]), REGION_SHARE) + 1
    for rank, (iy, ix) in enumerate(zip(*np.unravel_index(order[:needed], probability.shape), strict=True)):
        corner, label = (found.x_edges_mm[ix], found.y_edges_mm[iy]), None if rank else "68% region"
        axes.add_patch(Rectangle(corner, 1, 1, fill=False, color=RED, lw=1.2, label=label))
    axes.set(aspect="equal", xlabel="x (mm)", ylabel="y (mm)", title="Posterior")
    axes.figure.colorbar(mesh, ax=axes, label="probability per mm²")


@styled
def detector_figure(
    detector: Detector,
    hits: Hits | None = None,
    truth: np.ndarray | None = None,
    tracks: dict[str, np.ndarray] | None = None,
    found: Maps | None = None,
) -> Figure:
    """From above and from the side, with as much of one event as is given. A third panel has the map, or the cavity."""
    half, third = detector.geometry.half_size_mm, found is not None or tracks is not None
    ratios = [1, np.clip(half[2] / half[0], 0.5, 1.6), 1][: 2 + third]
    figure, grid = panels(1, len(ratios), 3.6 if third else 4.4, width_ratios=ratios)
    figure.set_layout_engine("compressed", wspace=0.05)
    views = [(0, 1), (2, 1)] + [(0, 1)] * (third and found is None)
    for axes, view, title in zip(grid[0], views, ("Along the bars", "From the side", "The cavity"), strict=False):
        _draw_section(axes, detector, *view)
        axes.set_title(title)
        for name, steps in (tracks or {}).items():
            axes.add_collection(
                LineCollection(list(steps[:, :, view]), colors=_TRACKS[name], lw=1, label=name, zorder=3)
            )
        if hits is not None and title != "The cavity":
            squares = _draw_hits(axes, detector, hits, *view)
    if hits is not None:
        figure.colorbar(squares, ax=grid[0, 1], label="energy (keV)")
    if found is not None:
        _draw_map(grid[0, 2], found)
    elif third:
        reach = detector.geometry.cavity_half_size_mm[0] + detector.geometry.pitch_mm / 3
        grid[0, 2].set(xlim=(-reach, reach), ylim=(-reach, reach))
    if truth is not None and np.isfinite(truth).all():
        for axes, view in zip(grid[0], ((0, 1), (2, 1), (0, 1)), strict=False):
            axes.plot(*truth[list(view)], "*", color="black", mec="white", ms=11, label="annihilation", zorder=4)
    entries = {
        label: handle for axes in grid[0] for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=7)
    return figure
