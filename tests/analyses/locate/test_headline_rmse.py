"""The RMSE of the shipped models is what docs/performance.md says, from what the repository itself holds."""

import pytest
from helpers import DATA

import psloc

# In mm, for the centre, the CNN and the posterior.
STATED = {"F18": (5.120, 3.544, 2.890), "Na22": (4.929, 3.796, 3.151)}
STATED_AREA68_MM2 = {"F18": 7.6, "Na22": 8.7}
# Made by: psloc simulate --engine geant4 --source F18 --events 5000 --decay 2gamma --seed 1
GEANT4_DEPOSITS = DATA / "geant4-F18.parquet"


def scores(events):
    return psloc.evaluate(psloc.locate(events, method="cnn"), psloc.locate(events))["rmse"]


@pytest.mark.parametrize("source", STATED)
def test_on_the_fast_engines_events(source):
    """Their statistical error is 0.3%."""
    rows = scores(psloc.run("digitize", source, 100_000, decay="2gamma", seed=1))
    assert [row["rmse_mm"] for row in rows] == pytest.approx(STATED[source], rel=0.012)
    assert rows[-1]["area68_mm2"] == pytest.approx(STATED_AREA68_MM2[source], rel=0.03)


def test_on_geant4s_events():
    """No model was trained on that engine. The statistical error is 1.4%."""
    rows = scores(psloc.digitize(GEANT4_DEPOSITS, seed=1))
    assert [row["rmse_mm"] for row in rows] == pytest.approx(STATED["F18"], rel=0.04)
    assert rows[-1]["region68_covered"] == pytest.approx(rows[-1]["region68_claimed"], abs=0.025)
