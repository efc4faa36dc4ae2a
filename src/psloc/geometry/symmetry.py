"""The reflections and turns that leave a set of modules, or of bodies, as it is."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from psloc.geometry.lattice import Lattice, shared_turns, turns
from psloc.geometry.overlaps import TOUCHING_MM, Body
from psloc.geometry.shapes import BOX

# A square prism's 16: x and y may swap, and each axis may change its sign.
_SQUARE_SYMMETRIES = [
    np.diag(signs)[axes] for axes in ([0, 1, 2], [1, 0, 2]) for signs in itertools.product((1.0, -1.0), repeat=3)
]
# Modules' places and angles that differ by less than this are the same.
SAME_MM, SAME_RAD = 1e-3, 1e-5


def _numbered(things: Sequence[Hashable]) -> np.ndarray:
    """Equal things get the same number."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(thing, len(numbers)) for thing in things])


def _along(lattice: Lattice, axis: int) -> Hashable:
    """All that a module is along one of its own axes."""
    block_pitch_mm = lattice.block_pitch_mm[axis] if lattice.blocks[axis] > 1 else 0
    sizes = tuple(round(mm, 6) for mm in (lattice.crystal_mm[axis], lattice.pitch_mm[axis], block_pitch_mm))
    is_axle = lattice.is_round and axis == 0
    return lattice.material, lattice.filler, sizes, lattice.count[axis], lattice.blocks[axis], is_axle


def _among(angles_rad: np.ndarray, allowed_rad: np.ndarray) -> np.ndarray:
    allowed = np.sort(allowed_rad % math.tau)
    allowed = np.concatenate([allowed, allowed + math.tau, [math.inf]])
    least = (angles_rad - SAME_RAD) % math.tau
    return allowed[np.searchsorted(allowed, least)] < least + 2 * SAME_RAD


def module_symmetries(lattices: Sequence[Lattice], marks: Sequence[Sequence[Hashable]]) -> np.ndarray:
    """The matrices that carry each module onto one like it, the identity first.

    `marks` has whatever else tells modules apart, for each lattice and each of its own axes.
    """
    kinds = _numbered(
        [(_along(one, axis), mark[axis]) for one, mark in zip(lattices, marks, strict=True) for axis in range(3)]
    ).reshape(-1, 3)
    if lattices[0].hollow_mm:
        return np.array(_SQUARE_SYMMETRIES[: 16 if kinds[0, 0] == kinds[0, 1] else 8])
    centres, shared = np.array([one.centre_mm for one in lattices], float), shared_turns(lattices)
    angles = np.concatenate([one.angles_rad for one in lattices])
    lattice_of = np.repeat(np.arange(len(lattices)), [one.ring for one in lattices])
    quarters = np.arange(4) * math.pi / 2

    def landings(index: int, mirror: tuple[int, int, int]) -> np.ndarray:
        """The angles at which a lattice's mirrored module coincides with some module, perhaps a quarter turn round."""
        turned_centres = (centres[index] * mirror) @ turns(quarters)
        turned_kinds = kinds[index, [[0, 1, 2], [1, 0, 2]] * 2]
        same = (abs(turned_centres - centres[:, None]) < SAME_MM) & (turned_kinds == kinds[:, None])
        return (angles[:, None] + quarters)[same.all(axis=2)[lattice_of]]

    found = []
    for mirror in ((1, y, z) for y in (1, -1) for z in (1, -1)):
        # A mirror and then a turn take a module at the angle α to the turn ± α.
        held = np.sort((landings(0, mirror) - mirror[1] * angles[0]) % math.tau)
        for index, lattice in enumerate(lattices):
            landed = held[:, None] + mirror[1] * lattice.angles_rad[: lattice.ring // shared]
            held = held[_among(landed, landings(index, mirror)).all(axis=1)]
        found.append(turns(-held) * mirror + 0.0)
    return np.concatenate(found)


def keeps_bodies(matrices: np.ndarray, bodies: Sequence[Body], kinds: Sequence[Any]) -> np.ndarray:
    """Whether each matrix carries every body onto one of the same shape and kind. None of them may be turned.

    Where unlike bodies overlap the later one holds, so it must land on the later one too.
    """
    if not bodies:
        return np.ones(len(matrices), bool)
    kind, is_box = _numbered(kinds), np.array([body.shape == BOX for body in bodies])
    shape = _numbered([(body.shape, body.inner_radius_mm) for body in bodies])
    centres, halves = np.array([(body.centre_mm, body.half_mm) for body in bodies]).transpose(1, 0, 2)
    alike = (kind[:, None] == kind) & (shape[:, None] == shape)
    may_overlap = (abs(centres[:, None] - centres) < halves[:, None] + halves - TOUCHING_MM).all(axis=2)
    earlier, later = np.nonzero(np.triu(may_overlap & (kind[:, None] != kind)))

    def keeps(matrix: np.ndarray) -> bool:
        # A box must keep its faces, and a round shape only its axes' lengths.
        boxes, rounds = np.eye(3) * (halves @ abs(matrix.T))[:, None], (matrix * halves[:, None]) @ matrix.T
        landed = np.where(is_box[:, None, None], boxes, rounds)
        lands = alike & (abs((centres @ matrix.T)[:, None] - centres).max(axis=2) < TOUCHING_MM)
        body, onto = np.nonzero(lands)
        lands[body, onto] = abs(landed[body] - np.eye(3) * halves[onto, None]).max(axis=(1, 2)) < TOUCHING_MM
        # A body that is given twice holds as its last copy does.
        last, own = (np.where(table, np.arange(len(bodies)), -1).max(axis=1) for table in (lands, same))
        return bool((last >= 0).all() and ((last[earlier] < last[later]) == (own[earlier] < own[later])).all())

    same = alike & (abs(centres[:, None] - centres) + abs(halves[:, None] - halves) < TOUCHING_MM).all(axis=2)
    return np.array([keeps(matrix) for matrix in matrices], bool)
