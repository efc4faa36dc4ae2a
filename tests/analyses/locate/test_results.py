"""What `evaluate` and `maps` return, as data and as they are shown."""

import json
import pickle

import numpy as np
import pytest

import psloc


@pytest.fixture(scope="module")
def evaluation(events, tmp_path_factory):
    some, path = events.slice(0, 1000), tmp_path_factory.mktemp("positions") / "<i>.parquet"
    return psloc.evaluate(psloc.locate(some, path, method="kmeans"), psloc.locate(some))


def test_scores_are_typed_and_stay_plain_data(evaluation):
    centre, kmeans, posterior = evaluation.rmse
    assert posterior.rmse_mm == posterior["rmse_mm"] < centre.rmse_mm
    assert posterior.units["area68_mm2"] == "mm²"
    assert list(centre) == ["file", "source", "method", "cut", "inputs", "rmse_mm", "error_mm", "events"]
    assert kmeans.coverage is None and "coverage" not in kmeans
    assert json.loads(json.dumps(evaluation)) == evaluation


def test_without_a_model_the_picture_has_the_rmses(events):
    result = psloc.evaluate(psloc.locate(events.slice(0, 1000), method="kmeans"))
    assert [bar.get_width() for bar in result.figure().axes[0].patches] == [row.rmse_mm for row in result.rmse]


def test_an_evaluation_shows_itself(evaluation):
    assert len(repr(evaluation)) < 120 and "posterior" in repr(evaluation)
    assert "(baseline)" in str(evaluation) and "XY RMSE (mm)" in str(evaluation)
    html = pickle.loads(pickle.dumps(evaluation))._repr_html_()
    assert "<img" in html and "&lt;i&gt;.parquet" in html and "<i>" not in html


def test_maps_unpack_and_show_themselves(events):
    maps = pickle.loads(pickle.dumps(psloc.maps(events.slice(0, 20))))
    event, probability, x_edges_mm, y_edges_mm, elsewhere = maps
    assert probability.shape == (len(event), len(y_edges_mm) - 1, len(x_edges_mm) - 1)
    assert len(repr(maps)) < 50
    first = np.isfinite(elsewhere).argmax()
    assert maps.table()[0]["that cell's probability"] == f"{probability[first].max():.1%}"
    assert "<img" in maps._repr_html_()
    assert maps._replace(elsewhere=np.full(20, np.nan)).figure() is None
