"""Sections through modules and matter. What the plane cuts has its full colour, and what lies off it is pale."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from psloc.geometry.crystals import CrystalTable
from psloc.geometry.lattice import Lattice, turns
from psloc.geometry.overlaps import Body
from psloc.geometry.shapes import BALL, CYLINDER, POINT
from psloc.report.style import RED

_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_ANGLES = 2 * np.pi * (np.arange(240) + 0.5) / 240
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
# The layer beside the axis has its centres 0 or ½ pitch from it, and the next at least 1.
_LAYER_PITCHES = 0.75
_PALE = 0.16
# The close-up of a module has at most this many crystals along a side, and is at most this much longer than wide.
_MOST_IN_CLOSE_UP, _MOST_OBLONG = 28, 1.2


class View(NamedTuple):
    """The axes that run across and up, the lowest and highest corner of what is shown, and a point in the plane.

    A close-up leaves out the modules and the matter that the plane does not cut.
    """

    across: int
    up: int
    bounds_mm: np.ndarray
    through_mm: np.ndarray
    is_close_up: bool = False

    @property
    def plane(self) -> list[int]:
        return [self.across, self.up]

    @property
    def hidden(self) -> int:
        return 3 - self.across - self.up

    @property
    def size_mm(self) -> np.ndarray:
        return np.ptp(self.bounds_mm, axis=0)[self.plane]

    def frame(self, axes: Axes, title: str) -> None:
        place = round(float(self.through_mm[self.hidden]), 1)
        axes.set_title(title + (f", at {'xyz'[self.hidden]} = {place:g} mm".replace("-", "−") if place else ""))
        axes.set(aspect="equal", xlim=self.bounds_mm[:, self.across], ylim=self.bounds_mm[:, self.up])
        axes.set(xlabel=f"{'xyz'[self.across]} (mm)", ylabel=f"{'xyz'[self.up]} (mm)")


class Piece(NamedTuple):
    """A solid or a phantom's region, with its words for the legend."""

    body: Body
    label: str
    colour: str
    is_active: bool = False

    @property
    def bounds_mm(self) -> np.ndarray:
        return self.body.centre_mm + np.outer((-1, 1), self.body.half_mm)


class Colours(NamedTuple):
    crystal: str
    filler: str


def look(colour: str, is_cut: bool = True, width: float = 0.5, is_active: bool = False) -> dict[str, Any]:
    """A face with a darker edge, which keeps even a foil visible. What is radioactive has a red one."""
    face, alpha = np.array(to_rgb(colour)), 1 if is_cut else _PALE
    edge = {"edgecolor": (*0.6 * face, 1 if is_cut else 0.6), "linestyle": "-" if is_cut else "--", "linewidth": width}
    edge |= {"edgecolor": RED, "linewidth": 0.9} if is_active else {}
    return {"facecolor": (*face, alpha), "snap": False, **edge}


def _outlines(body: Body, view: View) -> tuple[list[np.ndarray], bool]:
    """Those of its section or, if the plane misses it, of its shadow. A hole's runs the other way round."""
    centre, half = body.centre_mm[view.plane], body.half_mm[view.plane]
    offset = abs(view.through_mm - body.centre_mm)[view.hidden]
    is_cut = bool(offset <= body.half_mm[view.hidden])
    shrink = np.sqrt(1 - (offset / body.half_mm[view.hidden]) ** 2) if is_cut else 1
    if body.shape == BALL:
        return [centre + shrink * half * _CIRCLE], is_cut
    if body.shape != CYLINDER:
        return [centre + half * _CORNERS], is_cut
    if view.hidden == 2:
        return [centre + half * _CIRCLE, centre + body.inner_radius_mm * _CIRCLE[::-1]], is_cut
    along, hole = np.equal(view.plane, 2), np.sqrt(max(body.inner_radius_mm**2 - offset**2, 0))
    wall = np.where(along, half, shrink * half)
    if not hole:
        return [centre + wall * _CORNERS], is_cut
    middle = ~along * (wall + hole) / 2
    return [centre + side * middle + (wall - middle) * _CORNERS for side in (-1, 1)], is_cut


def draw_pieces(axes: Axes, pieces: Sequence[Piece], view: View) -> None:
    """In their order, so that the later one holds."""
    for body, label, colour, is_active in pieces:
        if body.shape == POINT:
            axes.plot(*body.centre_mm[view.plane], "o", color=RED, mec="white", mew=0.5, ms=4.5, zorder=2.5)
            continue
        outlines, is_cut = _outlines(body, view)
        if view.is_close_up and not (is_cut or is_active):
            continue
        path = Path.make_compound_path(*(Path([*one, one[0]], closed=True) for one in outlines))
        # Filled, a wall behind the plane would make a shield's cavity look solid.
        style = look(colour, is_cut, is_active=is_active) | {"fill": is_cut or is_active}
        if label == "film":
            # Seen face on it is only a frame, so that what lies in it shows.
            style |= {"edgecolor": colour, "linewidth": 1, "fill": view.hidden != 2}
        axes.add_artist(PathPatch(path, **style, zorder=1.5 if is_cut or is_active else 0.5))


def draw_square_array(axes: Axes, geometry: CrystalTable, view: View) -> None:
    """Seen along z, or the layer beside the axis."""
    shown = geometry.exists & (geometry.centre_mm[:, view.hidden] >= 0)
    if view.hidden != 2:
        shown &= geometry.centre_mm[:, view.hidden] < _LAYER_PITCHES * geometry.pitch_mm
    centre, size = (values[shown][:, None, view.plane] for values in (geometry.centre_mm, geometry.size_mm))
    faces = list(np.where(geometry.is_cap[shown], "#D3D8DE", "#EDEFF2"))
    outlines = list(centre + _CORNERS * size / 2)
    axes.add_collection(PolyCollection(outlines, facecolors=faces, edgecolors="#B4BBC4", linewidths=0.4, zorder=0))


