"""Detector files with [[arrays]] and [[solids]], and the presets."""

import math
import pickle
import tomllib
from pathlib import Path

import numpy as np
import pytest

import psloc
from psloc.physics.constants import FWHM_PER_SIGMA
from psloc.setup.load_detector import PRESETS

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "detectors").glob("*.toml"))
ARRAY = "[[arrays]]\nmaterial = 'LSO'\ncrystal_mm = [10, 2, 2]\ncentre_mm = [50, 0, 0]\n"
TWO = ARRAY + ARRAY.replace("50", "-50")
BALL = "[[solids]]\nshape = 'sphere'\nmaterial = 'water'\ndiameter_mm = 3\n"
OWN_READOUTS = (
    f"{ARRAY}[arrays.readout]\nposition_sigma_mm = [2, inf, inf]\nwindow_kev = [400, 600]\n"
    f"{ARRAY.replace('50', '70').replace('LSO', 'BGO')}[arrays.readout]\nz_sigma_mm = 4\nthreshold_kev = 0\n"
    f"{ARRAY.replace('50', '90')}[readout]\nthreshold_kev = 30\n{BALL}[solids.positronium]\northo_lifetime_ns = 3"
)


def load(text):
    return psloc.load_detector(tomllib.loads(text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ARRAY + ARRAY, r"array 1 \(LSO\) overlaps array 2 \(LSO\)"),
        (TWO + "ring = 2", r"array 1 \(LSO\) overlaps module 2 of array 2 \(LSO\)"),
        (ARRAY + "ring = 200", r"module 1 of array 1 \(LSO\) overlaps module 2 of array 1"),
        (f"{ARRAY}ring = 6\n{ARRAY}ring = 4\nangle_deg = 30", "module 3 of array 1.* overlaps module 2 of array 2"),
        (TWO + "pitch_mm = [10, 1.5, 2]", "array 2: along y, pitch_mm is 1.5, which is below the crystal's size of 2"),
        (TWO + "count = [1, 1, 3]\nblock_pitch_mm = [10, 2, 5]", "array 2: along z, block_pitch_mm is 5, .* of 6"),
        (ARRAY + "[crystals]", r"either \[crystals\] or \[\[arrays\]\], and this one has both"),
        ("arrays = []", "neither"),
        (ARRAY.replace("[[arrays]]", "[arrays]"), "two pairs of brackets"),
        (TWO + "count = [8, 8]", "array 2: count: should be three numbers"),
        (ARRAY + "count = 8", "array 1: count: should be three numbers"),
        (ARRAY + "count = [1, 2000, 2000]", "4,000,000 crystals"),
        (ARRAY + "filler = 'glue'", "array 1: filler: unknown material 'glue'"),
        (ARRAY + "shape = 'cylinder'\ncount = [1, 2, 1]", "a cylinder is one crystal"),
        (ARRAY.replace("centre", "center"), "array 1: unknown key 'center_mm': did you mean 'centre_mm'"),
        (ARRAY.replace("LSO", "PbWO4") + "density_g_cm3 = 8.3", "array 1 .*energy_fwhm"),
        (TWO + "[arrays.readout]\nwindow_kev = [600, 400]", "array 2 .*window_kev"),
        (TWO + "[arrays.readout]\nsum = 'ring'", "array 2: readout.sum"),
        (TWO + "[arrays.readout]\ndead_crystals = [0]", r"array 2 .*belongs in \[readout\]"),
        (ARRAY + "[readout]\nposition_sigma_mm = 5", "position_sigma_mm: should be three numbers"),
        (ARRAY + "[readout]\nposition_sigma_mm = [1, 1, 1]\nz_sigma_mm = 2", "give only one"),
        (ARRAY + "[trigger]\nthreshold_kev = 30", "is for a film"),
        (ARRAY + "[trigger]\nkind = 'film'\nside_mm = 100", "the film overlaps array 1"),
        (ARRAY + BALL + BALL.replace("3", "95"), r"solid 2 \(water sphere\) overlaps array 1"),
        (BALL.replace("3", "30"), "solid 1 .* overlaps the crystals"),
        (BALL.replace("3", "0.05"), "wholly within the film"),
        (ARRAY + BALL + BALL.replace("sphere", "point"), "solid 2: shape"),
        (ARRAY + BALL + "activity_bq = 5", "solid 1: a solid has no activity"),
        (ARRAY + BALL + "[solids.positronium]\northo_fraction = 0.95", "solid 1: .*more than 1"),
    ],
)
def test_a_bad_file_names_the_parts_at_fault(text, cause):
    with pytest.raises(psloc.InputError, match=cause):
        load(text)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (ARRAY, "single"),
        (TWO, "coincidence"),
        (ARRAY + "count = [1, 2, 2]", "coincidence"),
        (ARRAY + "count = [1, 2, 2]\n[readout]\nsum = 'block'", "single"),
        (ARRAY + "blocks = [1, 2, 2]\n[arrays.readout]\nsum = 'module'", "single"),
        (ARRAY + "[trigger]\nkind = 'film'", "film"),
        (ARRAY + "[trigger]\nthickness_mm = 0.2", "film"),
    ],
)
def test_arrays_take_nothing_from_kapae(text, kind):
    detector = load(text)
    assert (detector.crystals, detector.trigger.kind, bool(detector.stack)) == (None, kind, kind == "film")
    assert detector.gas.density_g_cm3 == pytest.approx(1.205e-3, rel=1e-3)
    assert not detector.geometry.measured.any()


