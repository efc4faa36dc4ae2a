"""Sums, windows, positions and triggers in any detector."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_mean, column
from hypothesis import given, settings
from hypothesis import strategies as st
from readout.made import ARRAY, BLOCK, EXACT, MODULE, alike, flat, ring

import psloc
from psloc.core.columns import hit_xy
from psloc.readout.digitiser import Digitiser

ROWS = 10_000


def read(detector, hits, rows=1, offset_mm=(0, 0, 0)):
    return Digitiser(detector, 1)(alike(detector, hits, rows, offset_mm))


def own_mm(events, detector):
    """Each hit's place in its crystal, along that crystal's axes."""
    crystal, geometry = flat(events, "crystal"), detector.geometry
    points = geometry.hit_points(crystal, flat(events, "z_mm"), hit_xy(events))
    return np.einsum("nij,nj->ni", geometry.axes[crystal], points - geometry.centre_mm[crystal])


def test_a_sum_has_one_centroid_and_its_window_acts_on_the_whole():
    hits = [(MODULE + 2, 255, 3.5), (MODULE, 256, 3), (4 * MODULE, 511, 4), (4 * MODULE + BLOCK, 100, 2)]
    detector = ring(sum="block", window_kev=[350, 650], threshold_kev=300)
    events = read(detector, hits, offset_mm=(3, 1, 1))
    assert flat(events, "crystal").tolist() == [MODULE + 1, 4 * MODULE]
    assert flat(events, "energy_kev").tolist() == [511, 511]
    assert flat(events, "time_ns").tolist() == [0, 1]
    np.testing.assert_allclose(own_mm(events, detector), [[0, -4 / 511, 0], [0, 0, 0]], atol=1e-4)
    assert flat(read(ring(sum="module"), hits), "energy_kev").tolist() == [511, 611]
    assert not len(read(ring(window_kev=[350, 650]), hits))
    assert "x_mm" not in read(ring(), hits).schema.names


def test_a_sum_has_the_resolutions_of_its_whole_energy():
    detector = ring(sum="block", energy_fwhm=0.1, time_sigma_ns=0.1, position_sigma_mm=[1, "inf", "inf"])
    events = read(detector, [(MODULE, 411, 1), (MODULE + 1, 70, 1), (MODULE + 5, 30, 1), (0, 511, 2)], ROWS)
    apart = np.diff(flat(events, "time_ns").reshape(-1, 2))[:, 0]
    energy, depth = flat(events, "energy_kev")[1::2], own_mm(events, detector)[1::2, 0]
    for pull in ((apart + 1) / (0.1 * np.sqrt(2)), (energy - 511) / (51.1 / 2.3548), depth):
        assert_mean(pull, 0)
        assert_mean(pull**2, 1)


def test_a_position_is_measured_along_the_modules_own_axes_and_stays_in_its_crystal():
    detector = ring("single", position_sigma_mm=[2, 5, "inf"])
    depth, across, along = own_mm(read(detector, [(MODULE + 3, 511 / 4, 0)], ROWS, (-1, 1, 1)), detector).T
    assert_mean(depth, -1 + 0.03)
    assert np.subtract(*np.percentile(depth, [84.13, 15.87])) == pytest.approx(8, rel=0.04)
    np.testing.assert_allclose([depth.min(), across.min(), across.max(), abs(along).max()], [-10, -2, 2, 0], atol=1e-4)

    can = {"material": "NaI", "shape": "cylinder", "crystal_mm": [30, 20, 20], "centre_mm": [40, 0, 5], "angle_deg": 30}
    detector = psloc.load_detector({"arrays": [can], "readout": {"position_sigma_mm": ["inf", 8, 8]}})
    depth, across, along = own_mm(read(detector, [(0, 511, 0)], 1000, (5, 5, 5)), detector).T
    np.testing.assert_allclose([abs(depth).max(), np.hypot(across, along).max()], [0, 10], atol=1e-4)


def test_deposits_without_x_and_y_are_refused_only_where_those_are_measured():
    deposits = alike(ring(), [(0, 300, 0), (1, 100, 0)]).drop_columns(["x_mm", "y_mm"])
    assert flat(Digitiser(ring("single", sum="block"), 1)(deposits), "y_mm") == pytest.approx([-5])
    with pytest.raises(psloc.InputError, match="no x_mm and y_mm"):
        Digitiser(ring(position_sigma_mm=[2, "inf", "inf"]), 1)(deposits)


def two_rings(first, second):
    arrays = [ARRAY | {"centre_mm": [30, 0, z], "readout": own} for z, own in ((-20, first), (20, second))]
    return psloc.load_detector({"arrays": arrays, "readout": EXACT})


@settings(max_examples=40)
@given(st.dictionaries(st.integers(0, 12 * MODULE - 1), st.integers(0, 20), min_size=1, max_size=6))
def test_hits_stay_if_they_coincide_with_another_in_the_wider_window(times):
    detector = two_rings({"coincidence_ns": 3}, {"coincidence_ns": 9})
    reach = {crystal: 1.5 if crystal < 6 * MODULE else 4.5 for crystal in times}
    due = [a for a in sorted(times) if any(abs(times[a] - times[b]) <= max(reach[a], reach[b]) for b in {*times} - {a})]
    events = read(detector, [(crystal, 511, ns) for crystal, ns in times.items()])
    assert (len(events), flat(events, "crystal").tolist()) == (bool(due), due)
    assert flat(events, "time_ns").tolist() == [times[one] - min(times[other] for other in due) for one in due]


def test_each_array_has_its_own_readout_also_when_it_is_given_later():
    detector = two_rings({"threshold_kev": 100}, {"energy_fwhm": 0.2, "sum": "module", "z_sigma_mm": 0})
    hits = [(0, 511, 0), (1, 50, 0), (6 * MODULE, 461, 0), (6 * MODULE + 1, 50, 0)]
    deposits = psloc.read(
        pa.table(alike(detector, hits, 2000, (0, 0, 1))), detector=two_rings({}, {}), level="deposits"
    )
    events = psloc.digitize(deposits, detector=detector, seed=1).combine_chunks().to_batches()[0]
    exact, smeared = flat(events, "energy_kev").reshape(-1, 2).T
    assert (exact == 511).all()
    assert_mean((smeared - 511) ** 2, (0.2 * 511 / 2.3548) ** 2)
    np.testing.assert_allclose(own_mm(events, detector)[:, 2].reshape(-1, 2), [[0, 1]] * 2000, atol=1e-4)

    other = psloc.digitize(deposits, detector=two_rings({"threshold_kev": 100}, {"window_kev": [1, 900]}), seed=1)
    with pytest.raises(psloc.InputError, match=r"arrays\.1\.readout\.window_kev"):
        psloc.read([psloc.digitize(deposits, detector=detector, seed=2), other])


def test_an_isomers_hits_are_an_event_of_their_own():
    hits = [(0, 511, 0.5), (3 * MODULE, 511, 1), (0, 909, 2e10)]
    assert read(ring(), hits)["energy_kev"].to_pylist() == [[511, 511]]
    assert not len(read(ring(), hits[1:]))
    events = read(ring("single", sum="block"), hits, 2)
    assert events["energy_kev"].to_pylist() == [[511, 511], [909]] * 2
    assert column(events, "event").tolist() == [0, -(10**13), 1, 1 - 10**13]
    assert events["time_ns"].to_pylist() == [[0, 0.5], [0]] * 2


def test_caesium_gives_its_peak_in_one_crystal():
    can = {"material": "NaI", "shape": "cylinder", "crystal_mm": [76, 76, 76], "centre_mm": [45, 0, 0]}
    events = psloc.digitize(psloc.simulate("Cs137", 5000, detector={"arrays": [can]}, seed=1), seed=1)
    kev = flat(events.combine_chunks().to_batches()[0], "energy_kev")
    assert len(kev) == len(events)
    assert (kev > 600).sum() > 300
    assert_mean(kev[kev > 600], 661.7)
