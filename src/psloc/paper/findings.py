"""The paper's published figures, and tests of its four findings on our events."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from psloc.analyses.locate.scores import Columns, rmse_ratio, score, squared_errors
from psloc.report.page import with_error
from psloc.report.style import isotope

# The XY RMSE in mm with the ">2σ" cut, from Jegal et al. (2022).
PUBLISHED = {"Na22": {"kmeans": 9.42, "cnn": 4.19}, "F18": {"kmeans": 8.49, "cnn": 3.93}}
PUBLISHED_RATIO = 2.2

# By cut and by method, the scored columns of one source.
Scored = Mapping[str, Mapping[str, Columns]]


def cnn_beats_kmeans(scored: Scored) -> tuple[bool, str]:
    """Holds if the ratio is within 10% of the published one, or within two standard errors of that."""
    errors = {method: squared_errors(columns) for method, columns in scored["upper"].items()}
    ratio, error = rmse_ratio(errors["kmeans"], errors["cnn"])
    over_centre = with_error(*rmse_ratio(errors["centre"], errors["cnn"]))
    words = (
        f"the CNN is {with_error(ratio, error)} times better than k-means, and {over_centre} times better than the "
        "centre"
    )
    return abs(ratio - PUBLISHED_RATIO) < 0.1 * PUBLISHED_RATIO + 2 * error, words


def rmse_falls(scored: Scored) -> tuple[bool, str]:
    """Holds if it falls overall, and no widening raises it, each by two standard errors."""
    scores = [score(by_method["cnn"]) for by_method in scored.values()]

    def rise(before: Mapping[str, Any], after: Mapping[str, Any]) -> float:
        return (after["rmse_mm"] - before["rmse_mm"]) / np.hypot(before["error_mm"], after["error_mm"])

    holds = rise(scores[0], scores[-1]) < -2 and all(rise(*pair) < 2 for pair in pairwise(scores))
    return holds, " → ".join(f"{row['rmse_mm']:.2f}" for row in scores) + " mm"


def side_peak(residual: np.ndarray) -> tuple[float, float]:
    """Where |residual| rises most above the valley before it, between 4 and 10 mm, and by how many standard errors."""
    edges = np.arange(0, 10.1, 0.5)
    counts = np.histogram(abs(residual), edges)[0]
    valley = np.minimum.accumulate(counts)
    rise = ((counts - valley) / np.sqrt(np.maximum(counts + valley, 1)))[edges[:-1] >= 4]
    return float(4.25 + 0.5 * rise.argmax()), float(rise.max())


def narrow_cuts_have_side_peaks(scored: Scored) -> tuple[bool, str]:
    """Holds if both narrow cuts have a peak of three standard errors between 5 and 7.5 mm."""
    holds, words = True, []
    for cut, name in (("1sigma", "±1σ"), ("2sigma", "±2σ")):
        columns = scored[cut]["cnn"]
        place, rise = side_peak(np.concatenate([columns[f"{axis}_mm"] - columns[f"true_{axis}_mm"] for axis in "xy"]))
        holds &= rise > 3 and 5 < place < 7.5
        words.append(f"{name} peaks at {place:g} mm ({rise:.0f} standard errors)" if rise > 3 else f"{name} has none")
    return holds, ", ".join(words)


def positrons_pile_up(scored: Scored) -> tuple[bool, str]:
    """Holds if the half millimetre at the walls has three times the density of the cavity inside it."""
    columns = scored["none"]["centre"]
    radius = np.maximum(abs(columns["true_x_mm"]), abs(columns["true_y_mm"]))
    wall, inside = np.mean((radius >= 7.5) & (radius < 8)), np.mean(radius < 7.5)
    area = 1 - (7.5 / 8) ** 2
    return wall / area > 3 * inside / (
        1 - area
    ), f"{wall:.0%} stop between 7.5 and 8 mm, which is {area:.0%} of the area"


FINDINGS = {
    "The CNN is 2.2 times better than k-means": cnn_beats_kmeans,
    "The RMSE falls as the cut widens": rmse_falls,
    "The narrow cuts give side peaks between 5 and 7.5 mm": narrow_cuts_have_side_peaks,
    "Annihilation points pile up on the cavity's walls": positrons_pile_up,
}


def check_findings(by_source: Mapping[str, Scored]) -> list[dict[str, Any]]:
    checked = []
    for claim, test in FINDINGS.items():
        outcomes = {isotope(source): test(scored) for source, scored in by_source.items()}
        held = [source for source, (holds, _) in outcomes.items() if holds]
        everywhere = len(held) == len(outcomes)
        checked.append(
            {
                "finding": claim,
                "holds": everywhere,
                "verdict": "Holds" if everywhere else f"Holds only for {', '.join(held)}" if held else "Does not hold",
                "measured": ". ".join(f"{source}: {words}" for source, (_, words) in outcomes.items()) + ".",
                "test": test.__doc__,
            }
        )
    return checked
