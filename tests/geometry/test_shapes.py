"""A shape's volume, its inside and its keys are stated apart, and must agree."""

import numba
import numpy as np
import pytest

from psloc.geometry.points import in_unit_shape
from psloc.geometry.shapes import POINT, SHAPES, UNIT_ML, Region


@numba.njit
def share_inside(unit, points):
    return np.array([in_unit_shape(unit, 0.0, (point[0], point[1], point[2])) for point in points]).mean()


@pytest.mark.parametrize("unit", sorted(set(UNIT_ML) - {POINT}))
def test_a_unit_shape_has_its_stated_volume(unit):
    points = np.random.default_rng(1).uniform(-1, 1, (200_000, 3)).astype(np.float32)
    assert 8e-3 * share_inside(unit, points) == pytest.approx(UNIT_ML[unit], rel=0.02)


@pytest.mark.parametrize(
    ("keys", "sides"),
    [
        ({"shape": "point", "activity_bq": 1}, [0, 0, 0]),
        ({"shape": "sphere", "diameter_mm": 2}, [2, 2, 2]),
        ({"shape": "cylinder", "diameter_mm": 2, "length_mm": 5}, [2, 2, 5]),
        ({"shape": "ellipsoid", "diameters_mm": (1, 2, 3)}, [1, 2, 3]),
        ({"shape": "box", "size_mm": (3, 2, 1)}, [3, 2, 1]),
    ],
)
def test_a_region_has_the_sides_that_its_keys_give(keys, sides):
    assert Region(**keys).extent_mm.tolist() == sides


def test_every_key_of_a_shape_is_one_of_a_region():
    assert {key for shape in SHAPES.values() for keys in shape[1:] for key in keys} == set(Region.model_fields) - {
        "shape"
    }
