"""A rehearsed run of a ring, a barrel and a bench comes back through its calibration."""

import numpy as np
import pyarrow.csv
import pytest
from helpers import column, hits_of, one_chunk

import psloc
from psloc.core.columns import Hits, hit_xy
from psloc.ingest.raw.calibrate import measure
from psloc.ingest.raw.calibrate.calibrate import as_toml
from psloc.ingest.raw.calibrate.delays import delays_ns
from psloc.ingest.raw.calibrate.pairs import Pairs
from psloc.ingest.raw.channel_map import read_map
from psloc.ingest.raw.rehearsal import HEADER, RECORD
from psloc.ingest.raw.sensors import as_recorded, in_every_array

PIXELS = {"material": "LYSO", "crystal_mm": [20, 8, 8], "count": [1, 2, 4], "pitch_mm": [20, 8.2, 8.2]}
RING = {"arrays": [PIXELS | {"centre_mm": [32, 0, 0], "ring": 6}]}
RING["readout"] = {"sum": "block", "window_kev": [400, 650], "coincidence_ns": 2, "time_sigma_ns": 0.1}
# Its strips lie across the axis, and are read at the ends of their own y.
STRIP = {"material": "plastic", "crystal_mm": [30, 100, 20], "count": [1, 1, 3], "centre_mm": [70, 0, 0], "ring": 4}
BARREL = {"arrays": [STRIP | {"angle_deg": 20}]}
BARREL["readout"] = {"position_sigma_mm": ["inf", 5, "inf"], "threshold_kev": 200, "time_sigma_ns": 0.1}
CAN = {"shape": "cylinder", "crystal_mm": [40, 40, 40]}
BENCH = {
    "arrays": [
        CAN | {"material": "NaI", "centre_mm": [45, 0, 0], "readout": {"threshold_kev": 60}},
        CAN | {"material": "BaF2", "centre_mm": [-200, 0, 0]},
    ],
    "solids": [{"shape": "box", "material": "lead", "centre_mm": [0, -50, 0], "size_mm": [90, 20, 50]}],
    "readout": {"time_sigma_ns": 0.1},
}
BEAD = {"nuclide": "Na22", "regions": [{"shape": "sphere", "diameter_mm": 6, "activity_bq": 1e4}]}


def assert_pulls(found, true, errors):
    pulls = (np.array(found) - true) / errors
    assert np.sqrt(np.mean(pulls**2)) < 1.1 + 3 / np.sqrt(2 * len(pulls))


def widest_gap(ours, theirs):
    ours, theirs = np.sort(ours), np.sort(theirs)
    return abs(np.arange(len(ours)) / len(ours) - np.searchsorted(theirs, ours) / len(theirs)).max()


def gaps_ns(events):
    offsets = hits_of(events).offsets
    first, time_ns = offsets[:-1][np.diff(offsets) == 2], one_chunk(events)["time_ns"].flatten().to_numpy()
    return time_ns[first] - time_ns[first + 1]


@pytest.mark.parametrize("tables", [RING, BARREL, BENCH], ids=["ring", "barrel", "bench"])
def test_the_round_trip(tables, tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "TEMPLATE_HITS", (0, 0))
    stated = in_every_array(psloc.load_detector(tables), energy_fwhm=0.12)
    true = in_every_array(stated, energy_fwhm=0.16)
    deposits = psloc.simulate(BEAD, 150_000, detector=true, seed=1, threads=1)
    raw = psloc.export(deposits, tmp_path / "run.BIN", gain_spread=0.2, activity_bq=5e4, seed=2)
    cabling, records = pyarrow.csv.read_csv(tmp_path / "run.channels.csv"), np.fromfile(raw, RECORD, offset=2)
    delay_ns = np.random.default_rng(3).uniform(0, 8, len(true.geometry))[column(cabling, "crystal")]
    records["time_ps"] += (1e3 * delay_ns).astype(np.uint64)[records["channel"]]
    raw.write_bytes(HEADER + records.tobytes())

    calibration = psloc.calibrate(raw, source=BEAD, detector=stated, threads=1)
    rows = [vars(one) for one in calibration.channels]
    found = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    assert set(found["status"]) == {"ok"}
    assert_pulls(np.log(found["gain"]), np.log(column(cabling, "true_gain")), found["gain_error"])
    assert_pulls(found["delay_ns"] - found["delay_ns"].mean(), delay_ns - delay_ns.mean(), found["delay_error_ns"])
    assert found["delay_error_ns"].max() < 0.04
    for ours, theirs in zip(calibration.detector.readouts, true.readouts, strict=True):
        assert ours.energy_fwhm == pytest.approx(0.16, rel=0.08)
        assert ours.threshold_kev == pytest.approx(theirs.threshold_kev, abs=3)
    (tmp_path / "detector.toml").write_text(as_toml(calibration.detector))
    assert psloc.load_detector(tmp_path / "detector.toml") == calibration.detector

    events = psloc.read(raw, calibration=calibration, detector=tables, truth=tmp_path / "run.truth.parquet")
    events = events.filter(events["true_photons"].is_valid())
    direct = psloc.digitize(deposits, seed=2, activity_bq=0, threads=1)
    assert len(events) == pytest.approx(len(direct), rel=0.05)
    assert widest_gap(gaps_ns(events), gaps_ns(direct)) < 2 / np.sqrt(len(direct)) + 0.01
    if tables is BARREL:
        assert_pulls(found["z_length_mm"], column(cabling, "true_z_length_mm"), found["z_length_error_mm"])
        assert widest_gap(*(hit_xy(one_chunk(table))[:, 0] for table in (events, direct))) < 0.02
    with pytest.raises(psloc.InputError, match=r"contradicts.*energy_fwhm"):
        psloc.read(raw, calibration=calibration, detector=stated)


