"""Lutetium's own decays among those that are laid out in time."""

import numpy as np
import pyarrow as pa
import pytest
from helpers import column, hits_of
from readout.made import ARRAY, ring

import psloc
from psloc.analyses.pet.corrections import _at_rate
from psloc.core.columns import with_columns
from psloc.data.dataset import Dataset
from psloc.data.kept import kept
from psloc.data.provenance import METADATA_KEY, Provenance, Step, from_texts
from psloc.data.running.execution import Execution
from psloc.data.running.jobs import Target
from psloc.data.runs import decay_numbers
from psloc.engines.engine import Engine
from psloc.engines.experiment import Experiment
from psloc.readout import intrinsic
from psloc.readout.digitiser import Digitiser
from psloc.readout.timeline import Activity

# Long gates and a wide window, so that pile-up and randoms show in a short run of a small ring.
READOUT = {"sum": "block", "energy_fwhm": 0.12, "window_kev": [350, 650], "integration_ns": 10_000}
DETECTOR = ring(material="LSO", coincidence_ns=4000, dead_time_ns=10_000, **READOUT)
BALL = {"regions": [{"shape": "sphere", "diameter_mm": 10, "activity_bq": 2e4}]}


@pytest.fixture(scope="module", autouse=True)
def small_pool():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intrinsic, "POOL_DECAYS", 1 << 16)
        yield
    intrinsic._pools.cache_clear()


@pytest.fixture(scope="module")
def scan():
    deposits = psloc.simulate(BALL, 140_000, detector=DETECTOR, seed=3, first_event=777)
    return deposits, psloc.digitize(deposits, seed=3, threads=1)


def counts(events, is_own):
    """Events of the source alone, of the source with something else, and of lutetium."""
    overlap = column(events, "true_overlap")
    return np.array([(~is_own & ~overlap).sum(), (~is_own & overlap).sum(), is_own.sum()])


def test_the_rates_are_those_of_a_merge_with_every_intrinsic_decay(scan):
    (deposits, events), engine = scan, Engine(Experiment.of(DETECTOR, "intrinsic"), 5)
    own_bq = engine.experiment.activity_bq
    own = engine(range(round(len(deposits) * own_bq / 2e4)))
    both = pa.concat_batches([*deposits.replace_schema_metadata().to_batches(), own])
    order = np.random.default_rng(1).permutation(len(both))
    both = with_columns(both.take(order), {"event": np.arange(len(both)), "is_own": order >= len(deposits)})
    merged = Digitiser(DETECTOR, 3, activity=Activity(2e4 + own_bq), source=engine.experiment.source)(both)
    due, found = counts(merged, column(merged, "is_own")), counts(events, column(events, "true_intrinsic"))
    assert (abs(found - due) < 4 * np.sqrt(2 * due)).all()
    without = psloc.digitize(deposits, seed=3, intrinsic=False)
    assert (abs(counts(without, np.zeros(len(without), bool)) - due) > 4 * np.sqrt(2 * due)).sum() >= 2


