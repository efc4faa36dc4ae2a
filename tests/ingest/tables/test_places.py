"""Hits, singles and coincidences in rings, barrels and benches."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import SHARED, column, dropped, hits_of, needs_shared, one_chunk, sums, write_root
from hypothesis import given
from hypothesis import strategies as st

import psloc
from psloc.core.columns import hit_xy
from psloc.ingest.tables.places import PASSIVE, Places

ARRAY = {"material": "LYSO", "crystal_mm": [10, 3, 3], "count": [1, 4, 4], "pitch_mm": [10, 3.2, 3.2]}
ARRAY |= {"blocks": [1, 1, 2], "block_pitch_mm": [10, 12.8, 14], "centre_mm": [45, 0, 0], "ring": 12, "angle_deg": 7}
SHIELD = {"shape": "cylinder", "material": "lead", "centre_mm": [0, 0, 20], "length_mm": 6}
SHIELD |= {"diameter_mm": 110, "inner_diameter_mm": 70}


def ring(array=None, **readout):
    return psloc.load_detector({"arrays": [ARRAY | (array or {})], "solids": [SHIELD], "readout": readout})


RING = ring()
# Each of 20 decays has a hit in two opposite modules.
EVENT = np.arange(20).repeat(2)
CRYSTAL = 9 * EVENT + np.tile([0, 192], 20)
POINTS = RING.geometry.centre_mm[CRYSTAL] + (0.9, -0.4, 0.7)
GAP_NS = 0.013 * np.arange(20)
NS = 5e11 + 1e6 * EVENT + np.column_stack([0 * GAP_NS, GAP_NS]).ravel()


def gate(version, stage, points=POINTS, event=EVENT, ns=NS, mev=0.511):
    mev = np.broadcast_to(mev, len(event)).copy()
    if version == 10:
        table, place = {"EventID": event, "GlobalTime": ns, "TotalEnergyDeposit": mev}, "PostPosition_"
    elif stage == "Hits":
        table, place = {"eventID": event, "time": ns / 1e9, "edep": mev, "PDGEncoding": 0 * event + 22}, "pos"
    else:
        table, place = {"eventID": event, "time": ns / 1e9, "energy": mev}, "globalPos"
    table |= {place + axis: values.copy() for axis, values in zip("XYZ", points.T, strict=True)}
    if stage == "Coincidences":
        table = {f"{name}{end + 1}": values[end::2].copy() for name, values in table.items() for end in (0, 1)}
    return table | ({"runID": np.zeros(len(next(iter(table.values()))), int)} if version == 9 else {})


@pytest.fixture
def read(tmp_path):
    def read(stage, table, detector=RING, **options):
        return psloc.read(write_root(tmp_path / "gate.root", **{stage: table}), detector=detector, **options)

    return read


@pytest.mark.parametrize("version", [9, 10])
@pytest.mark.parametrize("stage", ["Hits", "Singles", "Coincidences"])
def test_each_stage_finds_its_crystals_and_keeps_picoseconds(read, version, stage):
    found = read(stage, gate(version, stage))
    assert hits_of(found).crystal.tolist() == CRYSTAL.tolist()
    np.testing.assert_allclose(np.diff(found["time_ns"].to_pylist())[:, 0], GAP_NS, atol=3e-4)
    assert ("x_mm" in found.column_names) == (stage == "Hits")
    measured = read(stage, gate(version, stage), ring(position_sigma_mm=[2, "inf", "inf"]))
    np.testing.assert_allclose(hit_xy(one_chunk(measured)), POINTS[:, :2], atol=1e-4)


@given(st.integers(0, 11), st.tuples(*[st.floats(-0.999, 0.999)] * 3))
def test_a_single_anywhere_in_a_module_gets_the_nearest_crystal(module, unit):
    geometry = RING.geometry
    point = ((45, 0, 0) + geometry.lattices[0].half_size_mm * unit) @ geometry.module_axes[module]
    distance = np.linalg.norm(geometry.centre_mm - point, axis=1)
    [single], [hit] = (Places(RING, None, are_measured)(point[None], 0) for are_measured in (True, False))
    assert distance[single] == pytest.approx(distance.min(), abs=1e-6)
    assert hit in (single, PASSIVE)


@pytest.mark.parametrize("stage", ["Hits", "Singles", "Coincidences"])
def test_another_ring_or_unit_is_refused(read, stage):
    for scale, detector in (
        (0.1, RING),
        (10, RING),
        (1, ring({"centre_mm": [52, 0, 0]})),
        (1, ring({"angle_deg": 22})),
    ):
        with pytest.raises(psloc.InputError, match="does not fit"):
            read(stage, gate(9, stage, scale * POINTS), detector)


def test_blurring_may_take_a_few_singles_beyond_a_strip(read):
    strips = {"material": "plastic", "crystal_mm": [20, 6, 100], "centre_mm": [60, 0, 0], "ring": 2}
    barrel = {"arrays": [strips], "readout": {"position_sigma_mm": ["inf", "inf", 10]}}
    points = np.tile([[60.0, 0, 0], [-60, 0, 0]], (20, 1))
    points[:3, 2] = 65
    assert len(read("Singles", gate(10, "Singles", points), barrel)) == 20
    points[:20, 2] = 65
    with pytest.raises(psloc.InputError, match="does not fit"):
        read("Singles", gate(10, "Singles", points), barrel)


def test_hits_in_solids_and_the_phantom_are_no_crystal_hits(read):
    rod = {"shape": "cylinder", "diameter_mm": 76, "length_mm": 10, "activity_bq": 1}
    points = np.vstack([POINTS, np.tile([[45, 0, 20], [0, 36, 0], [3, 0, 50]], (20, 1))])
    table = gate(10, "Hits", points, np.append(EVENT, np.arange(20).repeat(3)), np.zeros(100))
    found = read("Hits", table, source={"regions": [rod]})
    assert (hits_of(found).crystal.tolist(), dropped(found)) == (CRYSTAL.tolist(), {"in a solid or the phantom": 60})
    with pytest.raises(psloc.InputError, match=r"does not fit.* phantom"):
        read("Hits", table)


def test_singles_meet_the_readout_and_coincidences_stay_whole(read):
    detector = ring(sum="block", window_kev=[400, 600], coincidence_ns=0.4)
    # The first photon of each decay leaves half its energy in each of two neighbours.
    points = RING.geometry.centre_mm[np.tile([0, 1, 192], 20)]
    ns = 1e6 * np.arange(20).repeat(3) + np.outer(GAP_NS, [0, 0, 1]).ravel()
    table = gate(10, "Singles", points, np.arange(20).repeat(3), ns, np.tile([0.25, 0.25, 0.511], 20))
    for given_table in (table, {name: values for name, values in table.items() if name != "EventID"}):
        found = read("Singles", given_table, detector)
        assert sums(found) == [1011] * np.count_nonzero(GAP_NS <= 0.2)
        np.testing.assert_allclose(hit_xy(one_chunk(found))[0], points[:2, :2].mean(axis=0), atol=1e-4)
    found = read("Coincidences", gate(10, "Coincidences"), detector)
    assert (len(found), psloc.info(found)["import"]["coincidences_kept_that_the_detector_would_reject"]) == (20, 4)


def test_a_million_crystals_by_number():
    huge = {"arrays": [ARRAY | {"count": [1, 32, 32], "block_pitch_mm": None, "blocks": [1, 1, 32]}]}
    huge["arrays"][0] |= {"centre_mm": [600, 0, 0], "ring": 32}
    table = pa.table({"event": [0, 0], "crystal": [5, 2**20 - 1], "energy_kev": [511.0, 340.0]})
    found = psloc.read(table, detector=huge)
    assert found["crystal"].to_pylist() == [[5, 2**20 - 1]]
    centres = psloc.load_detector(huge).geometry.centre_mm[[5, -1], :2]
    np.testing.assert_allclose(hit_xy(one_chunk(found)), centres, atol=1e-3)


def test_an_isomers_hit_keeps_its_delay_and_needs_its_source():
    crystal, ns = np.tile([3, 3, 200], 20), np.tile(np.float32([0.151, 2e10, 0.162]), 20)
    table = pa.table(
        {"event": np.arange(20).repeat(3), "crystal": crystal, "energy_kev": 400.0 + 0 * ns, "time_ns": ns}
    )
    np.testing.assert_array_equal(np.ravel(psloc.read(table, detector=RING, source="Zr89")["time_ns"].to_pylist()), ns)
    lists = psloc.read(table, detector=RING, source="Zr89").replace_schema_metadata()
    with pytest.raises(psloc.InputError, match="isomer needs --source"):
        psloc.read(lists, detector=RING, source="F18")


def test_our_columns_are_refused_for_another_ring(read):
    bare = read("Hits", gate(10, "Hits")).replace_schema_metadata()
    assert psloc.read(bare, detector=RING, source="intrinsic").equals(bare)
    with pytest.raises(psloc.InputError, match="outside its crystal"):
        psloc.read(bare, detector=ring({"ring": 14}))


@needs_shared
@pytest.mark.parametrize(
    ("name", "detector", "source"),
    [("ring-F18", "ring", None), ("ring-Lu176", "ring", "intrinsic"), ("bench-Na22", "bench", None)],
)
def test_the_reference_deposits_come_through_whole(name, detector, source):
    folder = SHARED / "reference"
    source = source or folder / f"{name}.toml"
    found = psloc.read(folder / f"{name}.parquet", detector=folder / f"{detector}.toml", source=source)
    assert (dropped(found), "x_mm" in found.column_names) == ({}, True)


@needs_shared
def test_real_coincidences_in_a_barrel():
    slab = {"material": "plastic", "crystal_mm": [66, 103.5, 2000], "centre_mm": [426.2, 0, 0], "ring": 24}
    found = psloc.read(SHARED / "samples" / "gate9_coincidences.root", detector={"arrays": [slab]})
    assert np.diff(hits_of(found).offsets).tolist() == [2] * 100
    assert column(found, "time_ps")[0] == 673_864