def test_delays_withstand_random_coincidences_and_keep_one_late_crystal():
    geometry = psloc.load_detector(
        {"arrays": [PIXELS | {"count": [1, 4, 10], "centre_mm": [99, 0, 0], "ring": 10}]}
    ).geometry
    random, block = np.random.default_rng(0), geometry.block
    true = random.normal(0, 5, 10)[block] + 20 * (np.arange(400) == 7)
    first, second = random.integers(400, size=(2, 20_000))
    gap = np.where(random.random(20_000) < 0.3, random.uniform(-50, 50, 20_000), true[first] - true[second])
    pairs = Pairs(first, second, gap + random.normal(0, 0.14, 20_000), np.full(20_000, 0.5))
    others = Pairs(*(one[:0] for one in pairs)), np.zeros(400), np.arange(400), geometry, 50
    found, error = delays_ns(pairs, *others)
    missed = found - true - np.mean(found - true)
    assert (abs(missed[7]) < 0.12, missed.std() < 0.015, (abs(missed) < 4 * error).all()) == (True, True, True)
    found, error = delays_ns(pairs._replace(gap_ns=random.uniform(-50, 50, 20_000)), *others)
    assert (found.any(), np.isnan(error).all()) == (False, True)
    # Only opposite modules have true pairs, and no crystal has a delay.
    is_true = (block[first] - block[second]) % 10 == 5
    gap = np.where(is_true, random.normal(0, 0.14, 20_000), random.uniform(-50, 50, 20_000))
    found, error = delays_ns(pairs._replace(gap_ns=gap).where(is_true | (np.arange(20_000) < 300)), *others)
    assert (abs(found).max() < 0.5, np.isnan(error).all()) == (True, True)


def test_lutetium_joins_a_rehearsal_unless_it_is_turned_off(tmp_path):
    counts = []
    for intrinsic in (True, False):
        detector = RING | {"readout": {"intrinsic": intrinsic}}
        deposits = psloc.simulate(BEAD, 2000, detector=detector, seed=1, threads=1)
        raw = psloc.export(deposits, tmp_path / f"{intrinsic}.BIN", activity_bq=1e4, seed=1)
        counts.append(len(np.fromfile(raw, RECORD, offset=2)))
    own = Hits.of(one_chunk(psloc.simulate("intrinsic", 5000, detector=RING, seed=1, threads=1)))
    # 61 ml at 265 Bq/ml, for 0.2 s.
    assert counts[0] - counts[1] == pytest.approx(61.4 * 265 * 0.2 * len(own.crystal) / 5000, rel=0.1)


def test_an_isomer_is_recorded_within_the_run(tmp_path):
    deposits = psloc.simulate("Cs137", 3000, detector=BENCH, seed=1, threads=1)
    records = np.fromfile(psloc.export(deposits, tmp_path / "run.BIN", seed=1), RECORD, offset=2)
    assert (records["energy"] > 4 * 600).sum() > 20
    assert records["time_ps"].max() < 0.4e12


def test_a_crystal_that_measures_several_axes_has_one_channel_and_no_position(tmp_path):
    slab = {"material": "BGO", "crystal_mm": [10, 40, 40], "centre_mm": [40, 0, 0]}
    arrays = [slab | {"readout": {"position_sigma_mm": [2, 1, 1]}}, slab | {"angle_deg": 180}]
    detector = psloc.load_detector({"arrays": arrays, "readout": {"position_sigma_mm": [2, "inf", "inf"]}})
    (tmp_path / "map.csv").write_text(psloc.channel_map(detector=detector).replace("low", "-x"))
    ends = [(one.crystal, one.end) for one in read_map(tmp_path / "map.csv", detector)]
    assert ends == [(1, "low"), (1, "high"), (0, "cap")]
    assert as_recorded(detector).geometry.measured.tolist() == [[False] * 3, [True, False, False]]


def test_a_long_scanner_has_a_map_and_is_refused_a_calibration(tmp_path):
    assert psloc.channel_map(detector="quadra").endswith("\n237,511,243199,cap\n")
    with pytest.raises(psloc.InputError, match="at most 32,768 crystals"):
        psloc.calibrate(tmp_path / "run.BIN", source="Na22", detector="quadra")
