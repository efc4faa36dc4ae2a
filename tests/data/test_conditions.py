"""A run's conditions go on through joins, selections, other programs, and export and import."""

import contextlib
import itertools
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import DATA, column, hits_of
from hypothesis import given, settings
from hypothesis import strategies as st

import psloc
from psloc.analyses.pet.timing import clocked, scan_time
from psloc.core.columns import MEASURED
from psloc.data.dataset import Dataset
from psloc.data.kept import kept
from psloc.ingest.raw.calibration import CalibratedChannel, Calibration
from psloc.ingest.raw.channel_map import template
from psloc.ingest.raw.rehearsal import FILM_GAIN, GAIN, Z_LENGTHS

IMAGE = {"method": "window", "attenuation": "mouse", "updates": 8}


def true_calibration(name, nuclide):
    """That of a rehearsed run with no flaws."""
    detector = psloc.load_detector(name)
    length = Z_LENGTHS * detector.crystals.length_mm
    channels = [
        CalibratedChannel(
            **one.model_dump(),
            status="ok",
            gain=FILM_GAIN if one.end == "trigger" else GAIN,
            z_length_mm=length if one.end in ("low", "high") else None,
        )
        for one in template(detector)
    ]
    return Calibration(detector=detector, source={"nuclide": nuclide}, channels=tuple(channels))


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    runs = (psloc.simulate("Na22", 6e4, detector="kapae-aerogel", seed=seed) for seed in (1, 2))
    return [psloc.export(deposits, folder / f"{index}.BIN", seed=index) for index, deposits in enumerate(runs)]


@pytest.fixture(scope="module")
def runs(raw):
    """Two raw runs, built with a short window."""
    return [psloc.read(path, calibration=true_calibration("kapae-aerogel", "Na22"), window_ns=300) for path in raw]


@pytest.fixture(scope="module")
def scans():
    return [psloc.digitize(psloc.simulate("mouse", 1e5, detector="kapae-pet", seed=seed), seed=seed) for seed in (1, 2)]


def conditions(table):
    return Dataset(table).provenance.conditions


def every_other(table):
    return table.take(np.arange(0, len(table), 2))


def trigger_rate(table):
    """The events for each second of the whole source, to which `image` scales its activity."""
    data = Dataset(table)
    found, runs = kept(data), data.provenance.runs
    if found.unknown or found.cut_on:
        raise psloc.InputError(found.unknown or found.cut_on)
    times = [part for chunk in data.chunks() for part in clocked(chunk, runs)]
    return data.rows / scan_time(times, runs, found.shares, None).decays_per_bq


def test_joined_runs_keep_their_window_clock_and_numbers(runs):
    both = psloc.read(runs)
    first, second = conditions(both).runs
    assert (conditions(both).window_ns, conditions(both).calibrated) == (300, True)
    assert (column(both, "event")[len(runs[0]) :] - second.shift == column(runs[1], "event")).all()
    assert (first.events, second.events) == tuple(map(len, runs))
    assert second.live_s == pytest.approx(6, rel=0.02)
    longest = psloc.lifetime(both)["components"][-1]
    assert longest["lifetime_ns"] == pytest.approx(130, abs=3 * longest["lifetime_ns_error"])
    assert longest["lifetime_ns_error"] < 8


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 12)), min_size=2, max_size=5))
def test_the_first_file_keeps_its_numbers_and_no_two_runs_mingle(spans):
    tables = [psloc.simulate("F18", n, first_event=first, seed=seed) for seed, (first, n) in enumerate(spans)]
    both = psloc.read(tables)
    assert both.slice(0, len(tables[0])).equals(tables[0])
    assert len(set(column(both, "event"))) == len(both)
    runs = conditions(both).runs
    assert sorted((run.first_event - run.shift, run.events) for run in runs) == sorted(spans)
    assert all(one.last_event < other.first_event for one, other in itertools.pairwise(runs))