def test_their_events_have_numbers_and_truth_of_their_own(scan):
    events = scan[1]
    event, is_own = column(events, "event"), column(events, "true_intrinsic")
    assert len(np.unique(event)) == len(event)
    assert (event[is_own] < 0).all()
    assert np.isnan(column(events, "true_x_mm")[is_own]).all()
    assert not column(events, "true_photons")[is_own].any()
    assert (np.diff(decay_numbers(event)) >= 0).all()
    # One that comes before its block's first decay still has its number from that decay.
    early = np.diff(column(events, "time_ps"), prepend=0) < -1e6
    assert not (decay_numbers(event)[early] % 2048).any()
    # They are turned about the ring with their crystals.
    batch = events.combine_chunks().to_batches()[0]
    points = np.column_stack([batch[name].flatten() for name in ("x_mm", "y_mm", "z_mm")])
    np.testing.assert_array_equal(DETECTOR.geometry.crystal_at(points, 0.01) // 16, hits_of(events).crystal // 16)


def test_threads_parts_and_streams_change_nothing(scan, tmp_path):
    deposits, events = scan
    rechunked = pa.Table.from_batches(deposits.to_batches(max_chunksize=5000))
    assert events.equals(psloc.digitize(rechunked, seed=3, threads=2))
    stream = psloc.stream(BALL, 140_000, detector=DETECTOR, seed=3, first_event=777)
    folder = Dataset(stream.stored(Target(tmp_path / "parts", Execution(parts=True))))
    assert len(folder.paths) == 2
    assert events.equals(folder.read())
    assert [run.events for run in folder.provenance.runs] == [len(events)]


def test_runs_with_them_can_be_joined_and_cut(scan):
    first = scan[1]
    second = psloc.digitize(psloc.simulate(BALL, 20_000, detector=DETECTOR, seed=4), seed=3)
    both = psloc.read([first, second])
    assert len(np.unique(column(both, "event"))) == len(both)
    assert [run.events for run in Dataset(both).provenance.runs] == [len(first), len(second)]
    assert kept(Dataset(both.slice(len(first) // 2))).shares == [1, 1]
    assert kept(Dataset(both.take(np.arange(0, len(both), 2)))).shares == pytest.approx([0.5, 0.5], abs=0.01)
    with pytest.raises(psloc.InputError, match="own activity"):
        psloc.read([first, psloc.digitize(psloc.simulate(BALL, 5000, detector=DETECTOR, seed=4), intrinsic=False)])


def test_they_can_be_turned_off_in_all_arrays_or_in_one(cli):
    arrays = [ARRAY | {"material": "LSO", "centre_mm": [30, 0, z], "readout": {"intrinsic": z > 0}} for z in (-20, 20)]
    psloc.simulate(BALL, 3000, "deposits.parquet", detector={"arrays": arrays}, seed=1)
    events = psloc.digitize("deposits.parquet", seed=1)
    assert (hits_of(events.filter(events["true_intrinsic"])).z_mm > 0).mean() > 0.9
    assert psloc.info(events)["conditions"]["intrinsic"]
    cli("digitize deposits.parquet --no-intrinsic -o events.parquet")
    assert "true_intrinsic" not in Dataset("events.parquet").columns
    with pytest.raises(psloc.InputError, match="--no-intrinsic"):
        psloc.digitize("deposits.parquet", activity_bq=1, seed=1)


def test_as_a_source_they_come_at_their_own_rate_and_only_once():
    detector = ring("single", "LSO")
    events = psloc.digitize(psloc.simulate("intrinsic", 10_240, detector=detector, seed=1), seed=1)
    assert 10_100 < len(events) <= 10_240
    assert np.ptp(column(events, "time_ps")) / 1e12 == pytest.approx(10_240 / (295 * 0.192 * 320), rel=0.02)


def test_a_twin_scan_finds_the_sources_activity_beside_them():
    detector = ring(material="LSO")
    engine = Engine(Experiment.of(detector, BALL), 1)
    events = Digitiser(detector, 2, activity=Activity(3000))(engine(range(6144)))
    twin, share = _at_rate(engine, len(events) / (6144 / 3000), None)
    assert share < 0.2
    assert twin.digitise.timeline.activity.bq == pytest.approx(3000, rel=0.25)


def test_a_table_of_the_first_version_was_laid_out_without_them():
    steps = (Step(command="digitize", settings={"activity_bq": 1e5}),)
    made = Provenance(level="events", detector=psloc.load_detector({"crystals": {"material": "LYSO"}}), history=steps)
    assert not from_texts({METADATA_KEY: made.texts()[METADATA_KEY]}, "old").detector.readout.intrinsic
    assert from_texts(made.under(intrinsic=True).texts(), "new").detector.readout.intrinsic
