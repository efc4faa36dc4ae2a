"""What a picture of a detector holds: its matter and source, their colours and names, and the views that show them."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from psloc.geometry.overlaps import Body
from psloc.geometry.shapes import POINT, UNIT_ML, VOXELS, Region
from psloc.report.sections import Colours, ModuleView, Piece, View, draw_modules, draw_pieces, draw_square_array, look
from psloc.report.style import ORANGE, RED, isotope
from psloc.report.words import becquerels, material_of
from psloc.setup.detector import Detector, body_of
from psloc.setup.source import Source

_CRYSTAL_COLOURS = ("#A9CFEA", "#A8DCC8", "#D9C2E6", "#F3DF9B")
_OTHER_COLOURS = ("#B7D7A8", "#D5A6BD", "#C9B79C", "#9FC5C9", "#E6C9A8", "#B4A7D6")
_MATTER_COLOURS = {
    **dict.fromkeys(("air", "vacuum"), "#FFFFFF"),
    "lead": "#707784",
    "tungsten": "#4B5058",
    "steel": "#98A2B0",
    "aluminium": "#C8CCD2",
    "copper": "#C98553",
    "kapton": "#C8741A",
    "polyester": "#F1EBDD",
    "aerogel": "#C4E5F7",
    "water": "#D5ECF0",
}
_MARGIN = 0.03
# No view is more than this many times as long as it is wide.
_MOST_OBLONG = 2.4
# As shares of a view's size: crystals that are finer run together, and matter that is smaller gets a close-up.
_FINEST, _SMALL, _SLENDER = 1 / 160, 1 / 3, 1 / 12
# The legend gives the thickness of a foil or a wall that is under this.
_THIN_MM = 0.5


def _around(points_mm: Sequence[np.ndarray]) -> np.ndarray:
    """The lowest and the highest corner of the box that holds several sets of points."""
    every = np.concatenate(points_mm)
    return np.array([every.min(axis=0), every.max(axis=0)])


def _widened(bounds_mm: np.ndarray, least_mm: np.ndarray | float) -> np.ndarray:
    return bounds_mm.mean(axis=0) + np.outer((-0.5, 0.5), np.maximum(np.ptp(bounds_mm, axis=0), least_mm))


def _stretch(body: Body) -> float:
    """Its volume over that of its unit shape."""
    return float(body.half_mm.prod() * (1 - (body.inner_radius_mm / (body.half_mm[0] or 1)) ** 2))


class Scene:
    """A detector, a source, or one in the other. Every section goes through the source, or else through the origin."""

    def __init__(self, detector: Detector | None, source: Source | None = None) -> None:
        self.detector, self._colours, self._spare = detector, dict(_MATTER_COLOURS), cycle(_OTHER_COLOURS)
        self.pieces = [self._piece(solid, body_of(solid, "")) for solid in detector.solids] if detector else []
        self.pieces += self._source_pieces(source) if source else []
        for slab in detector.stack if detector else ():
            name = slab.label.removeprefix("the ")
            self.pieces.append(Piece(slab, name, ORANGE if name == "film" else self._colours[name]))
        active = [piece.body for piece in self.pieces if piece.is_active]
        self.through_mm = min(active, key=lambda body: body.half_mm.prod()).centre_mm if active else np.zeros(3)
        modules = [one.corners_mm.reshape(-1, 3) for one in detector.geometry.lattices] if detector else []
        bounds = _around([*modules, *(one.bounds_mm for one in self.pieces)])
        self.bounds_mm = bounds + np.array([[-1], [1]]) * (_MARGIN * np.ptp(bounds, axis=0).max() or 1)
        self.size_mm = float(np.ptp(self.bounds_mm, axis=0).max())

    def _colour(self, material: str) -> str:
        if material not in self._colours:
            self._colours[material] = next(self._spare)
        return self._colours[material]

    def _piece(self, region: Region, body: Body) -> Piece:
        name = material_of(region)
        thickness = body.half_mm[0] - body.inner_radius_mm if body.inner_radius_mm else 2 * body.half_mm.min()
        return Piece(body, f"{name}, {1e3 * thickness:.3g} µm" if thickness < _THIN_MM else name, self._colour(name))

    def _source_pieces(self, source: Source) -> Iterator[Piece]:
        """The more active a region is, the redder."""
        nuclide = isotope(source.nuclide)
        if source.kind == "point":
            yield Piece(Body("", POINT, np.array(source.position_mm, float), np.zeros(3)), nuclide, RED, True)
        if source.kind != "phantom":
            return
        from psloc.engines.solids import solids_of

        solids = [solids_of(region, "", None)[-1] for region in source.regions]
        per_ml = [one.activity_bq / (UNIT_ML.get(one.shape, 0) * _stretch(one.body) or np.inf) for one in solids]
        for region, solid, strength in zip(source.regions, solids, per_ml, strict=True):
            piece = self._piece(region, solid.body)
            if solid.shape == POINT:
                piece = piece._replace(label=nuclide)
            elif solid.shape == VOXELS:
                piece = piece._replace(label=f"the box of a voxel map of {nuclide}")
            elif strength:
                colour = to_hex(colormaps["Oranges"](0.1 + 0.45 * strength / max(per_ml)))
                piece = piece._replace(label=f"{piece.label}, {becquerels(strength)}/ml of {nuclide}", colour=colour)
            yield piece._replace(is_active=solid.activity_bq > 0)

    def _module_colours(self, index: int) -> Colours:
        assert self.detector
        array, names = self.detector.arrays[index], list(dict.fromkeys(one.material for one in self.detector.arrays))
        crystal = _CRYSTAL_COLOURS[names.index(array.material) % len(_CRYSTAL_COLOURS)]
        return Colours(crystal, self._colour(array.filler or "air"))

    def _side_plane(self) -> tuple[int, int]:
        """The plane along z that goes best through the modules. A bench along x keeps x running across."""
        if not self.detector or self.detector.crystals:
            return (2, 1) if self.detector or abs(self.through_mm[0]) <= abs(self.through_mm[1]) else (2, 0)
        x, y, _ = np.ptp(self.bounds_mm, axis=0)
        off_x, off_y, _ = abs(self.detector.modules.centres - self.through_mm).min(axis=0)
        return (2, 1) if off_x <= off_y + 1e-6 and x < 1.2 * y else (0, 2) if x > 1.2 * y else (2, 0)

    def overall(self) -> dict[str, View]:
        along = "Along the bars" if self.detector and self.detector.crystals else "Along the axis"
        (across, up), least = self._side_plane(), np.full(3, self.size_mm / _MOST_OBLONG)
        # With one height, the two views have one scale.
        least[[1, up]] = max(least[0], *np.ptp(self.bounds_mm, axis=0)[[1, up]])
        planes = {along: (0, 1), "From the side": (across, up)}
        return {
            title: View(*plane, _widened(self.bounds_mm, least), self.through_mm) for title, plane in planes.items()
        }

    def close_up(self) -> View | None:
        """Of the matter around the source that is too small for the overall views, cut across its thinnest side.

        That is all that is small in every way or, for a needle, all that is small across z.
        """
        for sides, share in (np.s_[:], _SMALL), (np.s_[:2], _SLENDER):
            reach = share * self.size_mm / 2
            small = [one for one in self.pieces if abs(one.bounds_mm - self.through_mm)[:, sides].max() < reach]
            solid = [one.body for one in small if one.body.shape != POINT]
            is_only_film = self.detector and self.detector.crystals and len(solid) <= len(self.detector.stack)
            has_source = sum(one.is_active for one in small) == sum(one.is_active for one in self.pieces)
            if solid and has_source and not is_only_film:
                half = min((body.half_mm for body in solid), key=min)
                plane = self._side_plane() if half[2] < half[:2].min() else (0, 1)
                bounds = _around([one.bounds_mm for one in small])
                size = np.ptp(bounds, axis=0)
                bounds = _widened(bounds, np.maximum(1.2 * size, 0.8 * size[list(plane)].max()))
                return View(*plane, bounds, self.through_mm, is_close_up=True)
        return None

    def module_view(self) -> ModuleView | None:
        """Of the module with the most crystals, if it has several and the overall views leave them small."""
        if not self.detector or self.detector.crystals:
            return None
        lattice = max(self.detector.geometry.lattices, key=lambda one: one.per_module)
        is_fine = lattice.per_module > 1 and min(lattice.pitch_mm) < 5 * _FINEST * self.size_mm
        return ModuleView(lattice) if is_fine else None

    def draw(self, axes: Axes, view: View | ModuleView, title: str) -> None:
        lattices = self.detector.geometry.lattices if self.detector else ()
        if isinstance(view, ModuleView):
            view.draw(axes, self._module_colours(lattices.index(view.lattice)))
            return
        if self.detector and self.detector.crystals:
            draw_square_array(axes, self.detector.geometry, view)
        else:
            for index, lattice in enumerate(lattices):
                draw_modules(axes, lattice, self._module_colours(index), view, _FINEST * view.size_mm.max())
        draw_pieces(axes, self.pieces, view)
        view.frame(axes, title)

    def legend(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for index, array in enumerate(self.detector.arrays if self.detector else ()):
            colours = self._module_colours(index)
            found[array.material] = Patch(**look(colours.crystal))
            if array.filler not in (None, "air"):
                found[array.filler] = Patch(**look(colours.filler))
        for piece in self.pieces:
            point = Line2D([], [], ls="", marker="o", color=RED, ms=4.5)
            patch = Patch(**look(piece.colour, is_active=piece.is_active))
            found[piece.label] = point if piece.body.shape == POINT else patch
        return found