def _spans(lattice: Lattice, axis: int, finest_mm: float) -> np.ndarray:
    """Where the crystals begin and end along one of a module's axes. Those finer than `finest_mm` run together."""
    centres, size = np.zeros(1), lattice.crystal_mm[axis]
    for count, pitch in (lattice.count, lattice.pitch_mm), (lattice.blocks, lattice.block_pitch_mm):
        if pitch[axis] < finest_mm:
            size += (count[axis] - 1) * pitch[axis]
        else:
            centres = np.add.outer(pitch[axis] * (np.arange(count[axis]) - (count[axis] - 1) / 2), centres).ravel()
    return centres[:, None] + [-size / 2, size / 2]


def _rectangles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The corners of each pair of spans."""
    corners = np.broadcast_arrays(first[:, None, [0, 1, 1, 0]], second[None, :, [0, 0, 1, 1]])
    return np.stack(corners, axis=-1).reshape(-1, 4, 2)


def _cylinder_shadow(size_mm: Sequence[float], cos: float, sin: float) -> np.ndarray:
    """From the side, where its axis is turned out of the plane."""
    return (_CIRCLE * (sin, 1) * size_mm[1] + np.sign(_CIRCLE) * (cos * size_mm[0], 0))[None] / 2


def _in_view(outlines: np.ndarray, view: View) -> list[np.ndarray]:
    low, high = view.bounds_mm[:, view.plane]
    return list(outlines[((outlines.max(axis=1) > low) & (outlines.min(axis=1) < high)).all(axis=1)])


def _add(axes: Axes, outlines: Sequence[np.ndarray], zorder: float, **style: Any) -> None:
    axes.add_collection(PolyCollection(list(outlines), zorder=zorder, **style))


def draw_modules(axes: Axes, lattice: Lattice, colours: Colours, view: View, finest_mm: float) -> None:
    """Along z, all of them. From the side, one that the plane cuts shows the row of crystals that lies along it."""
    whole = np.outer(lattice.half_size_mm, (-1, 1))[:, None]
    spans = [_spans(lattice, axis, finest_mm) for axis in range(3)]
    boxes, crystals, behind = [], [], []
    for own in turns(lattice.angles_rad):
        centre = lattice.centre_mm @ own
        if view.hidden == 2:
            boxes += list(centre[:2] + _rectangles(whole[0], whole[1]) @ own[:2, :2])
            crystals += _in_view(centre[:2] + _rectangles(spans[0], spans[1]) @ own[:2, :2], view)
            continue
        sideways = 1 - view.hidden
        shares, reach = abs(own[:2, sideways]), lattice.half_size_mm @ abs(own)
        row, is_cut = int(shares.argmax()), abs(view.through_mm - centre)[view.hidden] < reach[view.hidden]
        if lattice.is_round:
            box, inside = (_cylinder_shadow(size, *shares) for size in (lattice.pitch_mm, lattice.crystal_mm))
        elif is_cut:
            box, inside = (_rectangles(one[row] / shares[row], one[2]) for one in (whole, spans))
        else:
            box = inside = _rectangles(np.array([[-1, 1]]) * reach[sideways], whole[2])
        order = [1, 0] if view.across == 2 else [0, 1]
        if is_cut:
            boxes += list(centre[view.plane] + box[..., order])
            crystals += _in_view(centre[view.plane] + inside[..., order], view)
        elif (centre - view.through_mm)[view.hidden] > 0 or lattice.ring < 4:
            behind += list(centre[view.plane] + box[..., order])
    _add(axes, [] if view.is_close_up else behind, 0.4, **look(colours.crystal, False, 0.3))
    _add(axes, boxes, 1, **look(colours.filler, width=0.4))
    _add(axes, crystals, 1, **look(colours.crystal, width=0.25))


class ModuleView(NamedTuple):
    """The side of a module that shows the most crystals, or a corner of it."""

    lattice: Lattice

    @property
    def plane(self) -> list[int]:
        counts = np.multiply(self.lattice.count, self.lattice.blocks)
        return sorted(np.argsort(-counts, kind="stable")[:2].tolist(), reverse=True)

    @property
    def shown_mm(self) -> np.ndarray:
        whole, pitch = 2 * self.lattice.half_size_mm[self.plane], np.take(self.lattice.pitch_mm, self.plane)
        return np.minimum(whole, _MOST_IN_CLOSE_UP * pitch.min())

    @property
    def size_mm(self) -> np.ndarray:
        """Of the panel."""
        return np.maximum(self.shown_mm, self.shown_mm.max() / _MOST_OBLONG)

    def draw(self, axes: Axes, colours: Colours) -> None:
        half, shown = self.lattice.half_size_mm[self.plane], self.shown_mm
        spans = [_spans(self.lattice, axis, 0) + start for axis, start in zip(self.plane, half, strict=True)]
        inside = (one[one[:, 0] < end] for one, end in zip(spans, shown, strict=True))
        _add(axes, [half + half * _CORNERS], 1, **look(colours.filler))
        _add(axes, list(_rectangles(*inside)), 1, **look(colours.crystal, width=0.25))
        margin, is_whole = 0.02 * shown.max() + (self.size_mm - shown) / 2, shown == 2 * half
        limits = np.column_stack([-margin, shown + margin * is_whole])
        names = [f"along its own {'xyz'[axis]} (mm)" for axis in self.plane]
        axes.set(aspect="equal", xlim=limits[0], ylim=limits[1], xlabel=names[0], ylabel=names[1])
        axes.set_title("A module" if is_whole.all() else "Part of a module")
