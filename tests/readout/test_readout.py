import numpy as np
import pyarrow as pa
import pytest
from helpers import assert_mean, column, hits_of, one_chunk
from scipy.special import ndtr

import psloc
from psloc.core.columns import Hits
from psloc.readout.topview import top_views

ROWS = 40_000
KAPAE = psloc.load_detector()


def alike(crystals, kev, film=500.0, detector="kapae"):
    """Many copies of one decay."""
    lists = {"crystal": crystals, "energy_kev": kev, "z_mm": [5.0] * len(kev), "time_ns": [7.0] * len(kev)}
    columns = {name: [values] * ROWS for name, values in lists.items()}
    return psloc.read(pa.table({"event": np.arange(ROWS), "trigger_kev": [film] * ROWS} | columns), detector=detector)


@pytest.mark.parametrize("kev", [200.0, 511.0, 1274.5])
def test_the_resolution_laws(kev):
    events = psloc.digitize(alike([3], [kev]), seed=1)
    hits, root = hits_of(events), np.sqrt(kev / 511)
    time = one_chunk(events)["time_ns"].flatten().to_numpy()
    pulls = [(hits.energy_kev - kev) / (0.24 * 511 / 2.3548 * root), (hits.z_mm - 5) * root / 10, (time - 7) * root / 2]
    for pull in pulls:
        assert_mean(pull, 0)
        assert_mean(pull**2, 1)
    assert abs(np.corrcoef(pulls) - np.eye(3)).max() < 4 / np.sqrt(ROWS)


def test_the_trigger_acts_on_the_smeared_film_energy():
    events = psloc.digitize(alike([3], [511.0], film=15.0), seed=1)
    assert_mean(np.isin(np.arange(ROWS), column(events, "event")), ndtr(-5 / (12.5 * np.sqrt(15 / 50))))


def test_caps_thresholds_dead_crystals_and_the_order_of_hits():
    detector = {"readout": {"threshold_kev": 100, "dead_crystals": [7]}}
    hits = hits_of(psloc.digitize(alike([286, 90, 7, 5], [511.0, 511.0, 511.0, 20.0], detector=detector), seed=1))
    assert (hits.crystal.reshape(-1, 2) == [90, 286]).all()
    assert (hits.z_mm.reshape(-1, 2) == [50, -50]).all()


def test_the_coincidence_trigger_needs_two_crystals():
    detector = {"trigger": {"kind": "coincidence"}, "readout": {"threshold_kev": 511}}
    events = psloc.digitize(alike([1, 2], [511.0, 511.0], film=0.0, detector=detector), seed=1)
    assert_mean(np.isin(np.arange(ROWS), column(events, "event")), 0.25)


def test_gain_spread_gives_each_crystal_its_own_gain():
    # No decay lights fifty crystals with 511 keV each, so the events take turns.
    rows = np.arange(50 * 3000)
    lists = {"crystal": rows % 50, "energy_kev": np.full(len(rows), 511.0), "z_mm": np.zeros(len(rows))}
    columns = {name: pa.ListArray.from_arrays(np.arange(len(rows) + 1), values) for name, values in lists.items()}
    deposits = psloc.read(pa.table({"event": rows, "trigger_kev": np.full(len(rows), 500.0)} | columns))
    hits = hits_of(psloc.digitize(deposits, detector={"readout": {"gain_spread": 0.1}}, seed=1))
    assert_mean(np.log(hits.energy_kev.reshape(-1, 50).mean(axis=0) / 511) ** 2, 0.01)


def test_an_event_is_smeared_alike_in_any_company(deposits, events):
    some = psloc.digitize(deposits.take(np.arange(0, len(deposits), 7)), seed=12, threads=1)
    assert some.equals(events.filter(column(events, "event") % 7 == 0))


def test_only_the_readout_can_change(deposits):
    with pytest.raises(psloc.InputError, match=r"trigger\.thickness_mm"):
        psloc.digitize(deposits, detector="kapae-aerogel")


@pytest.mark.parametrize(
    ("cut", "kept"),
    [
        ("1sigma", [500]),
        ("2sigma", [420, 500, 600]),
        ("upper", [100, 420, 500, 600]),
        ("none", [100, 420, 500, 600, 700]),
    ],
)
def test_cuts_act_on_pixels_with_facing_caps_summed(cut, kept):
    crystal, kev = np.array([0, 1, 15, 90, 3, 286], np.int32), np.array([100, 420, 600, 300, 700, 200], np.float32)
    (view,) = top_views(Hits(np.array([0, 6], np.int32), crystal, kev, kev), KAPAE, cut)
    assert sorted(view[view > 0]) == kept
    assert view[6, 6] == 500
