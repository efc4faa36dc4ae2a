"""The table of crystals and the fast engine each find the crystal at a point in their own way, and must agree."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psloc
from psloc.engines.experiment import Experiment
from psloc.engines.fast.geometry import locate
from psloc.engines.fast.world import build_world
from psloc.geometry.lattice import NO_CRYSTAL
from psloc.setup.load_detector import PRESETS

POINTS = 3000
# The engine works in single precision, so it may place a point this near to a face, as a share of the detector's size,
# on either side.
ROUNDING = 1e-6


@numba.njit
def engine_crystals(geometry, points):
    up = (np.float32(0), np.float32(0), np.float32(1))
    return np.array([locate(geometry, (point[0], point[1], point[2]), up).channel for point in points])


def assert_they_agree(detector, seed):
    table, random = detector.geometry, np.random.default_rng(seed)
    rounding_mm = ROUNDING * max(table.half_size_mm)
    # Caps are few, so they get as many points as the bars do.
    kinds = [table.numbers[table.sensors[table.numbers] == count] for count in np.unique(table.sensors[table.numbers])]
    chosen = np.concatenate([random.choice(kind, POINTS) for kind in kinds])
    half = table.size_mm[chosen] / 2
    inside = (
        random.uniform(-1, 1, half.shape) * (half - 3 * rounding_mm) / np.where(table.is_round[chosen, None], 1.5, 1)
    )
    # The same points, moved along one axis to just before or just behind a face.
    along = np.eye(3, dtype=bool)[random.integers(3, size=len(chosen))]
    side, beyond = random.choice([-1, 1], (2, len(chosen), 1))
    at_faces = np.where(along, side * (half + 3 * beyond * rounding_mm), inside)
    inside, at_faces = table.centre_mm[chosen] + np.einsum("kni,nij->knj", [inside, at_faces], table.axes[chosen])
    anywhere = random.uniform(-1.1, 1.1, (POINTS, 3)) * table.half_size_mm
    points = np.concatenate([inside, at_faces, anywhere]).astype(np.float32)

    engine = engine_crystals(build_world(Experiment.of(detector, "F18"))[0], points).clip(NO_CRYSTAL)
    is_clear = table.crystal_at(points, rounding_mm) == table.crystal_at(points, -rounding_mm)
    assert is_clear.mean() > 0.95
    np.testing.assert_array_equal(engine[: len(chosen)], chosen)
    np.testing.assert_array_equal(engine[is_clear], table.crystal_at(points)[is_clear])


@pytest.mark.parametrize("preset", PRESETS)
def test_they_agree_on_the_presets(preset):
    assert_they_agree(psloc.load_detector(preset), seed=0)


@settings(max_examples=25)
@given(
    bore=st.integers(0, 8),
    rings=st.integers(1, 60),
    width_mm=st.floats(0.5, 30),
    length_mm=st.floats(5, 500),
    wrap_mm=st.sampled_from([0, 0.01, 0.075, 2]),
    cap_share=st.sampled_from([0, 0.05, 0.33, 0.49]),
    seed=st.integers(0, 1000),
)
def test_they_agree_on_any_array(bore, rings, width_mm, length_mm, wrap_mm, cap_share, seed):
    crystals = {"count": bore + 2 * rings, "bore": bore, "width_mm": width_mm, "length_mm": length_mm}
    crystals |= {"wrap_mm": wrap_mm, "cap_length_mm": cap_share * length_mm}
    assert_they_agree(psloc.load_detector({"crystals": crystals, "trigger": {"kind": "coincidence"}}), seed)


@pytest.mark.parametrize(
    ("ring", "centre_mm"), [(4, [11, 5, 0]), (12, [1, 25, 3]), (11, [-90, 0, 0]), (2, [1.5, 0, 0])]
)
def test_they_agree_on_pinwheels(ring, centre_mm):
    blade = {"material": "BGO", "ring": ring, "centre_mm": centre_mm, "angle_deg": 5, "filler": "ptfe"}
    blade |= {"crystal_mm": [0.9, 2.9, 4], "pitch_mm": [1, 3, 4], "count": [2, 5, 3], "blocks": [1, 2, 2]}
    assert_they_agree(psloc.load_detector({"arrays": [blade | {"block_pitch_mm": [2, 15, 13]}]}), seed=0)
