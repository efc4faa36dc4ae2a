"""The page of a design scan."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from psloc.design.scan.scan import Scan, ScanPoint
from psloc.report.page import Page, as_csv
from psloc.report.style import BLUE, COLOURS, GREY, ORANGE, panels, styled

_LINES = {"posterior": "-", "cnn": "-", "kmeans": "--", "centre": ":"}
_NAMES = {"posterior": "posterior", "cnn": "CNN", "kmeans": "k-means", "centre": "always the centre"}
_SHAPES = {"posterior": "o", "cnn": "o", "kmeans": "^", "centre": "s"}
_METHOD_COLOURS = {"posterior": BLUE, "cnn": BLUE, "kmeans": ORANGE, "centre": GREY}
_MARKERS = "osD^v"


@styled
def scan_figure(scan: Scan, key: str) -> Figure:
    """Against `key`, with a colour for each combination of the other keys, or with only one for each method.

    A detector's values are safe to draw.
    """
    figure, grid = panels(1, 3, 3.6, sharex=True)
    efficiency, rmse, three = grid[0]
    curves: dict[str, list[ScanPoint]] = {}
    for point in scan.points:
        others = (f"{name} = {value}" for name, value in point.varied.items() if name != key)
        curves.setdefault(", ".join(others), []).append(point)
    for number, (label, points) in enumerate(curves.items()):
        x = [value if isinstance(value, int | float) else str(value) for value in (p.varied[key] for p in points)]
        marker, colour = divmod(number, len(COLOURS))
        look: dict[str, Any] = {"color": COLOURS[colour], "marker": _MARKERS[marker % len(_MARKERS)], "ms": 4}
        y, error = 100 * np.array([(p.trigger_efficiency, p.trigger_efficiency_error) for p in points]).T
        efficiency.errorbar(x, y, error, **look)
        y, error = 100 * np.array([(p.three_photon_yield, p.three_photon_yield_error) for p in points]).T
        three.errorbar(x, y, error, label=label, **look)
        for method in reversed(scan.methods):
            scores = [point.rmse.get(method) for point in points]
            y, error = np.array([(s.rmse_mm, s.error_mm) if s else (np.nan, np.nan) for s in scores]).T
            own = {"ls": _LINES[method], "marker": _SHAPES[method], "color": _METHOD_COLOURS[method], "ms": 6}
            own |= {"mfc": "none"} if method != scan.model else {"ms": 4}
            own |= {"color": look["color"]} if len(curves) > 1 else {}
            rmse.errorbar(x, y, error, label=None if number else _NAMES[method], **own)
    labels = "triggers per decay (%)", "XY RMSE (mm)", "three-photon triggers per decay (%)"
    for axes, label in zip(grid[0], labels, strict=True):
        axes.set(xlabel=key, ylabel=label, ylim=(0, 1.05 * axes.get_ylim()[1]))
    rmse.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize=8, columnspacing=1, handlelength=3)
    if len(curves) > 1:
        figure.legend(*three.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def _flat(point: ScanPoint) -> dict[str, Any]:
    scores = {f"{method}_{name}": value for method, score in point.rmse.items() for name, value in score.items()}
    return {key: str(value) for key, value in point.varied.items()} | point | scores


def scan_page(scan: Scan, subject: str) -> Page:
    page = Page(
        "Design scan",
        f"{subject}. At each point a model was trained on {scan.decays:,} decays, and all methods were scored "
        f"on the same events from {scan.events:,} others. The seed is {scan.seed}.",
    )
    for key in scan.plotted_keys:
        page.figure(key, f"Against {key}, with statistical errors.", scan.figure(key))
    page.table("Triggers and three-photon triggers per decay, and each method's XY RMSE.", scan.table())
    page.files["results.csv"] = as_csv([_flat(point) for point in scan.points])
    return page
