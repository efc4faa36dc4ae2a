"""No estimator reads the truth: its answer is the same, to the last bit, if the truth is removed or false."""

import json

import numpy as np
import pyarrow as pa
import pytest
from helpers import DATA

import psloc

BODY = {"shape": "cylinder", "diameter_mm": 20, "length_mm": 40, "activity_bq_per_ml": 2e4}
TUMOUR = {"shape": "sphere", "centre_mm": [4, -3, 6], "diameter_mm": 4, "activity_bq_per_ml": 1e6}


def truth_in(table):
    return [name for name in table.column_names if name.startswith("true_")]


def without_truth(table):
    """The C that the simulation states is truth too, and becomes 0."""
    stated = json.loads(table.schema.metadata[b"psloc"])
    stated["history"][0]["settings"]["cpt"] = 0.0
    metadata = table.schema.metadata | {b"psloc": json.dumps(stated)}
    return table.drop_columns(truth_in(table)).replace_schema_metadata(metadata)


def with_false_truth(table):
    """Each event gets the truth of one of the first 20, so that averages change too."""
    others = np.random.default_rng(0).integers(20, size=len(table))
    columns = {
        name: table[name].take(others) if name in truth_in(table) else table[name] for name in table.column_names
    }
    return pa.table(columns, metadata=table.schema.metadata)


def assert_ignores_truth(estimate, events, changes=(without_truth, with_false_truth)):
    """The slow estimators are tried only without truth, where any use of it fails or shows."""
    assert "true_x_mm" in truth_in(events)
    answer = estimate(events)
    for change in changes:
        np.testing.assert_equal(estimate(change(events)), answer)


def answers_in(table):
    return without_truth(table).to_pydict()


@pytest.fixture(scope="module")
def polarised():
    return psloc.run("digitize", "Na22", 30_000, detector="kapae-cpt", cpt=0.5, seed=1)


@pytest.mark.parametrize("method", ["centre", "kmeans", "cnn", "posterior"])
def test_locate(aerogel_events, method):
    def estimate(events):
        return answers_in(psloc.locate(events, method=method, regions=method == "posterior"))

    assert_ignores_truth(estimate, aerogel_events.slice(0, 1000))


def test_maps(aerogel_events):
    assert_ignores_truth(lambda events: tuple(psloc.maps(events)), aerogel_events.slice(0, 300))


@pytest.mark.parametrize("timing", [False, True])
def test_classify(polarised, timing):
    assert_ignores_truth(lambda events: answers_in(psloc.classify(events, timing=timing)), polarised.slice(0, 2000))


def test_the_three_photon_share(polarised, tmp_path):
    """The report's other curves are drawn from the truth, where there is any."""

    def estimate(events):
        psloc.classify(events, report=tmp_path / "report", seed=1, force=True)
        results = json.loads((tmp_path / "report" / "results.json").read_text())
        return [results[key] for key in ("three_photon_share", "error", "misfit")]

    assert_ignores_truth(estimate, polarised, [without_truth])


def test_lifetime(aerogel_events):
    assert_ignores_truth(lambda events: dict(psloc.lifetime(events, components=2)), aerogel_events)


def test_asymmetry(polarised):
    assert_ignores_truth(lambda events: dict(psloc.asymmetry(events, decays=1e5, seed=1)), polarised)


@pytest.mark.parametrize(
    ("method", "body"), [("learned", None), ("window", {"regions": [BODY]})], ids=["learned", "window"]
)
def test_image(method, body):
    def estimate(events):
        image = psloc.image(events, attenuation=body, method=method, voxel_mm=(2, 2, 4), updates=8)
        assert image.results["hot_spots"]
        return image.values, dict(image.results)

    assert_ignores_truth(estimate, psloc.run("digitize", {"regions": [BODY, TUMOUR]}, 30_000, seed=1), [without_truth])


def test_event_building():
    """A raw run has no truth, so `calibrate` sees none. An import only joins it to the events."""
    run, calibration, truth = (
        DATA / "format-1" / name for name in ("raw/run.bin", "calibration.json", "raw/run.truth.parquet")
    )
    joined = psloc.read(run, calibration=calibration, truth=truth)
    assert joined["true_x_mm"].null_count < len(joined) / 2
    assert answers_in(joined) == answers_in(psloc.read(run, calibration=calibration))
