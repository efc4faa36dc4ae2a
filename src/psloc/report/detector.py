"""Pictures of a detector, and of one event in it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from psloc.core.columns import Hits
from psloc.geometry.crystals import CrystalTable
from psloc.physics.constants import ELECTRON_KEV
from psloc.report.style import BLUE, GREEN, ORANGE, RED, SKY, panels, styled
from psloc.setup.detector import Detector

_TRACKS = {"photon": GREEN, "electron": RED, "positron": BLUE}
_NAMES = "xyz"
# Each panel's axes, across and up.
_VIEWS = {"Along the bars": (0, 1), "From the side": (2, 1), "The cavity": (0, 1)}
_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
# The layer beside the axis has its centres 0 or ½ pitch from it, and the next at least 1.
_LAYER_PITCHES = 0.75


def _draw_crystals(axes: Axes, geometry: CrystalTable, across: int, up: int) -> None:
    """Seen along z, or the layer beside the axis. A crystal is drawn as the face that it turns to the viewer."""
    hidden = 3 - across - up
    shown = geometry.exists & (geometry.centre_mm[:, hidden] >= 0)
    if hidden != 2:
        shown &= geometry.centre_mm[:, hidden] < _LAYER_PITCHES * geometry.pitch_mm
    half_edges = geometry.axes[shown] * geometry.size_mm[shown, :, None] / 2
    in_view = abs(geometry.axes[shown, :, hidden]).argsort()[:, :2, None]
    corners = geometry.centre_mm[shown, None] + _CORNERS @ np.take_along_axis(half_edges, in_view, 1)
    faces = list(np.where(geometry.one_sensor[shown], "#D3D8DE", "#EDEFF2"))
    outlines = list(corners[:, :, [across, up]])
    axes.add_collection(PolyCollection(outlines, facecolors=faces, edgecolors="#B4BBC4", linewidths=0.4))


def _draw_section(axes: Axes, detector: Detector, across: int, up: int) -> None:
    _draw_crystals(axes, detector.geometry, across, up)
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
    top = hits.energy_kev.max(initial=ELECTRON_KEV)
    return axes.scatter(
        points[:, across], points[:, up], s=70, c=hits.energy_kev, vmin=0, vmax=top, marker="s", zorder=2
    )


@styled
def detector_figure(
    detector: Detector,
    hits: Hits | None = None,
    truth: np.ndarray | None = None,
    tracks: dict[str, np.ndarray] | None = None,
    draw_map: Callable[[Axes], None] | None = None,
) -> Figure:
    """From above and from the side, with as much of one event as is given. A third panel has the map, or the cavity."""
    half, third = detector.geometry.half_size_mm, draw_map is not None or tracks is not None
    side_view = np.clip(half[2] / half[0], 0.5, 1.6)
    ratios = [1, side_view, 1] if third else [1, side_view]
    figure, grid = panels(1, len(ratios), 3.6 if third else 4.4, width_ratios=ratios)
    figure.set_layout_engine("compressed", wspace=0.05)
    for axes, (title, view) in zip(grid[0, :2] if draw_map else grid[0], _VIEWS.items(), strict=False):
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
    if draw_map:
        draw_map(grid[0, 2])
    elif third:
        reach = detector.geometry.cavity_half_size_mm[0] + detector.geometry.pitch_mm / 3
        grid[0, 2].set(xlim=(-reach, reach), ylim=(-reach, reach))
    if truth is not None and np.isfinite(truth).all():
        for axes, view in zip(grid[0], _VIEWS.values(), strict=False):
            axes.plot(*truth[list(view)], "*", color="black", mec="white", ms=11, label="annihilation", zorder=4)
    entries = {
        label: handle for axes in grid[0] for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=7)
    return figure
