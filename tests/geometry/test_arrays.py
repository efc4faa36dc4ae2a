"""Tables of crystals from [[arrays]], against the numbering and the places written out crystal by crystal."""

import itertools
import math
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import psloc
from psloc.geometry.lattice import NO_CRYSTAL

CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


def three(values):
    return st.tuples(values, values, values).map(np.array)


@st.composite
def arrays(draw):
    """One to three rings of boxes or of cans, one behind the other along z. Some are pinwheels."""
    made, end_mm = [], draw(st.sampled_from([None, -30]))
    for _ in range(draw(st.integers(1, 3))):
        is_round, size = draw(st.booleans()) and draw(st.booleans()), draw(three(st.sampled_from([1, 2.5, 7])))
        count, blocks = (draw(three(st.integers(1, 1 if is_round else most))) for most in (3, 2))
        size[2] = size[1] if is_round else size[2]
        pitch = size + draw(st.sampled_from([0, 0.2]))
        block_pitch = count * pitch + draw(st.sampled_from([0, 1.5]))
        x, y, z = (blocks - 1) * block_pitch + count * pitch
        ring, aside = draw(st.sampled_from([1, 2, 3, 4, 6, 11])), draw(st.sampled_from([0, 0, -0.4, 0.5])) * y
        # At this radius, modules that are not set aside touch at their front edges.
        radius = (y / 2 + abs(aside)) / math.tan(math.pi / max(ring, 3)) + draw(st.sampled_from([0, 9]))
        middle_mm = 0 if end_mm is None else end_mm + z / 2
        end_mm = middle_mm + z / 2
        keys = {"crystal_mm": size, "count": count, "pitch_mm": pitch, "blocks": blocks, "block_pitch_mm": block_pitch}
        made.append(
            {key: value.tolist() for key, value in keys.items()}
            | {"material": "LSO", "shape": "cylinder" if is_round else "box", "ring": ring}
            | {"centre_mm": [radius + x / 2, aside, middle_mm], "angle_deg": draw(st.sampled_from([0, 0, 7, -90]))}
        )
    return made


def written_out(arrays):
    """For each crystal in turn: its centre, axes and size, whether it is round, and its block's and module's names."""
    rows = []
    for number, array in enumerate(arrays):
        count, blocks = np.array(array["count"]), np.array(array["blocks"])
        for copy in range(array["ring"]):
            angle = math.radians(array["angle_deg"] + 360 * copy / array["ring"])
            axes = np.array([[math.cos(angle), math.sin(angle), 0], [-math.sin(angle), math.cos(angle), 0], [0, 0, 1]])
            for block, crystal in itertools.product(np.ndindex(*blocks[::-1]), np.ndindex(*count[::-1])):
                own = (block[::-1] - (blocks - 1) / 2) * array["block_pitch_mm"] + array["centre_mm"]
                own += (crystal[::-1] - (count - 1) / 2) * array["pitch_mm"]
                shape = (axes, array["crystal_mm"], array["shape"] == "cylinder")
                rows.append((own @ axes, *shape, str((number, copy, block)), str((number, copy))))
    return [np.array(column) for column in zip(*rows, strict=True)]


def depth_in_each(points, centre, axes, size, is_round):
    own = abs(np.einsum("cij,pcj->pci", axes, points[:, None] - centre))
    depth = (size / 2 - own).min(axis=2)
    return np.where(is_round, np.minimum(depth, size[:, 1] / 2 - np.hypot(own[..., 1], own[..., 2])), depth)


def assert_found_as_by_trying_every_crystal(table, centre, axes, size, is_round):
    random = np.random.default_rng(1)
    chosen = random.integers(len(centre), size=200)
    points = centre[chosen] + np.einsum("ni,nij->nj", random.uniform(-0.8, 0.8, (200, 3)) * size[chosen], axes[chosen])
    depth = depth_in_each(points, centre, axes, size, is_round)
    expected = np.where(depth.max(axis=1) > 0, depth.argmax(axis=1), NO_CRYSTAL)
    np.testing.assert_array_equal(table.crystal_at(points), expected)


@settings(max_examples=40)
@given(arrays())
def test_crystals_are_numbered_placed_and_found_as_the_manual_says(arrays):
    table = psloc.load_detector({"arrays": arrays}).geometry
    centre, axes, size, is_round, *groups = written_out(arrays)
    for ours, theirs in ((table.centre_mm, centre), (table.axes, axes), (table.size_mm, size)):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
    for ours, names in zip((table.block, table.module), groups, strict=True):
        np.testing.assert_array_equal(ours, np.cumulative_sum(names[1:] != names[:-1], include_initial=True))
    np.testing.assert_allclose(table.centre_mm[table.pixel, :2], centre[:, :2], atol=1e-9)
    assert_found_as_by_trying_every_crystal(table, centre, axes, size, is_round)


@pytest.mark.parametrize(("ring", "centre_mm"), [(4, [11, 5, 0]), (12, [1, 25, 0]), (7, [12, 30, 0]), (2, [1.5, 0, 0])])
def test_crystals_are_found_in_pinwheels_whose_modules_share_angles(ring, centre_mm):
    blade = {"material": "BGO", "shape": "box", "ring": ring, "centre_mm": centre_mm, "angle_deg": 5}
    blade |= {"crystal_mm": [2, 3, 4], "pitch_mm": [2, 3, 4], "count": [1, 10, 1]}
    blade |= {"blocks": [1, 1, 1], "block_pitch_mm": [2, 30, 4]}
    table = psloc.load_detector({"arrays": [blade]}).geometry
    assert_found_as_by_trying_every_crystal(table, *written_out([blade])[:4])


