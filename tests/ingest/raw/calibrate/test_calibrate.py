"""A calibration that has failed says why, and gives no file."""

import functools
import json

import numpy as np
import pytest
from helpers import DATA

import psloc
from psloc.core.errors import FitError
from psloc.data.dataset import Dataset
from psloc.engines.experiment import Experiment
from psloc.ingest.raw.calibrate import gains, measure
from psloc.ingest.raw.calibrate.templates import Templates
from psloc.ingest.raw.calibration import Calibration

STORED = DATA / "format-1" / "calibration.json"
SMALL = Calibration.load(STORED).detector.with_readout(gain_spread=0.0)
TRIGGER = 32


@pytest.fixture(scope="module")
def calibrate():
    """With few simulated decays, and each source's templates made only once."""
    simulate = functools.cache(functools.partial(measure.Templates, threads=1, decays=300_000))
    shapes, smeared = {}, gains.smeared

    def smeared_once(true, sigma_kev):
        if (key := true.tobytes()) not in shapes:
            shapes[key] = smeared(true, sigma_kev)
        return shapes[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measure, "Templates", lambda experiment, *_, **__: simulate(experiment))
        patch.setattr(gains, "smeared", smeared_once)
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
    assert list(json.loads((folder / "results.json").read_text())) == ["records", "readout"]
    with pytest.raises(FitError, match=r"seems to clip.*report\.html") as refusal:
        calibrate(saved(changed(runs.long, lambda energy: energy.clip(0, 2560))), folder, force=True)
    assert refusal.value.results == json.loads((folder / "results.json").read_text())
    assert sum(refusal.value.results.channels.values()) == TRIGGER + 1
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
    found = [one.gain for one in calibrate(saved(records)).channels]
    np.testing.assert_allclose(found, [4] * TRIGGER + [20], rtol=0.05)


def test_an_import_knows_whether_its_run_is_the_calibrated_one(runs, saved, calibrate):
    calibration = calibrate(saved(runs.long))
    by_channel = [runs.long[runs.long["channel"] == channel] for channel in range(TRIGGER + 1)]
    events = [psloc.read(saved(*parts), calibration=calibration) for parts in (by_channel, [runs.one])]
    assert [Dataset(table).provenance.conditions.source_assumed for table in events] == [False, True]


def test_only_crystals_that_a_symmetry_makes_alike_share_a_template():
    def kinds(position_mm):
        return Templates(Experiment.of(SMALL, "Na22", position_mm), 1, 1000).kind[SMALL.geometry.numbers]

    # The corners, the edges and the caps of 4 × 4 bars. Off the centre, only the mirror in z is left.
    assert sorted(np.unique_counts(kinds((0, 0, 0))).counts) == [4, 8, 8]
    assert sorted(np.unique_counts(kinds((1, 0.5, 0))).counts) == [1] * 12 + [2] * 4
