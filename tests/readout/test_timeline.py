"""Decays laid out in time."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_mean, column, hits_of
from readout.made import BLOCK, MODULE, alike, flat, ring

import psloc
from psloc.core.columns import Hits, measured_columns, with_columns
from psloc.readout.digitiser import Digitiser
from psloc.readout.timeline import Activity

DECAYS = 200_000


def pet(**readout):
    exact = {"energy_fwhm": 0, "z_sigma_mm": 0, "time_sigma_ns": 0}
    return psloc.load_detector("kapae-pet").with_readout(**exact | readout)


def same_pairs():
    """Every decay gives 511 keV to each of the same two crystals."""
    offsets, crystal = np.arange(0, 2 * DECAYS + 1, 2, dtype=np.int32), np.tile(np.int32([0, 1]), DECAYS)
    hits = Hits(offsets, crystal, np.full(2 * DECAYS, 511, np.float32), np.zeros(2 * DECAYS, np.float32))
    return pa.record_batch(measured_columns(np.arange(DECAYS), hits, np.zeros(DECAYS, np.float32), None))


@pytest.mark.parametrize(("integration_ns", "dead_time_ns"), [(1000, 0), (300, 2000), (0, 0)])
def test_pile_up_and_dead_time_follow_their_formulas(integration_ns, dead_time_ns):
    detector, per_ns = pet(integration_ns=integration_ns, dead_time_ns=dead_time_ns), 5e-4
    events = pa.table(Digitiser(detector, 1, activity=Activity(1e9 * per_ns))(same_pairs()))
    # Neither a gate nor the 50 ns window is prolonged by what falls in it.
    assert len(events) == pytest.approx(DECAYS / (1 + per_ns * max(integration_ns + dead_time_ns, 50)), rel=0.005)
    summed = hits_of(events).energy_kev[::2] / 511 - 1
    assert_mean(summed, per_ns * max(integration_ns, 50))
    np.testing.assert_array_equal(column(events, "true_overlap"), summed > 0.5)


def test_the_activity_decays_with_the_half_life():
    events = Digitiser(pet(), 1, activity=Activity(2000, 122.24))(same_pairs().slice(0, 150_000))
    seconds = events["time_ps"].to_numpy() / 1e12
    assert (seconds < 30).sum() == pytest.approx(2000 * 122.24 / np.log(2) * (1 - 0.5 ** (30 / 122.24)), rel=0.003)
    waits = np.diff(seconds) * 2000 * 0.5 ** (seconds[1:] / 122.24)
    assert_mean(waits > 1, np.exp(-1))


def test_threads_chunks_and_streams_change_nothing(tmp_path):
    options = {"detector": "kapae-pet", "seed": 3, "first_event": 777}
    psloc.simulate("mouse", 3e5, tmp_path / "deposits", **options)
    events = psloc.digitize(tmp_path / "deposits", seed=3, threads=1)
    assert events.equals(psloc.digitize(psloc.simulate("mouse", 3e5, **options), seed=3, threads=3))
    assert events.equals(pa.Table.from_batches(psloc.stream("mouse", 3e5, **options).chunks()))
    assert (np.diff(column(events, "event")) > 0).all()
    assert np.ptp(column(events, "time_ps")) / 1e12 == pytest.approx(3e5 / 4.96e5, rel=0.01)
    assert "time_ps" not in psloc.digitize(tmp_path / "deposits", activity_bq=0).column_names


def test_a_source_too_weak_for_its_decays_is_held_steady(deposits):
    assert psloc.info(psloc.digitize(deposits, activity_bq=1))["history"][1]["settings"]["steady"]
    with pytest.raises(psloc.InputError, match="days"):
        psloc.digitize(deposits, activity_bq=1e-3)
    with pytest.raises(psloc.InputError, match="order of their numbers"):
        psloc.digitize(deposits.take([5, 3, 4]), activity_bq=1e5)


def one_each(detector, crystals, rows, shares=None):
    """Each decay gives 511 keV to one of the crystals, at random."""
    some = pa.concat_batches([alike(detector, [(crystal, 511, 0)]) for crystal in crystals])
    return with_columns(
        some.take(np.random.default_rng(1).choice(len(some), rows, p=shares)), {"event": np.arange(rows)}
    )


def test_randoms_come_at_the_rate_of_the_formula():
    detector, bq = ring(coincidence_ns=4, integration_ns=0), 2e7
    events = Digitiser(detector, 1, activity=Activity(bq))(one_each(detector, range(6 * MODULE), DECAYS))
    times = [np.array(one) for one in events["time_ns"].to_pylist()]
    pairs = sum((abs(one[:, None] - one) <= 2).sum() - len(one) for one in times) / 2
    # 2τS₁S₂ for each pair of crystals, with τ half of the window.
    due = 2 * 2e-9 * (bq / 192) ** 2 * (192 * 191 / 2) * DECAYS / bq
    assert pairs == pytest.approx(due, abs=4 * np.sqrt(due))
    assert max(map(len, times)) > 2
    assert column(events, "true_overlap").all()


def test_at_a_high_rate_a_block_of_crystals_is_as_dead_as_the_formula_says():
    detector, bq = ring("single", sum="block", integration_ns=300, dead_time_ns=700, coincidence_ns=0.002), 1e9
    deposits = one_each(detector, [0, BLOCK - 1, MODULE], 2 * 65536, [0.001, 0.001, 0.998])
    in_block = Digitiser(detector, 1, activity=Activity(bq))(deposits)
    kev = flat(in_block, "energy_kev")[flat(in_block, "crystal") < BLOCK]
    rate, arrived = bq / 500, (flat(deposits, "crystal") < BLOCK).sum()
    assert len(kev) == pytest.approx(arrived / (1 + rate * 1e-6), rel=0.12)
    assert_mean(kev / 511 - 1, rate * 300e-9)
    # The other block is blind all the time, also where one stretch of time meets the next.
    assert_mean(flat(in_block, "energy_kev")[flat(in_block, "crystal") >= BLOCK] / 511, 1 + 0.998 * 300)
    with pytest.raises(psloc.InputError, match="lower the activity"):
        Digitiser(ring(dead_time_ns=1e5), 1, activity=Activity(bq))


def test_an_isomers_hits_count_as_singles_and_randoms():
    hits, bq = [(0, 511, 0), (3 * MODULE, 511, 0), (MODULE, 909, 2e10)], 1e6
    events = Digitiser(ring("single", coincidence_ns=0.01, integration_ns=0), 1, activity=Activity(bq))(
        alike(ring(), hits, 5000)
    )
    assert (flat(events, "energy_kev") == 909).sum() == pytest.approx(5000, abs=2)
    assert len(np.unique(column(events, "event"))) == len(events) == pytest.approx(10_000, abs=2)
    detector = ring(coincidence_ns=20, integration_ns=0)
    events = Digitiser(detector, 1, activity=Activity(bq))(alike(detector, hits, 50_000))
    due = 20e-9 * bq * 50_000
    assert (flat(events, "crystal") == MODULE).sum() == pytest.approx(due, abs=4 * np.sqrt(due))
