"""What the pictures of detectors, events and runs hold."""

import json

import numpy as np
import pyarrow as pa
import pytest
from helpers import hits_of, with_hits
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import psloc
from psloc.core.columns import Hits, measured_columns
from psloc.data.provenance import Provenance
from psloc.report.scene import Scene
from psloc.setup.load_detector import PRESETS

ARRAY = {"material": "LYSO", "crystal_mm": [10, 2, 2], "count": [1, 4, 3], "pitch_mm": [10, 2.2, 2.2]}
RING = {"arrays": [ARRAY | {"filler": "polyester", "centre_mm": [60, 0, 0], "ring": 8}]}
NEEDLE = {
    "regions": [
        {"shape": "cylinder", "diameter_mm": 1, "length_mm": 100, "activity_bq": 1e3},
        {"shape": "cylinder", "diameter_mm": 1.4, "inner_diameter_mm": 1, "length_mm": 100, "material": "steel"},
    ]
}


def titles(figure):
    return [axes.get_title() for axes in figure.axes if axes.get_title()]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def table_of(level, columns):
    provenance = Provenance(level=level, detector=psloc.load_detector(RING))
    return pa.table(columns).replace_schema_metadata(provenance.metadata())


def one_event(crystals, points):
    kev = np.linspace(100, 500, len(crystals), dtype=np.float32)
    hits = Hits(np.array([0, len(crystals)], np.int32), np.int32(crystals), kev, np.float32(points[:, 2]))
    columns = measured_columns(np.array([7]), hits, np.zeros(1, np.float32), None, np.float32(points[:, :2]))
    return table_of("deposits", columns)


@given(ring=st.integers(1, 9), angle=st.floats(-180, 180), shift=st.floats(-5, 5))
def test_each_crystal_is_drawn_where_its_table_has_it(ring, angle, shift):
    array = ARRAY | {"centre_mm": [30, shift, 0], "ring": ring, "angle_deg": angle}
    detector, axes = psloc.load_detector({"arrays": [array]}), Figure().subplots()
    scene = Scene(detector)
    scene.draw(axes, scene.overall()["Along the axis"], "")
    corners = np.array([path.vertices[:4] for path in axes.collections[-1].get_paths()])
    middle = corners.mean(axis=1, keepdims=True)
    points = np.pad(middle + 0.99 * (corners - middle), ((0, 0), (0, 0), (0, 1)))
    found = detector.geometry.crystal_at(points.reshape(-1, 3)).reshape(-1, 4)
    assert (found == found[:, :1]).all()
    assert sorted(found[:, 0]) == np.flatnonzero(detector.geometry.centre_mm[:, 2] == 0).tolist()


@pytest.mark.parametrize("name", [name for name in PRESETS if name not in ("kapae", "kapae-cpt")])
def test_every_preset_is_drawn_with_few_outlines_and_described(name):
    figure, found = psloc.show(name), psloc.info(name)
    assert titles(figure)[1] == "From the side"
    assert 0 < sum(len(one.get_paths()) for axes in figure.axes for one in axes.collections) < 5000
    assert json.loads(json.dumps(found, allow_nan=False))["crystals"] == len(psloc.load_detector(name).geometry.numbers)


def test_a_bench_names_its_matter_and_has_a_close_up_across_its_foil():
    figure = psloc.show("pals-bench", source="Na22")
    assert legend(figure) == ["BaF2", "aluminium", "polycarbonate", "kapton, 14 µm", "²²Na"]
    assert (titles(figure)[2], figure.axes[2].get_xlabel()) == ("Close-up", "z (mm)")
    assert "solid 2: cylinder of kapton, ⌀12 × 0.014 mm, at (0, 0, 0) mm" in str(psloc.info("pals-bench"))


def test_a_needle_in_a_ring_has_its_wall():
    figure = psloc.show(RING, source=NEEDLE)
    assert titles(figure) == ["Along the axis", "From the side", "A module", "Close-up"]
    assert legend(figure)[2:] == ["water, 12.73 kBq/ml of ¹⁸F", "steel, 200 µm"]
    outside, inside = (np.hypot(*one.T) for one in figure.axes[3].patches[1].get_path().to_polygons())
    assert (outside.mean(), inside.mean()) == pytest.approx((0.7, 0.5))
    assert titles(psloc.show(NEEDLE))[-1] == "Close-up"


def test_hits_are_drawn_where_they_were_measured():
    points = psloc.load_detector(RING).geometry.centre_mm[[0, 50]] + [3, 0.5, 0.2]
    figure = psloc.show(one_event([0, 50], points))
    assert titles(figure)[2].startswith("The largest hit")
    np.testing.assert_allclose(figure.axes[0].collections[-1].get_offsets(), points[:, :2], rtol=1e-6)


def test_tracks_are_drawn_only_if_their_replay_gives_the_stored_hits():
    deposits = psloc.simulate("Na22", 50, detector="pals-bench", seed=1)
    assert "photon" in legend(psloc.show(deposits))
    assert "photon" not in legend(psloc.show(with_hits(deposits, energy_kev=hits_of(deposits).energy_kev / 2)))


def test_a_ring_is_unrolled():
    geometry = psloc.load_detector(RING).geometry
    crystals = np.append(np.tile(geometry.numbers, 30), [26] * 30)
    mesh = psloc.show(one_event(crystals, geometry.centre_mm[crystals]), hits=True).axes[0].collections[0]
    values, corners = mesh.get_array(), mesh.get_coordinates()
    assert sorted(values.compressed()) == [30] * 95 + [60]
    row, column = np.unravel_index(values.argmax(), values.shape)
    x, y, z = geometry.centre_mm[26]
    middle = corners[row : row + 2, column : column + 2].mean(axis=(0, 1))
    assert middle.tolist() == pytest.approx([np.degrees(np.arctan2(y, x)), z], abs=0.1)


def test_a_map_of_positions_is_scaled_to_them():
    x, y = np.random.default_rng(0).normal([[20], [-5]], 1, (2, 1000))
    axes = psloc.show(table_of("positions", {"event": np.arange(1000), "x_mm": x, "y_mm": y})).axes[0]
    np.testing.assert_allclose([axes.get_xlim(), axes.get_ylim()], [[17, 23], [-8, -2]], atol=0.6)
    assert axes.collections[0].get_array().sum() > 990


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inveon --hits", "need a table of events"),
        ("mouse --source F18", "drawn in a detector"),
        ("events.parquet --detector inveon", "can only be a phantom"),
        ("--detector j-pet --source intrinsic", "has no lutetium"),
        ("mouse --detector kapae", "overlaps"),
    ],
)
def test_what_cannot_be_drawn_is_refused(cli, command, message):
    assert message in cli(f"show {command} -o picture.png", 1)


def test_lutetiums_own_decays_are_described():
    assert psloc.info("quadra").intrinsic_bq == pytest.approx(243_200 * 0.2048 * 295, rel=0.01)
    assert "source: the crystals' own Lu176" in str(psloc.info(psloc.simulate("intrinsic", 10, detector=RING, seed=1)))
