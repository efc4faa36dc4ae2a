import psloc
from psloc.analyses.pet import spots
from psloc.analyses.pet.spots import DECAYS


def test_a_spot_that_is_still_moving_is_marked(monkeypatch):
    """The same fit, from the image's own guess and from one that is a thousand times too bright."""
    fitted, candidates = [], spots.candidates

    def too_bright(*given):
        guesses, without = candidates(*given)
        guesses[:, DECAYS] *= 1000
        return guesses, without

    def twice(*given):
        fitted.append(spots.hot_spots(*given))
        monkeypatch.setattr(spots, "candidates", too_bright)
        return spots.hot_spots(*given)

    monkeypatch.setattr(
        "psloc.analyses.pet.reconstruction.hot_spots", lambda *given: fitted.append(twice(*given)) or []
    )
    point = {"regions": [{"shape": "sphere", "diameter_mm": 6}, {"shape": "point", "activity_bq": 1e4}]}
    psloc.image(psloc.run("digitize", point, 1e4, seed=1), method="window", voxel_mm=(2, 2, 4), updates=8, threads=1)
    good, bad = fitted
    assert (len(good), spots.failure_of(good)) == (1, None)
    assert "did not converge" in spots.failure_of(bad)