def test_an_array_has_the_shared_readout_under_its_own_keys():
    detector, inf = load(OWN_READOUTS), math.inf
    assert [one.sigmas_mm for one in detector.readouts] == [(2, inf, inf), (inf, inf, 4), (inf, inf, inf)]
    assert [(one.threshold_kev, one.window_kev) for one in detector.readouts] == [
        (30, (400, 600)),
        (0, None),
        (30, None),
    ]
    assert [one.energy_fwhm for one in detector.readouts] == pytest.approx([0.1348, 0.24, 0.1348], abs=1e-4)
    assert detector.geometry.sensors.tolist() == [2, 2, 1]


@pytest.mark.parametrize("given", [*PRESETS, *EXAMPLES, tomllib.loads(OWN_READOUTS)])
def test_a_detector_comes_back_from_json_and_from_a_pickle(given):
    loaded = psloc.load_detector(given)
    for detector in (loaded, loaded.with_readout(z_sigma_mm=3.0)):
        text = detector.model_dump_json()
        for again in (psloc.load_detector(text), pickle.loads(pickle.dumps(detector))):
            assert (again, hash(again), again.readouts) == (detector, hash(detector), detector.readouts)
            assert (again.model_dump_json(), again.hardware()) == (text, detector.hardware())


def test_hardware_is_the_same_however_it_is_written_and_read_out():
    plain = f"{ARRAY}count = [1, 3, 1]\n{BALL}".replace("water", "aluminium")
    spelt_out = (
        f"name = 'other'\n{ARRAY.replace('LSO', 'lso')}count = [1, 3, 1]\npitch_mm = [10, 2, 2]\nfiller = 'Air'\n"
        "block_pitch_mm = [10, 6, 2]\ndensity_g_cm3 = 7.4\nlight_yield_per_mev = 5\n[arrays.readout]\nsum = 'block'\n"
        f"{BALL.replace('water', 'Aluminum')}density_g_cm3 = 2.699\n[solids.positronium]\ndirect_lifetime_ns = 0.2"
    )
    assert load(spelt_out).hardware().model_dump_json() == load(plain).hardware().model_dump_json()
    for old, new in (("LSO", "BGO"), ("[50", "[51"), ("aluminium", "lead"), ("count", "angle_deg = 1\ncount")):
        assert load(plain.replace(old, new)).hardware() != load(plain).hardware()


@pytest.mark.parametrize(
    ("name", "crystals", "rings", "radius_mm", "length_mm", "pair_fwhm_ps"),
    [
        ("inveon", 25_600, 80, 80.5, 127, 1200),
        ("vereos", 23_040, 40, 382, 164, 322),
        ("discovery-mi", 19_584, 36, 372.05, 200, 375),
        ("quadra", 243_200, 320, 410, 1060, 228),
    ],
)
def test_a_scanner_has_its_published_figures(name, crystals, rings, radius_mm, length_mm, pair_fwhm_ps):
    detector = psloc.load_detector(name)
    table = detector.geometry
    assert (len(table), len(np.unique(table.centre_mm[:, 2].round(3)))) == (crystals, rings)
    assert table.centre_mm[0, 0] - table.size_mm[0, 0] / 2 == pytest.approx(radius_mm)
    assert table.length_mm == pytest.approx(length_mm, rel=0.005)
    assert 1e3 * FWHM_PER_SIGMA * math.sqrt(2) * detector.readout.time_sigma_ns == pytest.approx(pair_fwhm_ps, abs=2)


def test_quadra_lacks_a_ring_after_each_80():
    detector = psloc.load_detector("quadra")
    steps = np.diff(np.unique(detector.geometry.centre_mm[:, 2].round(4))) / 3.291
    np.testing.assert_allclose(steps, 1 + (np.arange(1, 320) % 80 == 0), atol=1e-3)
    assert detector.in_words() == "243,200 LSO of 20 × 3.2 × 3.2 mm in 152 modules"


def test_no_line_through_the_source_of_the_lifetime_bench_meets_both_crystals():
    table, directions = psloc.load_detector("pals-bench").geometry, np.random.default_rng(1).normal(size=(2000, 3))
    points = (directions / np.linalg.norm(directions, axis=1)[:, None])[:, None] * np.linspace(-60, 60, 61)[:, None]
    met = table.crystal_at(points.reshape(-1, 3)).reshape(2000, -1)
    first, second = ((met == crystal).any(axis=1) for crystal in (0, 1))
    assert min(first.mean(), second.mean()) > 0.15
    assert not (first & second).any()
