"""A hot spot's errors, with a body map and without."""

import numpy as np
import pytest

import psloc

BODY = {"shape": "cylinder", "diameter_mm": 25, "length_mm": 50, "activity_bq_per_ml": 2e4}
TUMOUR = {"shape": "sphere", "centre_mm": [6, -3, 11], "diameter_mm": 5, "activity_bq_per_ml": 2e6}


def errors_mm(events, body):
    """Along x, y and z: the whole error, and the part of it that is not statistical."""
    (spot,) = psloc.image(events, attenuation=body, voxel_mm=(1.5, 1.5, 3), updates=16).results["hot_spots"]
    place, whole, statistical = (
        np.array([spot[f"{axis}_{key}"] for axis in "xyz"]) for key in ("mm", "error_mm", "statistical_error_mm")
    )
    assert (abs(place - TUMOUR["centre_mm"]) < 3.5 * whole).all()
    return whole, np.sqrt(whole**2 - statistical**2)


def test_without_a_body_map_the_errors_are_larger():
    events = psloc.run("digitize", {"regions": [BODY, TUMOUR]}, 80_000, seed=1)
    (mapped, mapped_floor), (bare, bare_floor) = (errors_mm(events, body) for body in ({"regions": [BODY]}, None))
    # As docs/pet.md states.
    assert mapped_floor == pytest.approx([0.06, 0.06, 0.22], rel=0.15)
    assert (bare_floor > 3 * mapped_floor).all()
    assert (bare > 1.8 * mapped).all()
