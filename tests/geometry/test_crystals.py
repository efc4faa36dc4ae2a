"""The table of crystals, and that the rest of the package asks it."""

import re
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import psloc
from psloc.geometry.lattice import NO_CRYSTAL


@st.composite
def tables(draw):
    bore = draw(st.integers(0, 5))
    crystals = {
        "bore": bore,
        "count": bore + 2 * draw(st.integers(1, 4)),
        "width_mm": draw(st.floats(0.5, 30)),
        "wrap_mm": draw(st.sampled_from([0.05, 1])),
        "cap_length_mm": draw(st.sampled_from([0, 10, 70])),
    }
    return psloc.load_detector({"crystals": crystals, "trigger": {"kind": "coincidence"}}).geometry


@given(tables())
def test_a_crystal_holds_its_corners_and_nothing_beyond(table):
    centres, half = table.centre_mm[table.numbers], table.extent_mm[table.numbers] / 2
    for sign in (-1, 1):
        np.testing.assert_array_equal(table.crystal_at(centres + sign * (half - 0.01)), table.numbers)
        for step in np.eye(3):
            beyond = centres + sign * step * (half + 0.01)
            assert (table.crystal_at(beyond) == NO_CRYSTAL).all()
            np.testing.assert_array_equal(table.crystal_at(beyond, 0.02), table.numbers)
    assert (abs(centres) + half <= np.add(table.half_size_mm, 1e-9)).all()
    if all(table.cavity_half_size_mm):
        assert (abs(centres) - half >= np.subtract(table.cavity_half_size_mm, 1e-9)).any(axis=1).all()


@given(tables())
def test_a_symmetry_carries_each_crystal_to_one_like_it(table):
    np.testing.assert_array_equal(table.symmetries[0], np.eye(3))
    for symmetry in table.symmetries:
        images = table.images(symmetry)[table.numbers]
        np.testing.assert_array_equal(np.sort(images), table.numbers)
        np.testing.assert_allclose(table.centre_mm[images], table.centre_mm[table.numbers] @ symmetry.T, atol=1e-9)
        np.testing.assert_array_equal(table.sensors[images], table.sensors[table.numbers])


@given(tables())
def test_crystals_share_a_pixel_if_they_lie_behind_one_another(table):
    np.testing.assert_array_equal(table.centre_mm[table.pixel, :2], table.centre_mm[:, :2])
    assert table.pixels == len(np.unique(table.centre_mm[:, :2], axis=0))


def test_kapae_has_bars_of_bgo_with_two_sensors_and_caps_with_one():
    table = psloc.load_detector("kapae").geometry
    assert table.size_mm[[0, 90]].tolist() == [[7.5, 7.5, 150], [7.5, 7.5, 50]]
    assert table.sensors[[0, 90]].tolist() == [2, 1]
    assert table.materials[table.material[0]].formula == "Bi4Ge3O12"


def test_no_job_takes_a_square_array_for_granted():
    package = Path(psloc.__file__).parent
    square = re.compile(r"\.crystals\.(count|bore|width_mm|length_mm|cap_length_mm|wrap_mm)|SquareArray")
    knowing = {path.relative_to(package) for path in package.rglob("*.py") if square.search(path.read_text())}
    outside = {path.as_posix() for path in knowing if path.parts[0] not in ("geometry", "setup", "engines")}
    assert not outside
