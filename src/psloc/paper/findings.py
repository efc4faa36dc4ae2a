"""The paper's published figures, what we assume where it is silent, and tests of its four findings on our events."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from psloc.analyses.locate.evaluate import Columns, rmse_ratio, score, squared_errors
from psloc.analyses.locate.results import Score
from psloc.core.options import CUTS, Cut
from psloc.paper.result import CUT_NAMES, Finding
from psloc.report.result import with_error
from psloc.report.style import isotope

# The XY RMSE in mm with the ">2σ" cut, from Jegal et al. (2022).
PUBLISHED = {"Na22": {"kmeans": 9.42, "cnn": 4.19}, "F18": {"kmeans": 8.49, "cnn": 3.93}}
PUBLISHED_RATIO = 2.2
PUBLISHED_SIDE_PEAKS_MM = (5, 7.5)
ASSUMPTIONS = {
    "Film": "Assumed: PEN, 0.1 mm thick and 14 mm square, with a 20 keV threshold and a σ of 25% at 50 keV.",
    "Aerogel": (
        "Assumed: none in the positrons' way. The paper gives no size, and its pile-up on the walls needs an open "
        "cavity."
    ),
    "z resolution": "Assumed: a σ of 10 mm at 511 keV. Only the posterior uses z.",
    "Caps": "The paper says the central 4 × 4, but 196 − 192 leaves 2 × 2.",
    "Size": "The paper says a 150 mm cube, but the array that it lists is 107 × 107 × 150 mm.",
    "Cuts": "They act on each pixel. >2σ drops the pixels above 511 keV + 2σ, and keeps the Compton deposits.",
    "Network": "Assumed: the filters, pooling and dense widths of Figure 6, which the paper does not give.",
}
# The cavity's half width, and how deep into the crystals a point still counts as on its wall.
_CAVITY_MM, _WALL_MM = 7.5, 0.5

# By cut and by method, the scored columns of one source. Each test takes that, and returns whether the finding holds
# and what was measured. Its docstring is the criterion that the report shows.
Scored = Mapping[Cut, Mapping[str, Columns]]


def cnn_beats_kmeans(scored: Scored) -> tuple[bool, str]:
    """Holds if the ratio is within 10% of the published one, or within two standard errors of that."""
    errors = {method: squared_errors(columns) for method, columns in scored["upper"].items()}
    ratio, error = rmse_ratio(errors["kmeans"], errors["cnn"])
    kmeans, centre = with_error(ratio, error), with_error(*rmse_ratio(errors["centre"], errors["cnn"]))
    words = f"the CNN is {kmeans} times better than k-means, and {centre} times better than the centre"
    return abs(ratio - PUBLISHED_RATIO) < 0.1 * PUBLISHED_RATIO + 2 * error, words


def rmse_falls(scored: Scored) -> tuple[bool, str]:
    """Holds if it falls overall, and no widening raises it, each by two standard errors."""
    scores = [score(by_method["cnn"]) for by_method in scored.values()]

    def rise(before: Score, after: Score) -> float:
        return (after.rmse_mm - before.rmse_mm) / np.hypot(before.error_mm, after.error_mm)

    holds = rise(scores[0], scores[-1]) < -2 and all(rise(*pair) < 2 for pair in pairwise(scores))
    return holds, " → ".join(f"{row.rmse_mm:.2f}" for row in scores) + " mm"


def side_peak(residual: np.ndarray) -> tuple[float, float]:
    """Where |residual| rises most above the valley before it, between 4 and 10 mm, and by how many standard errors."""
    counts, edges = np.histogram(abs(residual), np.arange(0, 10.1, 0.5))
    valley, centres = np.minimum.accumulate(counts), (edges[:-1] + edges[1:]) / 2
    rise = (counts - valley) / np.sqrt(np.maximum(counts + valley, 1))
    searched = centres > 4
    return float(centres[searched][rise[searched].argmax()]), float(rise[searched].max())


def narrow_cuts_have_side_peaks(scored: Scored) -> tuple[bool, str]:
    """Holds if both narrow cuts have a peak of three standard errors between 5 and 7.5 mm."""
    holds, words, (low, high) = True, [], PUBLISHED_SIDE_PEAKS_MM
    for cut in CUTS[:2]:
        name, columns = CUT_NAMES[cut], scored[cut]["cnn"]
        place, rise = side_peak(np.concatenate([columns[f"{axis}_mm"] - columns[f"true_{axis}_mm"] for axis in "xy"]))
        holds &= rise > 3 and low < place < high
        words.append(f"{name} peaks at {place:g} mm ({rise:.0f} standard errors)" if rise > 3 else f"{name} has none")
    return holds, ", ".join(words)


def positrons_pile_up(scored: Scored) -> tuple[bool, str]:
    """Holds if the half millimetre at the walls has three times the density of the cavity inside it."""
    columns = scored["none"]["centre"]
    reach, outer = np.maximum(abs(columns["true_x_mm"]), abs(columns["true_y_mm"])), _CAVITY_MM + _WALL_MM
    wall, inside = np.mean((reach >= _CAVITY_MM) & (reach < outer)), np.mean(reach < _CAVITY_MM)
    wall_area = 1 - (_CAVITY_MM / outer) ** 2
    words = f"{wall:.0%} stop between {_CAVITY_MM:g} and {outer:g} mm, which is {wall_area:.0%} of the area"
    return wall / wall_area > 3 * inside / (1 - wall_area), words


FINDINGS = {
    "The CNN is 2.2 times better than k-means": cnn_beats_kmeans,
    "The RMSE falls as the cut widens": rmse_falls,
    "The narrow cuts give side peaks between 5 and 7.5 mm": narrow_cuts_have_side_peaks,
    "Annihilation points pile up on the cavity's walls": positrons_pile_up,
}


def check_findings(by_source: Mapping[str, Scored]) -> list[Finding]:
    checked = []
    for claim, test in FINDINGS.items():
        outcomes = {isotope(source): test(scored) for source, scored in by_source.items()}
        held = [source for source, (passed, _) in outcomes.items() if passed]
        holds, verdict = len(held) == len(outcomes), "Holds"
        if not holds:
            verdict = f"Holds only for {', '.join(held)}" if held else "Does not hold"
        measured = " ".join(f"{source}: {words}." for source, (_, words) in outcomes.items())
        checked.append(Finding(finding=claim, holds=holds, verdict=verdict, measured=measured, test=test.__doc__ or ""))
    return checked