def test_a_join_names_its_conflict(raw, runs, deposits):
    calibration = true_calibration("kapae-aerogel", "Na22")
    for tables, cause in (
        ([runs[0], psloc.read(raw[1], calibration=calibration)], "window in ns is the default, not 300"),
        ([runs[0], psloc.read(raw[1], calibration=calibration, window_ns=300, delayed=True)], "delayed, not prompt"),
        ([psloc.simulate("F18", 10, decay=decay) for decay in ("3gamma", "physical")], "physical, not 3gamma"),
        ([runs[0], runs[0].slice(5, 10)], "the same events"),
        ([runs[1], psloc.read(runs)], "the same events"),
        ([runs[0], psloc.read(psloc.read(raw[0]), calibration=calibration, window_ns=300)], "the same events"),
    ):
        with pytest.raises(psloc.InputError, match=cause):
            psloc.read(tables)
    halves = [deposits.slice(0, 500), deposits.slice(500, 500)]
    read_out = [
        psloc.digitize(part, detector={"readout": {"threshold_kev": kev}})
        for part, kev in zip(halves, (0, 40), strict=True)
    ]
    with pytest.raises(psloc.InputError, match="threshold_kev is 40"):
        psloc.read(read_out)
    assert len(psloc.read(read_out, detector="kapae")) == sum(map(len, read_out))


def test_the_fitted_share_allows_for_a_short_window(raw, tmp_path):
    calibration = true_calibration("kapae-aerogel", "Na22")
    events = psloc.read(raw[0], calibration=calibration, window_ns=100, truth=raw[0].with_suffix(".truth.parquet"))
    classes = psloc.classify(events, report=tmp_path / "report", seed=1)
    true = np.mean(column(classes, "true_photons")[np.isfinite(column(classes, "p_three_photon"))] == 3)
    fitted = json.loads((tmp_path / "report" / "results.json").read_text())
    assert fitted["three_photon_share"] == pytest.approx(true, abs=3 * fitted["error"])
    assert fitted["error"] < 0.05 * true


def test_a_missing_board_is_named(raw, tmp_path):
    calibration, records = true_calibration("kapae-aerogel", "Na22"), psloc.read(raw[0])
    channels = tuple(one.model_copy(update={"records": 1000}) for one in calibration.channels)
    calibration = calibration.model_copy(update={"channels": channels})
    events = psloc.read(records.filter(column(records, "board") != 2), calibration=calibration)
    assert "64 channels on board 2" in psloc.info(events)["import"]["notes"][0]
    with pytest.raises(psloc.InputError, match="the trigger, which is board 6"):
        psloc.read(records.filter(column(records, "board") != 6), calibration=calibration)


def test_a_file_is_not_taken_twice(raw, tmp_path):
    (tmp_path / "link.BIN").symlink_to(raw[0])
    with pytest.raises(psloc.InputError, match="given twice"):
        psloc.read([raw[0], tmp_path / "link.BIN"])


def test_a_stray_copy_of_a_part_is_refused(tmp_path):
    folder = psloc.simulate("F18", 3e5, tmp_path / "out", parts=True, seed=1)
    assert conditions(folder).runs[0].events == 300_000
    shutil.copy(folder / "part-000001.parquet", folder / "part-000001 (copy).parquet")
    with pytest.raises(psloc.InputError, match="copy"):
        psloc.info(folder)
    (folder / "_summary.json").unlink()
    with pytest.raises(psloc.InputError, match="the same events"):
        psloc.info(folder)


def test_two_imported_runs_in_one_folder_are_kept_apart(tmp_path, deposits):
    for name in ("events", "centre", "kmeans"):
        (tmp_path / name).mkdir()
    for index in (0, 1):
        bare = deposits.slice(2000 * index, 2000).replace_schema_metadata()
        bare = bare.set_column(0, "event", pa.array(range(2000)))
        events = psloc.digitize(psloc.read(bare, source="F18"), tmp_path / "events" / f"{index}.parquet", seed=index)
        for method in ("centre", "kmeans"):
            psloc.locate(events, tmp_path / method / f"{index}.parquet", method=method)
    pooled = psloc.evaluate(tmp_path / "centre", tmp_path / "kmeans")["rmse"][2]
    whole = psloc.evaluate(psloc.locate(tmp_path / "events", method="kmeans"))["rmse"][1]
    assert (pooled["events"], pooled["rmse_mm"]) == (whole["events"], pytest.approx(whole["rmse_mm"]))
    assert pooled["events"] > 2500


def test_a_model_knows_its_events_after_a_join():
    old, model = DATA / "format-1" / "events.parquet", DATA / "format-1" / "posterior.safetensors"
    stored = Dataset(old).provenance
    other = psloc.digitize(psloc.simulate("F18", 3000, decay=stored.decay, seed=99), seed=1)
    seen = column(psloc.locate(psloc.read([other, old]), method=model), "in_training")
    assert not seen[: len(other)].any()
    np.testing.assert_array_equal(seen[len(other) :], column(psloc.locate(old, method=model), "in_training"))


