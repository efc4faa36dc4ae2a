import json
import pickle

import numpy as np
import pytest
from helpers import assert_mean, column

import psloc
from psloc.analyses.positronium.baselines import passing
from psloc.analyses.positronium.classify.share import EDGES, binned, fit_share
from psloc.analyses.positronium.selection import Selection
from psloc.data.dataset import Dataset

BINS = np.arange(len(EDGES) - 1)


def peak(centre):
    shape = np.exp(-0.5 * ((BINS - centre) / 3) ** 2)
    return shape / shape.sum()


@pytest.mark.parametrize("timing", [False, True])
def test_the_classifier_is_calibrated_and_selects(aerogel_events, timing):
    found = psloc.classify(aerogel_events, timing=timing)
    known = (column(found, "true_photons") > 0) & np.isfinite(column(found, "p_three_photon"))
    p, is_three = column(found, "p_three_photon")[known], column(found, "true_photons")[known] == 3
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1.1)):
        chosen = (p >= low) & (p < high)
        assert abs(is_three[chosen].mean() - p[chosen].mean()) < 0.02 + 2 / np.sqrt(chosen.sum())
    assert (passing(p, is_three, np.array([0.5, 0.8])) < ([0.002, 0.005] if timing else [0.015, 0.1])).all()


def test_the_prior_moves_the_odds(aerogel_events):
    even, rare = (
        column(psloc.classify(aerogel_events.slice(0, 500), three_photon_share=s, timing=False), "p_three_photon")
        for s in (0.5, 0.01)
    )
    np.testing.assert_allclose(rare, even / (even + 99 * (1 - even)), rtol=2e-3)


def test_the_report_fits_the_share_and_beats_the_baselines(aerogel_events, tmp_path):
    found = psloc.classify(aerogel_events, timing=False, report=tmp_path / "report", seed=1)
    results = json.loads((tmp_path / "report" / "results.json").read_text())
    truth = np.mean(column(found, "true_photons")[np.isfinite(column(found, "p_three_photon"))] == 3)
    assert abs(results["three_photon_share"] - truth) < 4 * results["error"] < 0.01
    learned, box, line = (at["80"][0] for at in results["passing"].values())
    assert 3 * learned < min(box, line)


def test_the_share_fit_has_honest_errors():
    random, two, three = np.random.default_rng(0), np.geomspace(1, 0.01, 20), np.geomspace(0.05, 1, 20)
    two, three = two / two.sum(), three / three.sum()
    fits = [
        fit_share(*(random.poisson(5000 * shape) for shape in (0.8 * two + 0.2 * three, two, three)))
        for _ in range(400)
    ]
    pulls = np.array([(fit.share - 0.2) / fit.error for fit in fits])
    assert_mean(pulls, 0)
    assert_mean(pulls**2, 1)


@pytest.mark.parametrize("events", [0, 5, 100, 10**4, 10**9])
@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_a_nearly_right_sample_of_any_size_passes(events, share):
    random, mixture = np.random.default_rng(events), (1 - share) * peak(8.1) + share * peak(15.9)
    for _ in range(10):
        two, three = random.poisson(4e5 * peak(8)), random.poisson(500 * peak(16))
        assert fit_share(random.poisson(events * mixture), two, three).failure is None


def test_a_sample_that_is_neither_kind_fails():
    found = fit_share(np.random.default_rng(0).poisson(2000 * peak(12)), 1e5 * peak(8), 1e5 * peak(16))
    assert "no mixture" in found.failure


def test_a_time_resolution_that_is_not_as_stated_fails_the_share():
    def answers(seed, **readout):
        detector = psloc.load_detector("kapae-cpt")
        events = Dataset(psloc.stream("Na22", 30_000, detector=detector.with_readout(**readout), seed=seed)).read()
        stated = Selection(Dataset(psloc.stream("Na22", 1, detector=detector)), None, None)
        return stated.ratio(events.combine_chunks().to_batches()[0]), events["true_photons"].to_numpy()

    ratio, photons = answers(1)
    templates = [binned(ratio[photons == count]) for count in (2, 3)]
    assert fit_share(binned(answers(2, gain_spread=0.03)[0]), *templates).failure is None
    assert fit_share(binned(answers(2, time_sigma_ns=5.0)[0]), *templates).failure


def test_a_failed_share_is_a_result_that_says_so(aerogel_events, tmp_path, monkeypatch):
    monkeypatch.setattr("psloc.analyses.positronium.classify.report.DECAYS", (20_000, 20_000))
    monkeypatch.setattr("psloc.analyses.positronium.classify.share.MOST_MISFIT", -1)
    with pytest.raises(psloc.FitError, match="no mixture") as failure:
        psloc.classify(aerogel_events.slice(0, 2000), report=tmp_path / "report", seed=1)
    result = pickle.loads(pickle.dumps(failure.value)).results
    stored = json.loads((tmp_path / "report/results.json").read_text())
    assert (list(result), result.three_photon_share) == (list(stored), stored["three_photon_share"])
    assert len(repr(result)) < 160
    shown = result._repr_html_()
    assert all(text in shown for text in ("<th>At 80% efficiency", "<p>Failed fit: the fit of", "<img"))
    assert "Failed fit: Three photons" in (tmp_path / "report/report.html").read_text()


def test_timing_needs_times(events):
    with pytest.raises(psloc.InputError, match="has no times"):
        psloc.classify(events, timing=True)
