"""The verdicts on the paper's four findings: no on made-up events that lack them, and yes on simulated ones."""

import numpy as np
import pytest
from helpers import column

import psloc
from psloc.paper.findings import check_findings

CUTS = ("1sigma", "2sigma", "upper", "none")
RATIO, FALLS, SIDE_PEAKS, WALLS = range(4)
EVENTS = 20_000


def made_up(ratio=2.2, rmse_mm=(5, 4.5, 4, 3.5), peaks_mm=(6.25, 6.25), on_walls=0.6):
    """One source's scored columns, by cut and method. With the defaults, every finding holds."""
    random = np.random.default_rng(0)
    truth = random.uniform(-7.5, 7.5, (2, EVENTS))
    truth[0, : round(on_walls * EVENTS)] = 7.75

    def columns(found):
        return {"x_mm": found[0], "y_mm": found[1], "true_x_mm": truth[0], "true_y_mm": truth[1]}

    scored = {}
    for cut, rmse, peak in zip(CUTS, rmse_mm, (*peaks_mm, None, None), strict=True):
        residual = random.normal(0, 1, truth.shape)
        in_peak = np.arange(EVENTS) % 10 == 0 if peak else np.zeros(EVENTS, bool)
        residual[:, in_peak] = (peak or 0) + 0.2 * residual[:, in_peak]
        left = rmse**2 * residual.size - np.square(residual[:, in_peak]).sum()
        residual[:, ~in_peak] *= np.sqrt(left / np.square(residual[:, ~in_peak]).sum())
        found = {"centre": 0 * truth, "kmeans": truth + random.normal(0, ratio * rmse, truth.shape)}
        scored[cut] = {method: columns(points) for method, points in (found | {"cnn": truth + residual}).items()}
    return scored


def failing(by_source):
    return [index for index, row in enumerate(check_findings(by_source)) if not row["holds"]]


@pytest.mark.parametrize(
    ("changes", "fails"),
    [
        ({}, []),
        ({"ratio": 2.0}, []),
        ({"ratio": 2.4}, []),
        ({"ratio": 1.9}, [RATIO]),
        ({"ratio": 2.5}, [RATIO]),
        ({"rmse_mm": (5, 4, 4.01, 3.5)}, []),
        ({"rmse_mm": (4, 4, 4, 3.98)}, [FALLS]),
        ({"rmse_mm": (3.5, 4, 4.5, 5)}, [FALLS]),
        ({"rmse_mm": (5, 4, 4.2, 3.5)}, [FALLS]),
        ({"peaks_mm": (None, 6.25)}, [SIDE_PEAKS]),
        ({"peaks_mm": (6.25, None)}, [SIDE_PEAKS]),
        ({"peaks_mm": (4.75, 6.25)}, [SIDE_PEAKS]),
        ({"peaks_mm": (6.25, 7.75)}, [SIDE_PEAKS]),
        # The walls have 12% of the area, so three times the density is 29% of the points.
        ({"on_walls": 0.31}, []),
        ({"on_walls": 0.27}, [WALLS]),
    ],
    ids=str,
)
def test_a_finding_holds_only_where_the_events_show_it(changes, fails):
    assert failing({"F18": made_up(**changes)}) == fails


def test_a_finding_must_hold_for_both_sources():
    rows = check_findings({"Na22": made_up(ratio=1.5, on_walls=0), "F18": made_up(on_walls=0)})
    assert [row["verdict"] for row in rows] == ["Holds only for ¹⁸F", "Holds", "Holds", "Does not hold"]
    assert [row["holds"] for row in rows] == [False, True, True, False]


def scored_on(events, cut, cnn):
    """Each method's columns, for the events that all of them place and that the CNN has not seen."""
    methods = {"centre": "centre", "kmeans": "kmeans", "cnn": cnn}
    found = {name: psloc.locate(events, method=method, cut=cut) for name, method in methods.items()}
    kept = np.isfinite(column(found["cnn"], "x_mm") + column(events, "true_x_mm"))
    if "in_training" in found["cnn"].column_names:
        kept &= ~column(found["cnn"], "in_training")
    keys = ("x_mm", "y_mm", "true_x_mm", "true_y_mm")
    return {name: {key: column(table, key)[kept] for key in keys} for name, table in found.items()}


def test_three_findings_show_after_a_short_training(events):
    """The factor of 2.2 needs a fully trained CNN."""
    options = {"model": "cnn", "epochs": 2, "try_faults": False, "seed": 1, "threads": 1}
    scored = {cut: scored_on(events, cut, psloc.train(events, cut=cut, **options)) for cut in CUTS}
    assert set(failing({"F18": scored})) <= {RATIO}


@pytest.mark.parametrize("source", ["F18", "Na22"])
def test_the_shipped_cnn_beats_kmeans_as_published(source):
    events = psloc.run("digitize", source, 20_000, decay="2gamma", seed=1)
    assert RATIO not in failing({source: made_up() | {"upper": scored_on(events, "upper", "cnn")}})