def test_filtering_in_pandas_just_works(runs, tmp_path):
    path = psloc.read(runs[0], tmp_path / "events.parquet")
    for frame in (pd.read_parquet(path), runs[0].to_pandas()):
        chosen = frame[frame.event % 3 > 0]
        chosen.to_parquet(tmp_path / "chosen.parquet")
        for table in (chosen, tmp_path / "chosen.parquet", psloc.read(tmp_path / "chosen.parquet")):
            assert conditions(table) == conditions(runs[0])
            assert psloc.info(table)["conditions"]["kept_share"] == pytest.approx(2 / 3, abs=1e-3)
            assert Dataset(table).read().equals(runs[0].filter(column(runs[0], "event") % 3 > 0))


def test_like_restores_what_another_program_dropped(runs, events, scans):
    bare = every_other(runs[0]).replace_schema_metadata()
    for table in (bare, events.replace_schema_metadata(), pa.table(scans[0].select(MEASURED).to_pydict())):
        with pytest.raises(psloc.InputError, match="--like"):
            psloc.read(table)
    with pytest.raises(psloc.InputError, match="was not made from"):
        psloc.read(bare, like=runs[1])
    restored = psloc.read(bare, like=runs[0])
    assert (psloc.info(restored)["level"], conditions(restored).window_ns) == ("events", 300)
    assert psloc.info(psloc.classify(restored))["history"][-1]["settings"]["timing"]
    assert trigger_rate(restored) == pytest.approx(trigger_rate(runs[0]), rel=0.002)


@pytest.mark.parametrize("ending", ["csv", "root"])
def test_export_and_import_again_changes_nothing(tmp_path, raw, runs, scans, ending):
    tables = (psloc.read(runs), scans[0], psloc.simulate("Na22", 5000, seed=1), psloc.read(raw[0]))
    for index, table in enumerate(tables):
        back = psloc.read(psloc.export(table, tmp_path / f"{index}.{ending}"))
        assert back.equals(table)
        before, after = (psloc.info(one) for one in (table, back))
        assert all(before[key] == after[key] for key in ("level", "detector", "source", "decay", "unmeasured"))
        assert conditions(table) == conditions(back)


def test_an_edited_export_is_not_taken_on_trust(tmp_path, runs):
    path = psloc.export(runs[0].slice(0, 2000), tmp_path / "events.csv")
    frame = pd.read_csv(path)
    frame[frame.event % 2 == 0].to_csv(path, index=False, sep=";")
    with pytest.raises(psloc.InputError, match=r"--like .*events\.csv\.psloc\.json"):
        psloc.read(path)
    back = psloc.read(path, like=f"{path}.psloc.json")
    assert conditions(back).window_ns == 300
    assert back["time_ns"].equals(every_other(runs[0].slice(0, 2000))["time_ns"])


def test_the_activity_is_that_of_the_source_however_its_events_are_joined_or_chosen(scans, monkeypatch):
    monkeypatch.setattr("psloc.analyses.pet.imager.LEAST_DECAYS", 60_000)
    monkeypatch.setattr("psloc.analyses.pet.reconstruction.hot_spots", lambda *_: [])
    true = conditions(scans[0]).activity_bq
    for table in (psloc.read(scans), every_other(scans[0])):
        assert psloc.image(table, **IMAGE).results["total"] == pytest.approx(true, rel=0.05)


