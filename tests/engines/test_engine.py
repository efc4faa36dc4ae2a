import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import SHARED, assert_mean, column, hits_of, needs_shared, one_chunk
from hypothesis import given
from hypothesis import strategies as st

import psloc
from psloc.core.columns import true_positions
from psloc.engines.experiment import Experiment
from psloc.engines.fast.engine import FastEngine
from psloc.kernels.functions import log, on_circle
from psloc.physics.materials import SCINTILLATORS
from psloc.physics.nuclides import beta_spectrum, nuclides

# So large that nothing leaves it, and with nothing in it but crystal.
BLOCK = {
    "crystals": {"count": 40, "width_mm": 20, "length_mm": 800, "wrap_mm": 0, "bore": 0},
    "trigger": {"kind": "coincidence"},
}


@needs_shared
@pytest.mark.parametrize(("detector", "isotope"), [("kapae", "F18"), ("kapae", "Na22"), ("kapae-aerogel", "Na22")])
def test_agrees_with_an_independent_geant4_model(detector, isotope):
    ours = psloc.simulate(isotope, 400_000, detector=detector, decay="2gamma", seed=5)
    assert psloc.validate(ours, pq.read_table(SHARED / "reference" / f"{detector}-{isotope}.parquet"))["agrees"]


def test_validate_sees_a_film_that_is_a_fifth_thicker(deposits):
    other = psloc.simulate("F18", 60_000, detector={"trigger": {"thickness_mm": 0.12}}, decay="2gamma", seed=2)
    assert not psloc.validate(deposits, other)["agrees"]
    assert psloc.validate(deposits, psloc.simulate("F18", 500, decay="2gamma", seed=3))["agrees"]


@pytest.mark.parametrize("isotope", ["F18", "Na22", "Sc44", "O15"])
def test_energy_is_conserved_and_follows_the_decay_scheme(isotope):
    table = psloc.simulate(isotope, 50_000, detector=BLOCK, position=(1, 2, 3), seed=1)
    hits, nuclide = hits_of(table), nuclides()[isotope]
    expected = positrons = 0
    for branch in nuclide.branches:
        expected += branch.percent / 100 * sum(branch.photons_kev)
        if branch.endpoint_kev:
            kev = np.linspace(0, branch.endpoint_kev, 2000)
            mean = np.average(kev, weights=beta_spectrum(nuclide.z - 1, branch.endpoint_kev, kev))
            expected, positrons = expected + branch.percent / 100 * (1021.998 + mean), positrons + branch.percent / 100
    assert_mean(hits.sum(hits.energy_kev), expected)
    assert_mean(column(table, "true_photons") > 0, positrons)


def test_every_na22_capture_gives_one_photon_of_1275_kev():
    table = psloc.simulate("Na22", 20_000, detector=BLOCK, position=(1, 2, 3), seed=1)
    hits = hits_of(table)
    captures = hits.sum(hits.energy_kev)[column(table, "true_photons") == 0]
    assert np.mean(abs(captures - 1274.537) < 0.5) > 0.995


@given(first=st.integers(0, 4000), count=st.integers(1, 3000), threads=st.integers(1, 3))
def test_an_event_depends_only_on_its_seed_and_number(first, count, threads):
    whole = psloc.simulate("Na22", 7000, seed=8, threads=1)
    assert psloc.simulate("Na22", count, first_event=first, seed=8, threads=threads).equals(whole.slice(first, count))


def test_threads_change_nothing_across_chunks():
    assert psloc.simulate("F18", 300_000, seed=1, threads=1).equals(psloc.simulate("F18", 300_000, seed=1, threads=3))


def test_neighbouring_seeds_share_no_event():
    points = [true_positions(psloc.simulate("F18", 20_000, seed=seed)) for seed in (41, 42)]
    first, second = ({tuple(point) for point in some[np.isfinite(some[:, 0])]} for some in points)
    # A positron that is born with under 1 keV ends where it starts.
    assert first & second <= {(0, 0, 0)}


@st.composite
def detectors(draw):
    bore, length = draw(st.integers(1, 5)), draw(st.floats(10, 300))
    width, cap = draw(st.floats(0.5, 30)), draw(st.sampled_from([0, 0.1, 0.4])) * length
    crystals = {"material": draw(st.sampled_from(list(SCINTILLATORS))), "count": bore + 2 * draw(st.integers(1, 12))}
    crystals |= {"width_mm": width, "length_mm": length, "wrap_mm": draw(st.sampled_from([0, 0.01, 0.5]))}
    trigger = {
        "kind": draw(st.sampled_from(["film", "coincidence"])),
        "side_mm": draw(st.sampled_from([0.5, 1])) * bore * width,
    }
    aerogel = {"thickness_mm": [draw(st.sampled_from([0, 0.05])) * length for _ in range(2)]}
    return psloc.load_detector(
        {"crystals": crystals | {"bore": bore, "cap_length_mm": cap}, "trigger": trigger, "aerogel": aerogel}
    )


@given(detectors(), st.sampled_from(list(nuclides())), st.sampled_from([0, 0.3, 0.9]))
def test_any_detector_gives_hits_inside_its_crystals(detector, isotope, offset):
    position = offset * np.array(detector.geometry.half_size_mm)
    table = psloc.simulate(isotope, 3000, detector=detector, position=position, seed=1)
    hits, geometry = hits_of(table), detector.geometry
    assert geometry.exists[hits.crystal].all()
    assert (hits.energy_kev > 0).all()
    assert (abs(hits.z_mm - geometry.centre_mm[hits.crystal, 2]) <= geometry.size_mm[hits.crystal, 2] / 2 + 0.01).all()
    is_late = one_chunk(table)["time_ns"].flatten().to_numpy() > 1e6
    assert len(np.unique(2 * (hits.row * 2**16 + hits.crystal) + is_late)) == len(hits.crystal)
    assert hits.sum(hits.energy_kev).max() < 4410


def test_tracks_replay_the_event(deposits):
    row = int(np.argmax(abs(column(deposits, "true_x_mm")) > 7))
    tracks = FastEngine(Experiment.of("kapae", "F18", decay="2gamma"), 11).tracks(row)
    np.testing.assert_array_equal(tracks["positron"][[0, -1], [0, 1]], [np.zeros(3), true_positions(deposits)[row]])
    assert len(tracks["photon"]) >= 2


def test_the_hit_columns_grow_when_a_chunk_needs_more():
    needles = {
        "crystals": {"material": "plastic", "count": 128, "width_mm": 0.2, "bore": 0, "wrap_mm": 0},
        "trigger": {"kind": "coincidence"},
    }
    whole = psloc.simulate("Ga68", 20_000, detector=needles, seed=1)
    assert len(hits_of(whole).crystal) > 8 * len(whole)
    assert whole.slice(19_000).equals(psloc.simulate("Ga68", 1000, detector=needles, seed=1, first_event=19_000))


@given(st.floats(2**-24, 1, width=32))
def test_the_kernels_own_functions(x):
    assert log(np.float32(x)) == pytest.approx(np.log(x), abs=2e-6)
    np.testing.assert_allclose(on_circle(np.float32(x)), [-np.cos(2 * np.pi * x), -np.sin(2 * np.pi * x)], atol=2e-6)


def test_the_table_has_the_documented_types(deposits):
    assert deposits.schema.types[:5] == [pa.int64(), pa.list_(pa.int32()), *[pa.list_(pa.float32())] * 2, pa.float32()]
    chunk = one_chunk(deposits)
    np.testing.assert_array_equal(chunk["true_x_mm"].is_null(), column(deposits, "true_photons") == 0)
