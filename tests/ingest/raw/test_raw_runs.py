"""A digitiser's run, from its bytes to events."""

from types import SimpleNamespace

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from helpers import assert_mean, column, hits_of

import psloc
from psloc.data import sorting
from psloc.ingest.raw.rehearsal import HEADER, RECORD

KAPAE = psloc.load_detector()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    deposits = psloc.simulate("Na22", 400_000, seed=21)
    raw = psloc.export(deposits, folder / "run.BIN", gain_spread=0.15, dark_hz=50, dead_channels=5, drift=0.03, seed=22)
    true = pyarrow.csv.read_csv(folder / "run.channels.csv").to_pydict()
    calibration = psloc.calibrate(raw, folder / "calibration", source="Na22", channel_map=folder / "run.channels.csv")
    events = psloc.read(raw, calibration=folder / "calibration", truth=folder / "run.truth.parquet")
    return SimpleNamespace(folder=folder, deposits=deposits, raw=raw, true=true, calibration=calibration, events=events)


def test_calibration_finds_the_gains_the_dead_channels_and_the_drift(run):
    channels, true = run.calibration.channels, run.true
    assert [one.status == "dead" for one in channels] == [gain == 0 for gain in true["true_gain"]]
    pulls = np.array(
        [
            np.log(one.gain / gain) / one.gain_error
            for one, gain in zip(channels, true["true_gain"], strict=True)
            if one.gain
        ]
    )
    assert len(pulls) > 375
    assert abs(pulls.mean()) < 0.4
    assert 0.8 < pulls.std() < 1.25
    pulls = [
        (one.z_length_mm - mm) / one.z_length_error_mm
        for one, mm in zip(channels, true["true_z_length_mm"], strict=True)
        if one.z_length_mm
    ]
    assert 0.7 < np.sqrt(np.mean(np.square(pulls))) < 1.4
    drift = run.calibration.drift
    assert drift.significant
    assert drift.gain[-1] - drift.gain[0] == pytest.approx(0.03 * 15 / 16, abs=0.004)
    measured = psloc.load_detector(run.folder / "calibration" / "detector.toml")
    assert measured == run.calibration.detector
    assert measured.energy_fwhm == pytest.approx(0.24, abs=0.005)


def test_the_detour_costs_nothing(run):
    direct = psloc.digitize(
        run.deposits, detector={"readout": {"dead_crystals": run.calibration.detector.readout.dead_crystals}}, seed=22
    )
    ours, theirs = (psloc.evaluate(psloc.locate(table))["rmse"][1] for table in (run.events, direct))
    assert ours["events"] > 0.97 * theirs["events"]
    assert ours["rmse_mm"] == pytest.approx(theirs["rmse_mm"], rel=0.015)
    assert ours["region68_covered"] == pytest.approx(ours["region68_claimed"], abs=0.02)


def test_shuffled_split_or_shifted_records_give_the_same_events(run, tmp_path, monkeypatch):
    records = np.frombuffer(run.raw.read_bytes(), RECORD, offset=2)
    records = records[records["time_ps"] < 10**12]
    (tmp_path / "whole.BIN").write_bytes(HEADER + records.tobytes())
    whole = psloc.read(tmp_path / "whole.BIN", calibration=run.calibration)
    later = np.random.default_rng(0).permutation(records)
    later["time_ps"] += 10**18
    files = [tmp_path / f"part{index}.BIN" for index in range(3)]
    for path, part in zip(files, np.split(later, [1000, 50_000]), strict=True):
        path.write_bytes(HEADER + part.tobytes())
    monkeypatch.setattr(sorting, "RUN_ROWS", 1 << 13)
    found = psloc.read(files, calibration=run.calibration)
    assert found.drop_columns("time_ps").equals(whole.drop_columns("time_ps"))
    assert psloc.info(found)["import"] == psloc.info(whole)["import"]
    assert psloc.read(psloc.read(files), calibration=run.calibration).equals(found)


def test_every_record_is_accounted_for(run):
    found = psloc.info(run.events)["import"]
    assert found["read"] == (run.raw.stat().st_size - 2) // RECORD.itemsize
    hits = hits_of(run.events)
    least = len(run.events) + 2 * len(hits.crystal) - KAPAE.geometry.one_sensor[hits.crystal].sum()
    assert least <= found["used"] < 1.005 * least


def test_the_delayed_window_gives_the_true_rate_of_pile_up(run, tmp_path):
    raw = psloc.export(
        run.deposits.slice(0, 100_000),
        tmp_path / "fast.BIN",
        activity_bq=3e5,
        gain_spread=0.15,
        dead_channels=5,
        seed=22,
    )
    events = psloc.read(raw, calibration=run.calibration)
    found, triggers = psloc.info(events)["import"], column(pq.read_table(tmp_path / "fast.truth.parquet"), "time_ps")
    assert found["pile_up_rate_from_the_delayed_window"] == pytest.approx(1 - np.exp(-3e5 * 1.05e-6), rel=0.05)
    opened = column(events, "time_ps")
    second = np.searchsorted(triggers, opened + 10**6, "right") - np.searchsorted(triggers, opened) > 1
    np.testing.assert_array_equal(column(events, "pile_up"), second)
    delayed = psloc.read(raw, calibration=run.calibration, delayed=True)
    assert_mean(np.diff(hits_of(delayed).offsets) > 0, found["pile_up_rate_from_the_delayed_window"])
    assert np.isnan(column(psloc.locate(events, method="kmeans"), "x_mm")[second]).all()


def test_an_unmapped_channel_is_named(run, tmp_path):
    (tmp_path / "odd.BIN").write_bytes(HEADER + np.array([(9, 3, 5, 100, 0)], RECORD).tobytes())
    with pytest.raises(psloc.InputError, match="board 9, channel 3"):
        psloc.read(tmp_path / "odd.BIN", calibration=run.calibration)


def test_hot_broken_and_late_channels_are_shown(run, tmp_path):
    records, random = np.frombuffer(run.raw.read_bytes(), RECORD, offset=2).copy(), np.random.default_rng(0)
    records["energy"][(records["board"] == 2) & np.isin(records["channel"], [22, 23])] = 3000
    records["time_ps"][records["board"] == 3] += 30_000
    noise = np.zeros(200_000, RECORD)
    noise["channel"], noise["energy"], noise["time_ps"] = (
        8,
        9,
        random.integers(records["time_ps"].max(), size=len(noise)),
    )
    (tmp_path / "flawed.BIN").write_bytes(HEADER + records.tobytes() + noise.tobytes())
    calibration = psloc.calibrate(tmp_path / "flawed.BIN", source="Na22")
    assert [calibration.channels[index].status for index in (8, 150, 151)] == ["hot", "failed", "failed"]
    delays = np.array([(one.delay_ns, 30 * (one.board == 3)) for one in calibration.channels if one.energy_fwhm])
    np.testing.assert_allclose(*delays.T, atol=0.8)
    assert 75 in calibration.detector.readout.dead_crystals


def test_another_isotope_does_not_calibrate(run):
    with pytest.raises(psloc.InputError, match="check the source"):
        psloc.calibrate(run.raw, source="F18")
