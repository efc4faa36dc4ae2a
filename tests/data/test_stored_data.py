"""Files that a release wrote open, whole, in every later one."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import DATA, assert_same_hits, column
from safetensors import safe_open

import psloc
from psloc.data.dataset import Dataset
from psloc.data.provenance import Step
from psloc.ingest.raw.calibration import Calibration
from psloc.models.card import Model, Seen, was_seen

FIRST = DATA / "format-1"
# Each table's level, its rows, and the origin that 0.1.0 gave it.
TABLES = {
    "events.parquet": ("events", 300, "1c425ee6facdc7cc"),
    "positions.parquet": ("positions", 300, "1c425ee6facdc7cc"),
    "phantom.parquet": ("events", 265, "4055cf1a64befc75"),
    "deposits.parquet": ("deposits", 100, "0d54b4a13e11f60c"),
    "parts": ("events", 482, "782eb7c3d8076303"),
    "parts-positions.parquet": ("positions", 482, "782eb7c3d8076303"),
    "run.parquet": ("events", 143, "e6a8c50271ea8251"),
}
# Each model, the events that it was trained on, and what it answered for them.
MODELS = {
    "posterior.safetensors": ("events.parquet", "positions.parquet"),
    "cnn.safetensors": ("parts", "parts-positions.parquet"),
}


def as_stated(description):
    """Without the keys that a later release has added."""
    return description.model_dump(mode="json", exclude_unset=True)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_opens_whole(name):
    (level, rows, _), stored = TABLES[name], pq.read_table(FIRST / name)
    data = Dataset(FIRST / name, level)
    assert psloc.info(FIRST / name)["tables"] == {level: rows}
    assert data.read().to_pydict() == stored.to_pydict()
    assert as_stated(data.provenance) == json.loads(stored.schema.metadata[b"psloc"])


def test_the_conditions_come_from_the_history():
    run, phantom = (psloc.info(FIRST / name)["conditions"] for name in ("run.parquet", "phantom.parquet"))
    assert (run["window_ns"], run["calibrated"], phantom["calibrated"]) == (500, True, False)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_keeps_its_origin(name):
    """A model knows its training events by this hash, and marks none of them if it changes.

    It covers the keys of the detector and the source that differ from their defaults. If this fails after a change to
    those descriptions, make `Provenance.origin` give the old values again. Never change the values here.
    """
    assert Dataset(FIRST / name).provenance.origin == TABLES[name][2]


@pytest.mark.parametrize("name", ["events.parquet", "parts"])
def test_the_same_simulation_has_the_same_origin(name):
    """A phantom's also depends on its activity, which is found by trial where its regions overlap."""
    then = Dataset(FIRST / name).provenance
    options = {"detector": then.detector, "decay": then.decay, "cpt": then.history[0].settings["cpt"], "seed": 1}
    assert Dataset(psloc.simulate(then.source, 10, **options)).provenance.origin == TABLES[name][2]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_opens_whole(name):
    model = Model.load(FIRST / name)
    with safe_open(FIRST / name, "np") as stored:
        assert as_stated(model.card) == json.loads(stored.metadata()["psloc"])
        assert sorted(model.arrays) == sorted(stored.keys())
        for key, values in model.arrays.items():
            np.testing.assert_array_equal(values, stored.get_tensor(key), strict=True)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_answers_and_marks_its_events_as_it_did(name):
    events, positions = MODELS[name]
    now, then = psloc.locate(FIRST / events, method=FIRST / name), pq.read_table(FIRST / positions)
    assert now.column_names == then.column_names
    assert now["in_training"].equals(then["in_training"])
    assert column(now, "in_training").mean() == pytest.approx(0.7, abs=0.05)
    # Machines differ in their precision.
    for key in {"x_mm", "y_mm", "z_mm", "sigma_x_mm"} & set(then.column_names):
        np.testing.assert_allclose(column(now, key), column(then, key), atol=0.15)


def test_a_model_marks_no_event_of_another_seed():
    then = Dataset(FIRST / "events.parquet").provenance
    others = psloc.digitize(psloc.simulate("F18", 300, decay=then.decay, seed=2), seed=1)
    found = psloc.locate(others, method=FIRST / "posterior.safetensors")
    assert "in_training" not in found.column_names or not column(found, "in_training").any()


def test_a_model_marks_its_events_when_their_run_is_imported_again():
    then = Dataset(FIRST / "run.parquet").provenance
    now = Dataset(psloc.read(FIRST / "raw/run.bin", calibration=FIRST / "calibration.json", window_ns=500)).provenance
    seen = Seen(origin=then.origin, first_event=0, last_event=99)
    card, event = Model.load(FIRST / "cnn.safetensors").card.model_copy(update={"seen": seen}), np.arange(200)
    assert 60 < was_seen(card, now, event).sum() == was_seen(card, then, event).sum() < 80


def test_a_model_marks_its_events_when_their_run_is_imported_again_and_joined_to_another():
    then = Dataset(FIRST / "run.parquet").provenance
    now = psloc.read(FIRST / "raw/run.bin", calibration=FIRST / "calibration.json", window_ns=500)
    stated = Dataset(now).provenance
    other = stated.model_copy(update={"history": (Step(command="import", inputs=("other.bin",)),)}).under(runs=())
    both = Dataset(psloc.read([now.replace_schema_metadata(other.metadata()), now]))
    seen = Seen(origin=then.origin, first_event=0, last_event=99)
    card = Model.load(FIRST / "cnn.safetensors").card.model_copy(update={"seen": seen})
    marked = was_seen(card, both.provenance, column(both.read(), "event"))
    assert not marked[: len(now)].any()
    np.testing.assert_array_equal(marked[len(now) :], was_seen(card, then, column(now, "event")))


def test_a_calibration_opens_whole_and_gives_the_events_that_it_did():
    path = FIRST / "calibration.json"
    assert as_stated(Calibration.load(path)) == json.loads(path.read_text())
    now, then = psloc.read(FIRST / "raw/run.bin", calibration=path, window_ns=500), pq.read_table(FIRST / "run.parquet")
    assert now.column_names == then.column_names
    assert_same_hits(now, then)
    for key in ("event", "time_ps", "pile_up"):
        assert now[key].equals(then[key])
    np.testing.assert_allclose(column(now, "trigger_kev"), column(then, "trigger_kev"), rtol=1e-6)
    np.testing.assert_allclose(*(table["time_ns"].combine_chunks().flatten() for table in (now, then)), atol=1e-3)
