"""Only one run's records become events."""

import numpy as np
import pytest
from helpers import DATA, column

import psloc
from psloc.ingest.formats import petsys
from psloc.ingest.raw import one_run
from psloc.ingest.raw.calibration import Calibration
from psloc.ingest.raw.rehearsal import RECORD

STORED = DATA / "format-1" / "calibration.json"
SMALL = Calibration.load(STORED).detector.with_readout(gain_spread=0.0)
TRIGGER = 32


def in_time(records):
    return np.sort(records, order="time_ps")


def by_channel(records):
    return [records[records["channel"] == channel] for channel in range(TRIGGER + 1)]


def dealt(records, count):
    hand = np.random.default_rng(0).integers(count, size=len(records))
    return [records[hand == index] for index in range(count)]


def shuffled(records):
    return np.random.default_rng(0).permutation(records)


@pytest.mark.parametrize(
    "split",
    [
        lambda run: np.array_split(in_time(run), 4)[::-1],
        lambda run: [np.concatenate(np.array_split(in_time(run), 4)[::-1])],
        lambda run: [in_time(run)[np.arange(len(run)) // 500 % 2 == turn] for turn in (0, 1)],
        by_channel,
        lambda run: dealt(run, 2),
        lambda run: dealt(in_time(run), 12),
        lambda run: [np.concatenate(dealt(in_time(run), 3))],
        lambda run: np.array_split(shuffled(run), 2),
    ],
)
def test_one_run_gives_the_same_events_however_it_is_split(runs, saved, split):
    whole = psloc.read(saved(runs.one), calibration=STORED)
    parts = psloc.read(saved(*split(runs.one)), calibration=STORED)
    assert parts.select(["time_ps", "crystal", "pile_up"]).equals(whole.select(["time_ps", "crystal", "pile_up"]))


@pytest.mark.parametrize("sample", [1 << 12, 1 << 16])
@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (lambda one, other: [one, other], "part0.BIN and .*part1.BIN are two runs.* join"),
        (lambda one, other: [shuffled(one), shuffled(other)], "are two runs"),
        (lambda one, other: by_channel(one) + by_channel(other), "are two runs"),
        (lambda one, other: [np.concatenate([in_time(one), in_time(other)])], "starts again"),
        (lambda one, other: [np.concatenate([one, other])], "starts again"),
        (lambda one, _: [one, one], "the same data, given twice"),
        (lambda one, _: [one, in_time(one)[:2000]], "have the same records"),
        (lambda one, _: [np.concatenate([one, one])], "the same records twice"),
    ],
)
def test_two_runs_or_two_copies_are_refused(runs, saved, monkeypatch, files, cause, sample):
    monkeypatch.setattr(one_run, "SAMPLE_RECORDS", sample)
    paths = saved(*files(runs.one, runs.other))
    with pytest.raises(psloc.InputError, match=cause):
        psloc.read(paths, calibration=STORED)
    with pytest.raises(psloc.InputError, match=cause):
        psloc.calibrate(paths, source="Na22", detector=SMALL)


def test_a_long_rehearsed_run_with_dark_counts_is_one_run_and_two_are_two(tmp_path, saved):
    """Each buffer's dark counts follow its decays, so every channel's clock falls back once in each buffer."""
    deposits, made = psloc.simulate("Na22", 1.5e5, seed=1), []
    for seed, dark_hz in ((2, 50), (3, 50), (4, 50), (5, 500)):
        path = psloc.export(deposits, tmp_path / "run.bin", dark_hz=dark_hz, seed=seed, force=True)
        assert "starts again" not in " ".join(psloc.info(psloc.read(path))["import"]["notes"])
        made.append(np.fromfile(path, RECORD, offset=2))
    with pytest.raises(psloc.InputError, match="are two runs"):
        psloc.read(saved(*made[:2]))
    with pytest.raises(psloc.InputError, match="starts again"):
        psloc.calibrate(saved(np.concatenate(made[:2])), source="Na22")


def test_a_handful_of_decays_may_be_dealt_out_too(saved):
    records = np.array([(0, channel, 10**9 * decay, 900, 0) for decay in range(16) for channel in (0, 1, 2)], RECORD)
    assert len(psloc.read(saved(records[::2], records[1::2]))) == len(records)


def test_two_runs_of_one_channel_are_refused_though_nothing_coincides(runs, saved):
    with pytest.raises(psloc.InputError, match="are two runs"):
        psloc.read(saved(*(in_time(by_channel(run)[TRIGGER]) for run in (runs.one, runs.other))))


def test_pasted_runs_import_as_records_that_can_be_split(runs, saved):
    table = psloc.read(saved(np.concatenate([in_time(runs.one), in_time(runs.other)])))
    assert f"starts again, as if two runs were pasted together, near record {len(runs.one) + 1:,}" in " ".join(
        psloc.info(table)["import"]["notes"]
    )
    with pytest.raises(psloc.InputError, match="split that table"):
        psloc.read(table, calibration=STORED)
    assert len(psloc.read(table.slice(len(runs.one)), calibration=STORED)) > 2000


def test_a_clock_reset_matters_only_if_the_clock_falls_back(runs, saved):
    first, second = in_time(runs.one)[:60], in_time(runs.other)[:60]
    first["flags"][0] = 0x4
    assert len(psloc.read(saved(first), calibration=STORED))
    marker = np.array([(0, TRIGGER, 0, 0, 0x4 | 0x8)], RECORD)
    with pytest.raises(psloc.InputError, match="was reset near record 61"):
        psloc.read(saved(np.concatenate([first, marker, second])), calibration=STORED)


@pytest.mark.parametrize(("flag", "energy"), [(0x80, 65535), (0x400, 0), (0x8000, 0)])
def test_an_event_with_a_saturated_record_is_not_analysed(runs, saved, flag, energy):
    records = runs.long[runs.long["time_ps"] < 5 * 10**10]
    before = psloc.read(saved(records), calibration=STORED)
    # A bar's end and a cap.
    spoilt = np.isin(records["channel"], [2, 24])
    records["flags"][spoilt], records["energy"][spoilt] = flag, energy
    events = psloc.read(saved(records), calibration=STORED)
    opened, times = column(events, "time_ps"), np.sort(records["time_ps"][spoilt].astype(np.int64))
    hit = np.searchsorted(times, opened + 10**6, "right") > np.searchsorted(times, opened - 50_000)
    assert 20 < hit.sum() < len(hit) - 20
    np.testing.assert_array_equal(column(events, "pile_up"), hit | column(before, "pile_up"))
    assert np.isnan(column(psloc.locate(events, method="kmeans"), "x_mm")[hit]).all()


def test_petsys_coincidences_give_the_events_of_their_singles(runs, saved, tmp_path):
    records = in_time(runs.long)[:4000]
    singles = np.rec.fromarrays([records[name] for name in ("time_ps", "energy", "channel")], petsys.RECORD)
    # Each single is paired with the one before it and the one after it.
    pairs = np.zeros((len(singles) - 1, 2), [("size", "u1"), ("place", "u1"), ("single", petsys.RECORD)])
    pairs["size"], pairs["single"] = 1, np.column_stack([singles[:-1], singles[1:]])
    pairs.tofile(tmp_path / "run.ldat")
    events = psloc.read(tmp_path / "run.ldat", calibration=STORED, layout="petsys-coincidences")
    assert events.equals(psloc.read(saved(records), calibration=STORED))
