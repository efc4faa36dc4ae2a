"""Only one run's records become events, and a calibration that has failed or is damaged gives none."""

import functools
import json
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import DATA, column

import psloc
from psloc.core.errors import FitError
from psloc.ingest.formats import petsys
from psloc.ingest.formats.detect import open_files
from psloc.ingest.raw import events as raw_runs
from psloc.ingest.raw import one_run
from psloc.ingest.raw.calibrate import measure
from psloc.ingest.raw.calibration import Calibration
from psloc.ingest.raw.rehearsal import HEADER, RECORD
from psloc.ingest.tally import Tally

STORED = DATA / "format-1" / "calibration.json"
SMALL = Calibration.load(STORED).detector.with_readout(gain_spread=0.0)
TRIGGER = 32


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A long run, and two short ones with dark counts."""
    folder, deposits = tmp_path_factory.mktemp("runs"), psloc.simulate("Na22", 36_000, detector=SMALL, seed=5)

    def recorded(start, count, **flaws):
        path = psloc.export(deposits.slice(start, count), folder / f"{start}.BIN", seed=start, **flaws)
        return np.fromfile(path, RECORD, offset=2)

    return SimpleNamespace(
        long=recorded(0, 30_000), one=recorded(30_000, 3000, dark_hz=300), other=recorded(33_000, 3000, dark_hz=300)
    )


@pytest.fixture
def saved(tmp_path):
    def save(*parts):
        paths = [tmp_path / f"part{index}.BIN" for index in range(len(parts))]
        for path, part in zip(paths, parts, strict=True):
            path.write_bytes(HEADER + part.tobytes())
        return paths

    return save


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


@pytest.fixture(scope="module")
def calibrate():
    """With few simulated decays, and each source's templates made only once."""
    simulate = functools.cache(functools.partial(measure.Templates, decays=300_000, threads=1))
    shapes, smeared = {}, measure.smeared

    def smeared_once(true, sigma_kev):
        if id(true) not in shapes:
            shapes[id(true)] = smeared(true, sigma_kev)
        return shapes[id(true)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "Templates", lambda detector, source, *_: simulate(detector, source))
        patch.setattr(measure, "smeared", smeared_once)
        yield functools.partial(psloc.calibrate, source="Na22", detector=SMALL)


def changed(records, energy, where=slice(None)):
    records = records.copy()
    records["energy"][where] = energy(records["energy"][where])
    return records


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda run: changed(run, lambda e: e.clip(0, 4400), run["channel"] < TRIGGER), "seems to clip.* 4400"),
        (lambda run: changed(run, lambda e: 900 * np.log1p(e / 80)), "time-over-threshold"),
        (
            lambda run: changed(
                run, lambda e: np.random.default_rng(0).normal(3000, 100, len(e)), run["channel"] == TRIGGER
            ),
            "trigger's .* crystals fit",
        ),
        (lambda run: run[(run["channel"] < 8) | (run["channel"] == TRIGGER)], "all the run's files"),
    ],
)
def test_a_failed_calibration_names_its_cause(runs, saved, calibrate, spoil, cause):
    with pytest.raises(FitError, match=cause):
        calibrate(saved(spoil(runs.long)))


def test_a_failed_calibration_writes_only_its_report(runs, saved, calibrate, tmp_path):
    folder = tmp_path / "calibration"
    calibrate(saved(runs.long), folder)
    good = (folder / "calibration.json").read_bytes()
    with pytest.raises(FitError, match=r"seems to clip.*report\.html"):
        calibrate(saved(changed(runs.long, lambda energy: energy.clip(0, 2560))), folder, force=True)
    page = (folder / "report.html").read_text()
    assert ("Calibration failed" in page, "data:image/png" in page) == (True, True)
    assert not {"calibration.json", "detector.toml"} & {path.name for path in folder.iterdir()}
    assert (folder / "calibration.json.old1").read_bytes() == good
    with pytest.raises(psloc.InputError, match=r"report\.html says why"):
        psloc.read(saved(runs.long), calibration=folder)


def test_saturated_records_do_not_enter_the_calibration(runs, saved, calibrate):
    records = runs.long.copy()
    spoilt = np.random.default_rng(0).random(len(records)) < 0.05
    records["flags"][spoilt], records["energy"][spoilt] = 0x80, 65535
    gains = [one.gain for one in calibrate(saved(records)).channels]
    np.testing.assert_allclose(gains, [4] * TRIGGER + [20], rtol=0.05)


def test_an_import_knows_whether_its_run_is_the_calibrated_one(runs, saved, calibrate):
    calibration, known = calibrate(saved(runs.long)), []
    for parts in (by_channel(runs.long), [runs.one]):
        with ExitStack() as stack:
            job = SimpleNamespace(
                files=open_files(saved(*parts)),
                tables=[],
                tally=Tally(),
                scratch=None,
                stack=stack,
                detector=SMALL,
                window_ns=None,
                delayed=False,
            )
            known.append(raw_runs.from_run(job, calibration).is_calibration_run)
    assert known == [True, False]


def test_a_calibration_of_format_1_opens_whole():
    stored = json.loads(STORED.read_text())
    assert Calibration.load(STORED).model_dump(mode="json", exclude_unset=True) == stored


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields: fields["drift"].update(gain=[1.0]),
        lambda fields: fields["drift"].update(time_ps=[], gain=[], error=[]),
        lambda fields: fields["channels"][0].update(gain=1e308),
        lambda fields: fields["channels"][0].update(gain=None),
        lambda fields: fields["channels"][0].update(z_length_mm=None),
        lambda fields: fields["channels"][0].update(board=255, channel=2**24 - 1),
        lambda fields: fields["channels"][TRIGGER].update(crystal=10**6),
        lambda fields: fields.update(channels=fields["channels"][TRIGGER:]),
        lambda fields: fields.update(format_version="one"),
    ],
)
def test_a_damaged_calibration_is_refused(tmp_path, damage):
    fields = json.loads(STORED.read_text())
    damage(fields)
    for text in (json.dumps(fields), json.dumps(fields)[:900], "[" * 100_000):
        (tmp_path / "calibration.json").write_text(text)
        with pytest.raises(psloc.InputError, match=r"calibration\.json"):
            Calibration.load(tmp_path)
