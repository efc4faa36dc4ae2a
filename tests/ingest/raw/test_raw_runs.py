"""A digitiser's run, from its bytes to events."""

import struct
from types import SimpleNamespace

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import uproot
from helpers import assert_mean, column, hits_of
from hypothesis import given
from hypothesis import strategies as st

import psloc
from psloc.data import sorting
from psloc.ingest.raw.channel_map import read_map, template
from psloc.ingest.raw.rehearsal import HEADER, RECORD
from psloc.readout.building import FILM, ROW, Window, by_time

KAPAE = psloc.load_detector()
RECORDS = [(1, 5, 10**12 + 7, 900, 0x4000), (0, 63, 5 * 10**11, 12, 0x8000), (2, 0, 2**55 + 1, 65535, 0)] * 3


def binary(fields, version=2, samples=(0, 0, 0)):
    out = b""
    for (board, channel, time, energy, flags), count in zip(RECORDS, samples * 3, strict=True):
        out += struct.pack("<HHQ", board, channel, time) + struct.pack("<H", energy) * bool(fields & 1)
        out += (
            struct.pack("<d", energy) * bool(fields & 2)
            + struct.pack("<H", 3) * bool(fields & 4)
            + struct.pack("<I", flags)
        )
        out += (b"\1" * (version == 2) + struct.pack("<I", count) + b"\xb9\x0a" * count) * bool(fields & 8)
    return out


def records_of(*files):
    return [tuple(row.values()) for row in psloc.read(list(files)).to_pylist()]


@pytest.mark.parametrize("fields", [1, 2, 5, 7, 9, 15])
@pytest.mark.parametrize("samples", [(4, 4, 4), (9, 0, 30)])
def test_compass_2_whole_split_and_cut_off(tmp_path, fields, samples):
    body, first, second = binary(fields, samples=samples), tmp_path / "run.BIN", tmp_path / "run_1.BIN"
    first.write_bytes(struct.pack("<H", 0xCAE0 | fields) + body)
    second.write_bytes(body[:-3])
    assert records_of(first, second) == RECORDS + RECORDS[:-1]
    found = psloc.info(psloc.read([first, second]))["import"]
    assert found["dropped"] == {"cut off in mid-record": 1}
    assert "run_1.BIN is cut off" in found["notes"][0] + found["notes"][1]


@pytest.mark.parametrize(("fields", "samples"), [(13, (0, 0, 0)), (9, (0, 0, 0)), (15, (20, 20, 20)), (13, (9, 0, 30))])
def test_compass_1(tmp_path, fields, samples):
    (tmp_path / "run.bin").write_bytes(binary(fields, 1, samples))
    assert records_of(tmp_path / "run.bin") == RECORDS


def test_compass_csv(tmp_path):
    lines = [f"{b};{c};{t};{e};3;{f:#x};1" + ";2745" * b for b, c, t, e, f in RECORDS]
    header = "BOARD;CHANNEL;TIMETAG;ENERGY;ENERGYSHORT;FLAGS;PROBE_CODE;SAMPLES"
    (tmp_path / "run.CSV").write_bytes("\r\n".join([header, *lines, ""]).encode())
    (tmp_path / "run_1.CSV").write_text("\n".join([*lines, "1;5;1000"]))
    assert records_of(tmp_path / "run.CSV", tmp_path / "run_1.CSV") == RECORDS * 2


def test_petsys_in_its_three_forms(tmp_path):
    rows = [(1362217424808, 0.5, 717), (1362218229299, -0.25, 131072 + 525)]
    (tmp_path / "packed.ldat").write_bytes(b"".join(struct.pack("<qfi", *row) for row in rows))
    (tmp_path / "text.ldat").write_text("".join("{}\t{:f}\t{}\n".format(*row) for row in rows))
    with uproot.recreate(tmp_path / "tree.root") as file:
        branches = dict(zip(("time", "energy", "channelID"), map(np.array, zip(*rows, strict=True)), strict=True))
        file.mktree("data", {name: values.dtype for name, values in branches.items()}).extend(branches)
    for path in list(tmp_path.iterdir()):
        assert records_of(path) == [(0, channel, time, energy, 0) for time, energy, channel in rows]


@given(
    st.binary(min_size=1, max_size=300),
    st.sampled_from(
        [b"", b"\xed\xca", b"\xe1\xca", b"root\0", b"\x93NUMPY\1\0", b"PAR1", b"BOARD;CHANNEL;TIMETAG;ENERGY;FLAGS\n"]
    ),
    st.sampled_from(["bin", "ldat", "csv"]),
)
def test_any_bytes_are_read_or_refused(tmp_path_factory, data, start, ending):
    path = tmp_path_factory.mktemp("bytes") / f"run.{ending}"
    path.write_bytes(start + data)
    try:
        assert len(psloc.read(path)) > 0
    except psloc.InputError as error:
        assert path.name in str(error)


def test_the_channel_map_and_how_people_save_it(tmp_path):
    path, text = tmp_path / "map.csv", psloc.channel_map()
    assert len(text.splitlines()) == 1 + 393
    for saved in (
        text,
        "My cabling;;;\r\n" + text.upper().replace(",", ";").replace("\n", "\r\n\r\n"),
        text.replace("low", "-z").replace(",,trigger", ",trigger,"),
    ):
        path.write_bytes(saved.encode())
        assert read_map(path, KAPAE) == template(KAPAE)
    for old, new, cause in (
        ("0,1,0,high", "0,0,0,high", "listed twice"),
        ("0,1,0,high", "0,1,0,low", "second channel"),
        ("0,1,0,high", "0,1,200,high", "does not have"),
        ("0,1,0,high", "0,1,0,top", "top"),
        ("0,1,0,high", "0,1,0,cap", "is a bar"),
        (",trigger", ",unused", "trigger"),
        ("board", "card", "lacks the column board"),
    ):
        path.write_text(text.replace(old, new, 1))
        with pytest.raises(psloc.InputError, match=cause):
            read_map(path, KAPAE)


@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(FILM, 3)), min_size=1, max_size=80),
    st.booleans(),
    st.sets(st.integers(0, 400)),
)
def test_event_building_is_the_plain_rule_wherever_the_stream_is_split(singles, triggered, cuts):
    singles.sort()
    rows = np.array([(time, 1, 0, crystal, False) for time, crystal in singles], ROW)
    slabs = [slab for slab in np.split(rows, np.searchsorted(rows["key"], sorted(cuts))) if len(slab)]
    window, expected, busy = Window(3 * triggered, 10, 50, triggered), [], -1
    for time, crystal in singles:
        if time > busy and (crystal == FILM or not triggered):
            own = [c for t, c in singles if max(time - window.before, busy + 1) <= t <= time + 10]
            late = [c for t, c in singles if time + 50 - window.before <= t <= time + 60]
            expected.append((time, own.count(FILM), len(own) - own.count(FILM), len(late) - late.count(FILM)))
            busy = time + 10
    found = [
        row
        for a, b in ((own.with_z(), late.with_z()) for own, late in by_time(slabs, window))
        for row in zip(a.key, a.film_kev, a.hits.sum(a.hits.energy_kev), b.hits.sum(b.hits.energy_kev), strict=True)
    ]
    assert found == expected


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