def test_a_tolerance_reaches_the_nearest_crystal_and_a_point_that_is_no_number_has_none():
    table = psloc.load_detector("j-pet").geometry
    points = np.array([[381, 3.2, 0], [381, 3.8, 0], [369, 0, 250.5], [np.nan, 0, 0], [np.inf, 0, 0], [0, 0, 0]])
    assert table.crystal_at(points).tolist() == [NO_CRYSTAL] * 6
    assert table.crystal_at(points, 1).tolist() == [6, 7, 6, *[NO_CRYSTAL] * 3]


@given(arrays())
def test_symmetries_are_a_group_that_carries_corners_to_corners(arrays):
    table = psloc.load_detector({"arrays": arrays}).geometry
    found, corners = table.symmetries, table.centre_mm[:, None] + (CORNERS * table.size_mm[:, None]) @ table.axes
    np.testing.assert_array_equal(found[0], np.eye(3))
    assert len(found) % math.gcd(*(array["ring"] for array in arrays)) == 0
    for matrix in found[:: 1 + len(found) // 6]:
        images = table.images(matrix)
        np.testing.assert_array_equal(np.sort(images), table.numbers)
        assert abs((corners @ matrix.T)[:, :, None] - corners[images, None]).max(axis=3).min(axis=2).max() < 1e-3
        products = abs((matrix @ found)[:, None] - found).max(axis=(2, 3)) < 1e-5
        assert (products.sum(axis=1) == 1).all()


def ring(**keys):
    return {"material": "LSO", "crystal_mm": [4, 2, 2], "count": [1, 2, 4], "centre_mm": [50, 0, 0], "ring": 4} | keys


def box(x_mm, side_mm, material="lead"):
    return {"shape": "box", "material": material, "centre_mm": [x_mm, 0, 0], "size_mm": [side_mm] * 3}


@pytest.mark.parametrize(
    ("tables", "count"),
    [
        ({"arrays": [ring()]}, 16),
        ({"arrays": [ring(ring=7, angle_deg=13)]}, 28),
        ({"arrays": [ring(centre_mm=[50, 3, 0])]}, 8),
        ({"arrays": [ring(centre_mm=[50, 0, 1])]}, 8),
        ({"arrays": [ring(), ring(angle_deg=45)]}, 32),
        ({"arrays": [ring(), ring(angle_deg=45, material="BGO")]}, 16),
        ({"arrays": [ring(), ring(angle_deg=45, readout={"threshold_kev": 9})]}, 16),
        ({"arrays": [ring(), ring(angle_deg=20, material="BGO")]}, 8),
        ({"arrays": [ring(), ring(ring=6, centre_mm=[70, 0, 0])]}, 8),
        # The same modules, described along other axes.
        ({"arrays": [ring(ring=2), ring(ring=2, centre_mm=[0, 50, 0], crystal_mm=[2, 4, 2], count=[2, 1, 4])]}, 16),
        # One module that is square in section.
        ({"arrays": [ring(ring=1, centre_mm=[0, 0, 20], crystal_mm=[2, 2, 9], count=[3, 3, 1])]}, 8),
        ({"arrays": [ring(ring=1, centre_mm=[0, 0, 20], crystal_mm=[9, 9, 9], count=[1, 1, 1], shape="cylinder")]}, 4),
        ({"readout": {"position_sigma_mm": [1, 2, 10]}}, 8),
        ({"arrays": [ring()], "readout": {"dead_crystals": [0, 1]}}, 2),
        ({"arrays": [ring(ring=8)], "solids": [box(0, 5)]}, 16),
        ({"arrays": [ring(ring=8)], "trigger": {"kind": "film"}, "aerogel": {"thickness_mm": [0, 2]}}, 8),
        ({"arrays": [ring()], "solids": [box(-9, 5), box(9, 5)]}, 8),
        ({"arrays": [ring()], "solids": [box(-9, 5), box(9, 5, "copper")]}, 4),
        ({"arrays": [ring()], "solids": [box(0, 30, "pmma"), box(-9, 5), box(9, 5)]}, 8),
        # The plastic takes the place of one of the two blocks of lead.
        ({"arrays": [ring()], "solids": [box(-9, 5), box(0, 30, "pmma"), box(9, 5)]}, 4),
    ],
)
def test_only_the_symmetries_that_hold(tables, count):
    assert len(psloc.load_detector(tables).symmetries()) == count


@pytest.mark.parametrize(
    ("arrays", "count"),
    [
        ([ring(count=[1, 1, 256], centre_mm=[400 + 9 * layer, 0, 0], ring=1024) for layer in range(4)], 4096),
        ([ring(count=[1, 16, 16], centre_mm=[400, 0, 40 * step - 1260], ring=64) for step in range(64)], 256),
    ],
)
def test_a_million_crystals_load_and_give_their_symmetries_at_once(arrays, count):
    started = time.process_time()
    detector = psloc.load_detector({"arrays": arrays})
    assert (len(detector.geometry), len(detector.symmetries())) == (1 << 20, count)
    assert time.process_time() - started < 2
