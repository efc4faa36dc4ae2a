"""Pictures of a detector, of a source in it, and of one event."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from psloc.core.columns import Hits
from psloc.physics.constants import ELECTRON_KEV
from psloc.report.scene import Scene
from psloc.report.sections import ModuleView, View
from psloc.report.style import BLUE, GREEN, RED, panels, styled
from psloc.setup.detector import Detector
from psloc.setup.source import Source

_TRACKS = {"photon": GREEN, "electron": RED, "positron": BLUE}
# A close-up of an event reaches at least this far, and this many times as far as its positron went.
_LEAST_REACH_MM, _POSITRON_REACHES = 1.0, 1.5
# One of a hit reaches this many pitches.
_HIT_PITCHES = 6
# Beyond this many, the legend would crowd out the picture.
_MOST_IN_LEGEND = 20
# In inches: what the panels of a row share, less each one's labels, and what a row needs above and below them.
_ROW_WIDTH, _LABELS_WIDTH, _ROW_MARGIN, _TALLEST = 10.0, 0.85, 1.3, 4.0


def _cube(centre_mm: np.ndarray, reach_mm: float) -> np.ndarray:
    return centre_mm + np.outer((-1, 1), [reach_mm] * 3)


def _event_close_up(scene: Scene, points: np.ndarray, tracks: dict[str, np.ndarray] | None) -> dict[str, View]:
    """A square array's cavity, the positron's track, or the crystals around the last of the `points`."""
    assert scene.detector
    geometry = scene.detector.geometry
    if scene.detector.crystals:
        reach = geometry.cavity_half_size_mm[0] + geometry.pitch_mm / 3
        return {"The cavity": View(0, 1, _cube(np.zeros(3), reach), np.zeros(3))} if tracks else {}
    if tracks and len(steps := tracks["positron"]):
        start, holder = steps[0, 0], scene.close_up()
        reach = max(_POSITRON_REACHES * abs(steps - start).max(), _LEAST_REACH_MM)
        across, up = holder.plane if holder else (0, 1)
        return {"The decay": View(across, up, _cube(start, reach), start, True)}
    if not len(points) or not (module := scene.module_view()):
        return {}
    reach = max(_HIT_PITCHES * geometry.pitch_mm, 1.2 * module.lattice.crystal_mm[0])
    return {"The largest hit": View(0, 1, _cube(points[-1], reach), points[-1], True)}


def _laid_out(shapes: list[float], colour_bars: int) -> tuple[Figure, list[Axes]]:
    """Panels of these widths over heights, in one row or, for four, in two."""
    rows = 2 if len(shapes) > 3 else 1
    ratios = np.reshape(shapes, (rows, -1)).max(axis=0)
    height = min((_ROW_WIDTH - _LABELS_WIDTH * (len(ratios) + colour_bars)) / ratios.sum(), _TALLEST - 0.8 * (rows - 1))
    figure, grid = panels(rows, len(ratios), rows * (height + _ROW_MARGIN / 2) + _ROW_MARGIN / 2, width_ratios=ratios)
    figure.set_layout_engine("compressed", wspace=0.05, hspace=0.06)
    return figure, list(grid.flat)


def _draw_hits(axes: Axes, points: np.ndarray, energy_kev: np.ndarray, is_square: bool) -> Any:
    style: Any = {"s": 70, "marker": "s", "zorder": 2} if is_square else {"edgecolors": "k", "lw": 0.5, "zorder": 3.5}
    top = energy_kev.max(initial=ELECTRON_KEV)
    return axes.scatter(points[:, 0], points[:, 1], c=energy_kev, vmin=0, vmax=top, **style)


@styled
def detector_figure(
    detector: Detector | None,
    hits: Hits | None = None,
    truth: np.ndarray | None = None,
    tracks: dict[str, np.ndarray] | None = None,
    draw_map: Callable[[Axes], None] | None = None,
    *,
    xy_mm: np.ndarray | None = None,
    source: Source | None = None,
) -> Figure:
    """Along the axis and from the side, with as much of one event as is given. `xy_mm` is of its hits.

    Further panels have the event's map or a close-up of it, or else close-ups of a module and of the source.
    """
    scene = Scene(detector, source)
    views: dict[str, View | ModuleView | None] = dict(scene.overall())
    if detector and hits is not None:
        # The largest hit is drawn last.
        order = np.argsort(hits.energy_kev)
        points, energy_kev = detector.geometry.hit_points(hits.crystal, hits.z_mm, xy_mm)[order], hits.energy_kev[order]
        views |= {} if draw_map else _event_close_up(scene, points, tracks)
    else:
        views |= {"": scene.module_view(), "Close-up": scene.close_up()}
    shown = {title: view for title, view in views.items() if view}
    shapes = [float(np.divide(*view.size_mm)) for view in shown.values()]
    figure, grid = _laid_out(shapes + [1.0] * bool(draw_map), (hits is not None) + bool(draw_map))
    for axes, (title, view) in zip(grid, shown.items(), strict=False):
        scene.draw(axes, view, title)
        if isinstance(view, ModuleView):
            continue
        for name, steps in (tracks or {}).items():
            if lines := list(steps[:, :, view.plane]):
                axes.add_collection(LineCollection(lines, colors=_TRACKS[name], lw=1, label=name, zorder=3))
        if detector and hits is not None and title != "The cavity":
            marks = _draw_hits(axes, points[:, view.plane], energy_kev, bool(detector.crystals))
    if hits is not None:
        figure.colorbar(marks, ax=grid[1], label="energy (keV)")
    if draw_map:
        draw_map(grid[2])
    if truth is not None and np.isfinite(truth).all():
        for axes, plane in zip(grid, [*(view.plane for view in shown.values()), [0, 1]], strict=False):
            axes.plot(*truth[plane], "*", color="black", mec="white", ms=11, label="annihilation", zorder=4)
    entries = dict(list(scene.legend().items())[:_MOST_IN_LEGEND])
    entries |= {name: handle for axes in grid for handle, name in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        columns = 7 if sum(map(len, entries)) < 80 else 4
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)
    return figure
