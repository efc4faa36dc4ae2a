"""Whether two bodies overlap. All are turned only about z, so they are compared in slices across it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from psloc.geometry.lattice import Lattice, shared_turns, turns
from psloc.geometry.shapes import BALL, BOX, CYLINDER

# Bodies may touch, and reach this far into one another through rounding.
TOUCHING_MM = 1e-4
# A cylinder along its own x, beside the unit shapes.
CAN = -1
_SLICES = 65
_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


class Body(NamedTuple):
    """A unit shape or a CAN, stretched to `half_mm` and turned about its centre. Any other shape counts as a box."""

    label: str
    shape: int
    centre_mm: np.ndarray
    half_mm: np.ndarray
    angle_rad: float = 0.0
    inner_radius_mm: float = 0.0

    @property
    def axes(self) -> np.ndarray:
        return turns(self.angle_rad)[:2, :2]

    def half_at(self, z_mm: float) -> np.ndarray:
        """The half sizes of its slice."""
        shrink = np.sqrt(max(1 - ((z_mm - self.centre_mm[2]) / (self.half_mm[2] or 1)) ** 2, 1e-12))
        return self.half_mm[:2] * {BALL: (shrink, shrink), CAN: (1, shrink)}.get(self.shape, (1, 1))

    def holds(self, points_mm: np.ndarray) -> np.ndarray:
        """For a box or a CAN."""
        own = abs((points_mm - self.centre_mm) @ turns(self.angle_rad).T)
        unit = own / np.maximum(self.half_mm - TOUCHING_MM, 1e-9)
        return (unit.max(axis=1) < 1) & ((self.shape != CAN) | (np.hypot(unit[:, 1], unit[:, 2]) < 1))

    def corners_at(self, z_mm: float) -> np.ndarray:
        return self.centre_mm[:2] + (_SQUARE * self.half_at(z_mm)) @ self.axes


def modules_of(lattice: Lattice) -> Iterator[Body]:
    """A module with a cavity is the boxes around that."""
    half = lattice.half_size_mm
    if lattice.hollow_mm:
        for axis, inner in enumerate(lattice.hollow_mm):
            along = np.eye(3)[axis] * (half[axis] + inner) / 2
            for side in (-1, 1) if inner < half[axis] else ():
                yield Body(lattice.label, BOX, side * along, half - along)
        return
    for copy, angle in enumerate(lattice.angles_rad):
        label = f"module {copy + 1} of {lattice.label}" if lattice.ring > 1 else lattice.label
        yield Body(label, CAN if lattice.is_round else BOX, lattice.centre_mm @ turns(angle), half, angle)


def _distance_to_polygon(corners: np.ndarray) -> float:
    """From the origin, to a convex polygon whose corners run anticlockwise."""
    edges = np.roll(corners, -1, axis=0) - corners
    if (corners[:, 0] * edges[:, 1] - corners[:, 1] * edges[:, 0] > 0).all():
        return 0.0
    share = (-(corners * edges).sum(axis=1) / (edges**2).sum(axis=1)).clip(0, 1)
    return float(np.hypot(*(corners + share[:, None] * edges).T).min())


def _slices_overlap(body: Body, box: Body, z_mm: float) -> bool:
    corners = box.corners_at(z_mm)
    if body.shape in (BALL, CYLINDER):
        corners, radii = corners - body.centre_mm[:2], np.maximum(body.half_at(z_mm) - TOUCHING_MM, 1e-9)
        in_hole = np.hypot(*corners.T).max() < body.inner_radius_mm + TOUCHING_MM
        return not in_hole and _distance_to_polygon(corners / radii) < 1
    # Two rectangles are apart if a side of one of them separates them.
    axes = np.vstack([body.axes, box.axes]).T
    ours, theirs = body.corners_at(z_mm) @ axes, corners @ axes
    return bool((np.minimum(ours.max(0) - theirs.min(0), theirs.max(0) - ours.min(0)) > TOUCHING_MM).all())


def overlap(body: Body, box: Body) -> bool:
    """`box` may also be a CAN."""
    centres, halves = np.array([(one.centre_mm[2], one.half_mm[2]) for one in (body, box)]).T
    if abs(centres[0] - centres[1]) > halves.sum() - TOUCHING_MM:
        return False
    low, high = (centres - halves).max(), (centres + halves).min()
    both_curved = body.shape in (BALL, CAN) and box.shape == CAN
    levels = [*centres.clip(low, high), *np.linspace(low, high, _SLICES if both_curved else 0)]
    return any(_slices_overlap(body, box, z_mm) for z_mm in levels)


class Boxes:
    """Boxes and cans, among which those near a body are found at once."""

    def __init__(self, members: Sequence[Body]) -> None:
        self.members = members
        self.centres = np.array([one.centre_mm for one in members]).reshape(-1, 3)
        halves = np.array([one.half_mm for one in members]).reshape(-1, 3)
        self.reach = np.einsum("ni,nij->nj", halves, abs(turns(np.array([one.angle_rad for one in members]))))

    def first_met_by(self, body: Body, start: int = 0) -> Body | None:
        apart = abs(self.centres - body.centre_mm) - self.reach - body.half_mm @ abs(turns(body.angle_rad))
        near = (self.members[n] for n in np.flatnonzero(apart.max(axis=1) < -TOUCHING_MM).tolist() if n >= start)
        return next((box for box in near if overlap(body, box)), None)


def modules_apart(lattices: Sequence[Lattice]) -> Boxes:
    """All their modules, or an error that names two that overlap."""
    modules = Boxes([module for lattice in lattices for module in modules_of(lattice)])
    first, shared = 0, shared_turns(lattices)
    for lattice in () if lattices[0].hollow_mm else lattices:
        for index, module in enumerate(modules.members[first : first + lattice.ring // shared], first):
            if met := modules.first_met_by(module, index + 1):
                raise ValueError(f"{module.label} overlaps {met.label}: check centre_mm, ring and the modules' sizes")
        first += lattice.ring
    return modules
