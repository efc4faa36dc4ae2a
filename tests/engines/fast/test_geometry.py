"""The table of crystals and the fast engine each find the crystal at a point in their own way, and must agree."""

import nibabel
import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psloc
from psloc.engines.experiment import Experiment
from psloc.engines.fast.geometry import locate, look_ahead
from psloc.engines.fast.modules import STEP
from psloc.engines.fast.world import build_world
from psloc.engines.matter import Matter
from psloc.geometry.lattice import NO_CRYSTAL, turns
from psloc.setup.load_detector import PRESETS

POINTS = 3000
# The engine works in single precision, so it may place a point this near to a face, as a share of the detector's size,
# on either side.
ROUNDING = 1e-6


@numba.njit
def seen_by_the_engine(geometry, points, directions):
    """For each ray: its medium, channel, clearance and distance to a boundary, and how far a photon may fly in one."""
    found = np.empty((5, len(points)))
    for n in range(len(points)):
        point, way = (points[n, 0], points[n, 1], points[n, 2]), (directions[n, 0], directions[n, 1], directions[n, 2])
        found[0, n], found[1, n], found[2, n], found[3, n] = locate(geometry, point, way, STEP)
        module = look_ahead(geometry, point, way)[1]
        found[4, n] = min(module.entry, module.stop)
    return found


def engine_crystals(geometry, points):
    return seen_by_the_engine(geometry, points, np.tile(np.float32([0, 0, 1]), (len(points), 1)))[1]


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


def test_nothing_changes_within_a_clearance_or_before_a_boundary(tmp_path):
    """In a world with every kind of volume. A shape's own `_medium_at` says what is where."""
    affine = np.array([[0, -3, 0, 12], [2, 0, 1, -9], [0, 0, 4, -14], [0, 0, 0, 1.0]])
    values = np.random.default_rng(0).random((3, 3, 3)).repeat(3, 0).repeat(3, 1).repeat(3, 2) > 0.4
    nibabel.save(nibabel.Nifti1Image(np.float32(values), affine), tmp_path / "map.nii")
    pixels = {"material": "LSO", "crystal_mm": [5, 2, 3], "pitch_mm": [5, 2.5, 3.5], "count": [2, 4, 3], "ring": 9}
    cans = {
        "material": "NaI",
        "shape": "cylinder",
        "crystal_mm": [8, 9, 9],
        "pitch_mm": [10, 12, 12],
        "filler": "steel",
    }
    arrays = [pixels | {"centre_mm": [42, 3, z], "filler": "lead"} for z in (13, 0, -13)]
    arrays += [
        cans | {"centre_mm": [40, 0, 30], "ring": 7},
        cans | {"centre_mm": [30, 0, -35], "ring": 2, "angle_deg": 30},
    ]
    solids = [
        {"shape": "cylinder", "material": "copper", "inner_diameter_mm": 30, "diameter_mm": 50, "length_mm": 50},
        {"shape": "ellipsoid", "material": "bone", "diameters_mm": [20, 50, 30], "centre_mm": [5, 0, 20]},
        {"shape": "box", "material": "air", "size_mm": [60, 8, 9]},
    ]
    phantom = {"regions": [{"shape": "voxels", "file": str(tmp_path / "map.nii")}]}
    experiment = Experiment.of({"arrays": arrays, "solids": solids}, phantom)
    geometry, table, random = build_world(experiment)[0], experiment.detector.geometry, np.random.default_rng(1)
    assert len(geometry.arrays) == 4

    axes = [np.sort(random.uniform(-50, 50, 36)).astype(np.float32) for _ in range(3)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 3)
    ways, others = (
        np.float32(way / np.linalg.norm(way, axis=1)[:, None]) for way in random.normal(size=(2, *points.shape))
    )
    medium, channel, clearance, to_boundary, to_module = seen_by_the_engine(geometry, points, ways)
    in_solids = Matter(experiment).solids.media_at(axes).ravel()
    assert len(np.unique(medium)) == 8
    np.testing.assert_array_equal(medium[in_solids > 0], in_solids[in_solids > 0])
    assert (to_boundary >= 0.999 * clearance).all()

    def moved(way, mm):
        return np.float32(points + way * (np.minimum(mm, 200) - 0.03).clip(0)[:, None])

    for share in (0.3, 0.7, 1):
        for there in (moved(ways, share * to_boundary), moved(others, share * clearance)):
            np.testing.assert_array_equal(seen_by_the_engine(geometry, there, ways)[:2], [medium, channel])
        assert (table.crystal_at(moved(ways, share * to_module))[to_module > 0] == NO_CRYSTAL).all()


def test_no_step_at_a_modules_edge_is_too_short_to_move_a_particle():
    geometry, random = build_world(Experiment.of("inveon", "F18"))[0], np.random.default_rng(0)
    own = [80.5, 15.9, 0] + random.uniform(-1, 1, (100_000, 3)) * [1e-4, 1e-4, 60]
    points, ways = np.float32(own @ turns(np.radians(135))), random.normal(size=own.shape)
    to_boundary = seen_by_the_engine(geometry, points, np.float32(ways / np.linalg.norm(ways, axis=1)[:, None]))[3]
    assert to_boundary.min() > 3 * np.spacing(np.float32(80))
