"""A fit that does not describe its data says so, and a good one passes however large its sample."""

import numpy as np
import pytest

import psloc
from psloc.analyses.pet import peaks, spots
from psloc.analyses.pet.peaks import DECAYS
from psloc.analyses.positronium.asymmetry.asymmetry import failure_of
from psloc.analyses.positronium.classify.share import EDGES, binned, fit_share
from psloc.analyses.positronium.selection import Selection
from psloc.data.dataset import Dataset

BINS = np.arange(len(EDGES) - 1)


def peak(centre):
    shape = np.exp(-0.5 * ((BINS - centre) / 3) ** 2)
    return shape / shape.sum()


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


@pytest.mark.parametrize(
    ("value", "error", "fails"),
    [(0.75, 1e-4, False), (-0.8, 1e-4, False), (3, 2, False), (5.5, 0.7, True), (-2, 0.1, True), (np.nan, 1, True)],
)
def test_a_coefficient_beyond_physics_fails(value, error, fails):
    failure = failure_of(value, error, 0.1)
    assert bool(failure) == fails
    assert str(abs(value)) not in (failure or "")


def test_a_spot_that_is_still_moving_is_marked(monkeypatch):
    """The same fit, from the image's own guess and from one that is a thousand times too bright."""
    fitted, candidates = [], peaks.candidates

    def too_bright(*given):
        guesses, without = candidates(*given)
        guesses[:, DECAYS] *= 1000
        return guesses, without

    def twice(*given):
        fitted.append(spots.hot_spots(*given))
        monkeypatch.setattr(peaks, "candidates", too_bright)
        return spots.hot_spots(*given)

    monkeypatch.setattr(
        "psloc.analyses.pet.reconstruction.hot_spots", lambda *given: fitted.append(twice(*given)) or []
    )
    point = {"regions": [{"shape": "sphere", "diameter_mm": 6}, {"shape": "point", "activity_bq": 1e4}]}
    psloc.image(psloc.run("digitize", point, 1e4, seed=1), method="window", voxel_mm=(2, 2, 4), updates=8, threads=1)
    good, bad = fitted
    assert (len(good), spots.failure_of(good)) == (1, None)
    assert "did not converge" in spots.failure_of(bad)
