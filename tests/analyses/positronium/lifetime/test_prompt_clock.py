"""Lifetimes whose clock starts on the prompt photon."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import one_chunk
from hypothesis import given
from hypothesis import strategies as st

import psloc
from psloc.analyses.positronium.lifetime.clock import PromptClock
from psloc.analyses.positronium.lifetime.windows import Windows, prompt_photon
from psloc.core.columns import Hits, measured_columns
from psloc.core.errors import FitError, InputError
from psloc.data.provenance import Provenance
from psloc.physics.constants import LIGHT_MM_PER_NS
from psloc.physics.nuclides import nuclides

SAMPLE = {"para_fraction": 0.1, "ortho_fraction": 0.35, "ortho_lifetime_ns": 2.5}
# Four crystals close to a thick foil: many counts, of which a quarter are the foil's.
BENCH = {
    "arrays": [{"material": "LaBr3", "crystal_mm": [50, 40, 80], "centre_mm": [46, 0, 0], "ring": 4}],
    "solids": [
        {"shape": "box", "material": "pmma", "size_mm": [10, 10, 5], "positronium": SAMPLE},
        {"shape": "box", "material": "kapton", "size_mm": [10, 10, 0.06]},
    ],
    "readout": {"energy_fwhm": 0.06, "time_sigma_ns": 0.05, "integration_ns": 50},
}
RING = {
    "arrays": [{"material": "LSO", "crystal_mm": [10, 20, 200], "centre_mm": [300, 0, 0], "ring": 36}],
    "readout": {"energy_fwhm": 0.1},
}


@pytest.fixture(scope="module")
def bench_events():
    return psloc.run("digitize", "Na22", 400_000, detector=BENCH, activity_bq=3e5, seed=1)


def events_of(detector, crystal, energy_kev, time_ns):
    """Each argument has a row for each event."""
    rows, each = np.shape(crystal)
    flat = np.int32(crystal).ravel(), np.float32(energy_kev).ravel(), np.zeros(rows * each, np.float32)
    hits = Hits(each * np.arange(rows + 1, dtype=np.int32), *flat)
    table = pa.table(measured_columns(np.arange(rows), hits, np.zeros(rows, np.float32), np.float32(time_ns).ravel()))
    return table.replace_schema_metadata(Provenance(level="events", detector=detector).metadata())


def test_a_sample_comes_back_without_its_foil(bench_events, cli):
    pq.write_table(bench_events, "events.parquet")
    results = json.loads(cli("lifetime events.parquet --json"))
    para, _, ortho = results["components"]
    assert (results["clock"], para["lifetime_ns"], para["lifetime_ns_error"]) == ("prompt", pytest.approx(0.125), 0)
    assert abs(ortho["lifetime_ns"] - 2.5) < 3 * ortho["lifetime_ns_error"] < 0.3
    assert abs(ortho["intensity"] - 0.35) < 3 * ortho["intensity_error"] < 0.05
    assert results["background_per_ns"] > 3 * results["background_per_ns_error"]
    assert 0.2 < results["three_photon_efficiency"] < 0.5

    (foil,) = results["source_components"]
    in_foil = np.mean(abs(bench_events["true_z_mm"].drop_null().to_numpy()) < 0.03)
    assert (foil["lifetime_ns"], foil["share"]) == pytest.approx((0.382, in_foil), abs=0.01)
    printed = cli("lifetime events.parquet --source-component 0.382:0 --start-kev 1200 1350 --stop-kev 480 540")
    assert "starts on a hit of 1200 to 1350 keV, and stops on one of 480 to 540 keV" in printed
    assert "source's own" not in printed


def test_the_fit_needs_no_truth(bench_events):
    blind = bench_events.drop_columns([name for name in bench_events.column_names if name.startswith("true_")])
    options = {"components": 3, "gaussians": 1}
    assert psloc.lifetime(blind, **options) == psloc.lifetime(bench_events, **options)


def test_the_fit_finds_a_delayed_stop_a_finer_resolution_and_a_shorter_window_than_the_stated_ones():
    random, count = np.random.default_rng(0), 40_000
    delay = 7 + random.exponential(random.choice([0.125, 0.4, 2], count, p=[0.1, 0.6, 0.3]))
    delay = np.append(delay + random.normal(0, 0.04, count), random.uniform(-15, 25, 4000))
    delay, detector = delay[delay < 25], psloc.load_detector("pals-bench").with_readout(time_sigma_ns=2)
    start = random.uniform(-100, 100, len(delay))
    events = events_of(detector, [[0, 1]] * len(delay), [[1275, 511]] * len(delay), np.c_[start, start + delay])
    results = psloc.lifetime(events, start_kev=(1000, 1500))
    ortho = results.components[-1]
    for values, key, truth in (
        (ortho, "lifetime_ns", 2),
        (ortho, "intensity", 0.3),
        (results, "sigma_ns", 0.04),
        (results, "zero_ns", 7),
        (results, "background_per_ns", 100),
    ):
        assert abs(values[key] - truth) < 4 * values[f"{key}_error"] < 0.15 * truth
    with pytest.raises(InputError, match="which nuclide"):
        psloc.lifetime(events)


@pytest.mark.parametrize(("lifetime_ns", "last_ns"), [(2, 50), (70, 500)])
def test_the_range_is_as_long_as_the_tail_needs(lifetime_ns, last_ns):
    random = np.random.default_rng(1)
    delay = random.exponential(random.choice([0.4, lifetime_ns], 4000)) + random.normal(0, 0.1, 4000)
    delay[:1000] = random.uniform(-500, 500, 1000)
    events = events_of(
        psloc.load_detector("pals-bench"), [[0, 1]] * 4000, [[1275, 511]] * 4000, np.c_[0 * delay, delay]
    )
    results = psloc.lifetime(events, start_kev=(1000, 1500), components=2, gaussians=1)
    assert results.edges_ns[-1] == pytest.approx(last_ns, abs=1)
    assert abs(results.components[1].lifetime_ns - lifetime_ns) < 4 * results.components[1].lifetime_ns_error


def test_a_coincidence_window_that_cuts_off_the_tail_gives_no_answer():
    random, detector = np.random.default_rng(0), psloc.load_detector("pals-bench").with_readout(coincidence_ns=5)
    delay = random.exponential(random.choice([0.4, 2], 1000)) + random.normal(0, 0.2, 1000)
    events = events_of(detector, [[0, 1]] * 1000, [[1275, 511]] * 1000, np.c_[0 * delay, delay])
    with pytest.raises(FitError, match="within the tail of ortho-positronium"):
        psloc.lifetime(events, start_kev=(1000, 1500), gaussians=1)


@given(place=st.floats(-0.6, 0.6), delay_ns=st.floats(0, 20), zero_ns=st.floats(-50, 50), start=st.integers(8, 13))
def test_a_pair_places_the_decay_and_the_flights_are_allowed_for(place, delay_ns, zero_ns, start):
    detector, crystal = psloc.load_detector(RING), [2, start, 19]
    clock, points = (
        PromptClock.of(detector, None, Windows.of(detector, "Sc44", None, None)),
        detector.geometry.centre_mm,
    )
    origin = (points[2] + points[19]) / 2 + place * (points[2] - points[19]) / 2
    time_ns = zero_ns + np.linalg.norm(points[crystal] - origin, axis=1) / LIGHT_MM_PER_NS + [delay_ns, 0, delay_ns]
    events = events_of(detector, [crystal] * 2, [[511, 1157, 511], [511, 1157, 300]], [time_ns] * 2)
    assert clock.delays(one_chunk(events))[0].tolist() == pytest.approx([delay_ns], abs=1e-4)


def test_a_prompt_photon_that_scatters_into_a_neighbour_stops_no_clock():
    detector = psloc.load_detector(RING)
    source = psloc.setup.source.PointSource(nuclide="Na22")
    clock = PromptClock.of(detector, source, Windows.of(detector, "Na22", None, None))
    events = events_of(detector, [[0, 1], [0, 12]], [[763, 511]] * 2, [[0, 0.1], [0, 3]])
    assert clock.delays(one_chunk(events))[0].tolist() == pytest.approx([3])


def test_the_windows_follow_the_nuclide_and_the_scintillator():
    found = {name: round(prompt[0]) for name in nuclides() if (prompt := prompt_photon(name))}
    assert found == {"Na22": 1275, "Sc44": 1157, "Ga68": 1077, "Ge68": 1077, "Rb82": 777, "I124": 603}
    bench, plastic = psloc.load_detector("pals-bench"), psloc.load_detector("j-pet")
    assert Windows.of(bench, "Na22", None, None)[:3] == ((641, 1377), (446, 576), False)
    assert Windows.of(bench, "I124", None, None)[:3] == ((603, 673), (446, 576), True)
    assert Windows.of(plastic, "Na22", None, None)[:3] == ((668, 1175), (200, 405), False)


@pytest.mark.parametrize(
    ("source", "detector", "options", "message"),
    [
        ("F18", "pals-bench", {}, "F18 has no prompt photon"),
        ("Zr89", "pals-bench", {}, "Zr89 has no prompt photon"),
        ("Na22", "pals-bench", {"clock": "film"}, "has no film"),
        ("Na22", "pals-bench", {"start_kev": (900, 800)}, "two rising numbers"),
        ("Na22", "pals-bench", {"stop_kev": (400, 900)}, "must lie above the stop window"),
        ("Na22", "pals-bench", {}, "a fit needs 200"),
        ("Na22", "discovery-mi", {}, "window_kev = .* has dropped the hits of the start window"),
        ("I124", "kapae", {"clock": "prompt"}, "can't be told from 511 keV"),
        ("Na22", "kapae", {"clock": "film", "stop_kev": (400, 600)}, "not the film's"),
    ],
)
def test_what_cannot_start_a_clock_is_named(source, detector, options, message):
    with pytest.raises(InputError, match=message):
        psloc.lifetime(psloc.stream(source, 1000, detector=detector, seed=1), **options)


def test_false_starts_from_pile_up_are_no_answer():
    slow = BENCH | {"readout": BENCH["readout"] | {"integration_ns": 1000}}
    with pytest.raises(psloc.FitError, match="false starts"):
        psloc.lifetime(psloc.stream("Na22", 400_000, detector=slow, activity_bq=5e5, seed=1))
