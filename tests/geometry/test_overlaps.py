"""Overlaps, against a search for a point that both bodies hold."""

import numpy as np
import pytest

import psloc
from psloc.geometry.lattice import turns
from psloc.geometry.overlaps import CAN, Body, Boxes
from psloc.geometry.shapes import BALL, BOX, CYLINDER


def depth(body, points):
    """Above 0 inside, and in proportion to the distance from the surface."""
    x, y, z = abs((points - body.centre_mm) @ turns(body.angle_rad).T / body.half_mm).T
    across = np.hypot(x, y)
    sides = {BOX: [x, y, z], BALL: [np.hypot(across, z)], CAN: [x, np.hypot(y, z)], CYLINDER: [across, z]}[body.shape]
    hole = [1 + body.inner_radius_mm / body.half_mm[0] - across] if body.inner_radius_mm else []
    return 1 - np.max(sides + hole, axis=0)


def deepest_in_both(body, module, random):
    best = module.centre_mm
    for reach in (8, 3, 1, 0.3):
        points = np.vstack([best, best + random.uniform(-reach, reach, (1500, 3))])
        both = np.minimum(depth(body, points), depth(module, points))
        best = points[both.argmax()]
    return both.max()


def any_body(shape, random):
    half, angle, inner_radius = random.uniform(1, 5, 3), random.uniform(0, 7) * (shape in (BOX, CAN)), 0
    if shape == CYLINDER:
        half[:2] = random.uniform(2, 16)
        inner_radius = random.choice([0, 0.8]) * half[0]
    if shape == CAN:
        half[2] = half[1]
    return Body("", shape, random.uniform(-5, 5, 3), half, angle, inner_radius)


@pytest.mark.parametrize("module_shape", [BOX, CAN])
@pytest.mark.parametrize("shape", [BOX, CAN, BALL, CYLINDER])
def test_bodies_overlap_if_they_share_a_point(shape, module_shape):
    random, outcomes = np.random.default_rng([shape + 1, module_shape + 1]), []
    for _ in range(70):
        body, module = any_body(shape, random), any_body(module_shape, random)
        if abs(shared := deepest_in_both(body, module, random)) > 0.02:
            outcomes.append(Boxes([module]).first_met_by(body) is module)
            assert outcomes[-1] == (shared > 0), (body, module)
    assert 5 < sum(outcomes) < len(outcomes) - 5


@pytest.mark.parametrize("shape", ["box", "cylinder"])
@pytest.mark.parametrize(
    "solid",
    [
        lambda more: {"shape": "box", "size_mm": [80 + more, 5, 5]},
        lambda more: {"shape": "sphere", "diameter_mm": 80 + more},
        lambda more: {"shape": "ellipsoid", "diameters_mm": [5, 80 + more, 9]},
        lambda more: {"shape": "cylinder", "diameter_mm": 80 + more, "length_mm": 0.007},
        lambda more: {"shape": "cylinder", "diameter_mm": 300, "length_mm": 10 + more, "centre_mm": [0, 0, 29]},
        lambda more: {"shape": "cylinder", "diameter_mm": 300, "length_mm": 50, "inner_diameter_mm": 102 - more},
    ],
)
def test_a_solid_may_touch_a_module_and_go_no_further(solid, shape):
    def load(more_mm):
        # The faces are at a radius of 40, and the far corners at 51.
        array = {"material": "NaI", "shape": shape, "crystal_mm": [5, 48, 48], "centre_mm": [42.5, 0, 0], "ring": 4}
        return psloc.load_detector({"arrays": [array], "solids": [solid(more_mm) | {"material": "lead"}]})

    assert load(0).solids
    with pytest.raises(psloc.InputError, match=r"solid 1 \(lead \w+\) overlaps module \d of array 1 \(NaI\)"):
        load(0.01)