def test_a_clock_that_the_user_moved_changes_no_share(scans):
    def moved(table, by_ps):
        index = table.column_names.index("time_ps")
        return table.set_column(index, "time_ps", pa.array(column(table, "time_ps") + by_ps))

    frame = scans[0].slice(len(scans[0]) // 2)
    for table in (frame, every_other(frame)):
        from_zero = moved(table, -column(frame, "time_ps")[0])
        assert kept(Dataset(from_zero)).shares == [pytest.approx(len(table) / len(frame), abs=0.002)]
    # Moved to follow the first, the second scan decays from the first's start.
    both = Dataset(psloc.read([scans[0], moved(scans[1], 10**12)]))
    times = [part for chunk in both.chunks() for part in clocked(chunk, both.provenance.runs)]
    found = scan_time(times, both.provenance.runs, [1, 1], half_life_s=1)
    alone = 1 - 0.5 ** (found.seconds / 2)
    assert found.decays_per_bq == pytest.approx(1.5 * alone / np.log(2), rel=0.01)


def test_runs_whose_clocks_were_laid_end_to_end_give_no_activity():
    time_s = np.tile(np.repeat(np.arange(1000) / 100, 2), 2)
    hits = {"run": np.repeat([0, 1], 2000), "crystal": [0, 195] * 2000, "energy_kev": [511.0] * 4000}
    table = pa.table(hits | {"time_s": time_s, "z_mm": [0.0] * 4000})
    events = psloc.read(table, detector="kapae-pet", source="O15", level="events")
    with pytest.raises(psloc.InputError, match="end to end"):
        psloc.image(events, **IMAGE)


def test_a_scan_that_can_not_be_corrected_is_refused(scans):
    scan, hits = scans[0], hits_of(scans[0])
    deposits = psloc.simulate("mouse", 2e4, detector="kapae-pet", seed=1)
    for table, cause in (
        (scan.filter(hits.sum(hits.energy_kev) > 800), "mean energy has changed"),
        (scan.filter(hits.sum(hits.z_mm) > 0), "mean z has changed"),
        (scan.filter(column(scan, "true_x_mm") > 0), "mean x has changed"),
        (psloc.digitize(every_other(deposits)), "before it was digitised"),
        (pa.concat_tables(scans), "more events than its runs had"),
    ):
        with pytest.raises(psloc.InputError, match=cause):
            psloc.image(table, **IMAGE)
    pasted = pa.concat_tables(scans).replace_schema_metadata()
    pasted = pasted.set_column(0, "event", pa.array(np.arange(len(pasted))))
    with pytest.raises(psloc.InputError, match="clock starts again"):
        trigger_rate(psloc.read(pasted, level="events", detector="kapae-pet"))
    weaker = psloc.digitize(psloc.simulate("mouse", 2e4, detector="kapae-pet", seed=3), activity_bq=2e5)
    with pytest.raises(psloc.InputError, match="No one activity"):
        trigger_rate(psloc.read([scan, weaker]))


def test_a_calibrations_nuclide_is_not_the_scans(tmp_path):
    raw = psloc.export(psloc.simulate("N13", 3000, detector="kapae-pet", seed=1), tmp_path / "scan.BIN", seed=1)
    calibration = true_calibration("kapae-pet", "F18")
    with pytest.raises(psloc.InputError, match="give --nuclide"):
        psloc.image(psloc.read(raw, calibration=calibration), method="window")
    stated = Dataset(psloc.read(raw, calibration=calibration, source="N13")).provenance
    assert (stated.source.nuclide, stated.conditions.source_assumed) == ("N13", False)


def test_an_edited_detector_holds_beside_a_calibration(raw):
    calibration = true_calibration("kapae-aerogel", "Na22")
    edited = calibration.detector.model_dump()
    edited["readout"] |= {"time_sigma_ns": 5, "dead_crystals": [75]}
    edited["positronium"]["aerogel"]["ortho_lifetime_ns"] = 80
    events = psloc.read(raw[0], calibration=calibration, detector=edited)
    assert Dataset(events).provenance.detector == psloc.load_detector(edited)
    assert 75 not in hits_of(events).crystal
    edited["readout"]["energy_fwhm"] = 0.1
    with pytest.raises(psloc.InputError, match=r"contradicts .* readout\.energy_fwhm is 0\.1"):
        psloc.read(raw[0], calibration=calibration, detector=edited)


def test_a_table_of_the_first_release_keeps_its_conditions(runs):
    old = runs[0].replace_schema_metadata({"psloc": runs[0].schema.metadata[b"psloc"]})
    for table in (old, psloc.read([old, runs[1]])):
        assert (conditions(table).window_ns, conditions(table).calibrated) == (300, True)


def test_zeros_in_a_file_are_refused(tmp_path):
    path = psloc.digitize(psloc.simulate("F18", 5000, seed=1), tmp_path / "events.parquet", seed=1)
    sound = path.read_bytes()
    for start in range(0, len(sound) - 4096, 7001):
        path.write_bytes(sound[:start] + bytes(4096) + sound[start + 4096 :])
        try:
            assert Dataset(path).read().equals(pq.read_table(pa.BufferReader(sound)))
        except psloc.InputError as error:
            assert "events.parquet" in str(error)


@settings(max_examples=150)
@given(
    data=st.data(),
    value=st.sampled_from([None, -1, 0, 10**30, 0.5, "x", [], {}, [[0] * 6], [[9, 0, 0, 9, 0, 1]], "time_ps"]),
)
def test_damaged_conditions_give_no_traceback(scans, data, value):
    some = scans[0].slice(0, 50)
    stated = json.loads(some.schema.metadata[b"psloc.conditions"])
    target = data.draw(st.sampled_from([stated, stated["runs"][0], stated["runs"][0]["sums"]]))
    target[data.draw(st.sampled_from(sorted(target)))] = value
    damaged = some.replace_schema_metadata(some.schema.metadata | {b"psloc.conditions": json.dumps(stated)})
    for use in (psloc.info, trigger_rate, lambda table: psloc.read([table, scans[1].slice(0, 50)])):
        with contextlib.suppress(psloc.InputError):
            assert use(damaged)


def test_runs_that_continue_one_another_are_one_run():
    halves = [psloc.simulate("mouse", 5000, detector="kapae-pet", seed=1, first_event=first) for first in (0, 5000)]
    whole = psloc.digitize(psloc.simulate("mouse", 10_000, detector="kapae-pet", seed=1), seed=1)
    assert psloc.digitize(psloc.read(halves), seed=1).equals(whole)
    assert Dataset(psloc.read(halves)).last_event() == 9999
    lit = psloc.read(halves).filter(np.diff(hits_of(psloc.read(halves)).offsets) > 0)
    assert len(lit) < 9900
    assert conditions(psloc.digitize(lit)).kept_before == 1


STEPS = st.sampled_from(["join", "split", "thin", "frame", "shuffle", "pandas", "bare", "csv", "root", "parts"])
_NAMES = itertools.count()


def after(step, table, other, random, folder):
    path = folder / f"{next(_NAMES)}.{step}"
    if step == "join":
        return psloc.read([table, other])
    if step == "split":
        chosen = random.random(len(table)) < 0.5
        return psloc.read([table.filter(chosen), table.filter(~chosen)])
    if step == "thin":
        return table.filter(random.random(len(table)) < random.uniform(0.5, 0.9))
    if step == "frame":
        time = column(table, "time_ps")
        return table.filter((time < np.quantile(time, 0.3)) | (time > np.quantile(time, random.uniform(0.4, 0.6))))
    if step == "shuffle":
        return table.take(random.permutation(len(table)))
    if step == "pandas":
        table.to_pandas().query("~pile_up").to_parquet(path)
        return psloc.read(path)
    if step == "bare":
        return psloc.read(table.replace_schema_metadata(), like=table)
    if step == "parts":
        return Dataset(psloc.read(table, path, parts=True)).read()
    return psloc.read(psloc.export(table, path))


@pytest.fixture(scope="module")
def answers_at_first(runs, tmp_path_factory):
    return answers(psloc.read(runs))


def answers(table):
    """The longest lifetime with its error, the share of three photons, and the rate that gives the activity."""
    longest = psloc.lifetime(table)["components"][-1]
    share = np.nanmean(column(psloc.classify(table), "p_three_photon"))
    return longest["lifetime_ns"], longest["lifetime_ns_error"], share, trigger_rate(table)


@settings(max_examples=12)
@given(steps=st.lists(STEPS, min_size=2, max_size=5), seed=st.integers(0, 1000))
def test_any_chain_of_steps_gives_the_same_answers_or_a_refusal(runs, answers_at_first, tmp_path_factory, steps, seed):
    table, random, folder = runs[0], np.random.default_rng(seed), tmp_path_factory.mktemp("chain")
    for done, step in enumerate(steps):
        if step == "join" and "join" in steps[:done]:
            with pytest.raises(psloc.InputError, match="the same events"):
                after(step, table, runs[1], random, folder)
        else:
            table = after(step, table, runs[1], random, folder)
    lifetime, error, share, rate = answers(table)
    assert lifetime == pytest.approx(answers_at_first[0], abs=4 * error)
    assert share == pytest.approx(answers_at_first[2], abs=4 * 0.4 / len(table) ** 0.5)
    assert rate == pytest.approx(answers_at_first[3], rel=0.02)
