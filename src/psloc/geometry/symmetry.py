"""Whether a reflection or a turn leaves a set of bodies as it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from psloc.geometry.overlaps import TOUCHING_MM, Body
from psloc.geometry.shapes import BOX


def carries_onto_like(matrix: np.ndarray, bodies: Sequence[Body], kinds: Sequence[Any]) -> bool:
    """Whether each body lands on one of the same shape and kind. None of them may be turned."""
    if not bodies:
        return True
    described = [(body.shape, body.inner_radius_mm, kind) for body, kind in zip(bodies, kinds, strict=True)]
    kind, is_box = np.array([(described.index(one), one[0] == BOX) for one in described]).T
    centres, halves = np.array([(body.centre_mm, body.half_mm) for body in bodies]).transpose(1, 0, 2)
    # A box must keep its faces, and a round shape only its axes' lengths.
    boxes, rounds = np.eye(3) * (halves @ abs(matrix.T))[:, None], (matrix * halves[:, None]) @ matrix.T
    landed = np.where(is_box[:, None, None], boxes, rounds)
    same_shape = abs(landed[:, None] - np.eye(3) * halves[:, None]).max(axis=(2, 3)) < TOUCHING_MM
    same_place = abs((centres @ matrix.T)[:, None] - centres).max(axis=2) < TOUCHING_MM
    return bool((same_place & same_shape & (kind[:, None] == kind)).any(axis=1).all())
