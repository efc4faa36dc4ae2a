"""The page of a design scan."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from psloc.report.page import Page, as_csv, with_error
from psloc.report.style import COLOURS, panels, styled

_LINES = {"posterior": "-", "cnn": "-", "kmeans": "--", "centre": ":"}
_NAMES = {"posterior": "posterior", "cnn": "CNN", "kmeans": "k-means", "centre": "always the centre"}


@styled
def scan_figure(points: list[dict[str, Any]], key: str, methods: list[str]) -> Figure:
    """Against `key`, with a colour for each combination of the other keys. The values have passed as a detector's."""
    figure, grid = panels(1, 3, 3.6)
    efficiency, rmse, three = grid[0]
    curves: dict[str, list[dict[str, Any]]] = {}
    for point in points:
        others = (f"{name} = {value}" for name, value in point["values"].items() if name != key)
        curves.setdefault(", ".join(others), []).append(point)
    for number, (label, own) in enumerate(curves.items()):
        x = [value if isinstance(value, int | float) else str(value) for value in (p["values"][key] for p in own)]
        look: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "marker": "osD^v"[number // 6 % 5], "ms": 4}
        for axes, name in ((efficiency, "trigger_efficiency"), (three, "three_photon_yield")):
            y, error = 100 * np.array([(point[name], point[f"{name}_error"]) for point in own]).T
            axes.errorbar(x, y, error, label=label if axes is three else None, **look)
        for method in methods:
            scores = [point["rmse"].get(method, {}) for point in own]
            y, error = ([score.get(field, np.nan) for score in scores] for field in ("rmse_mm", "error_mm"))
            rmse.errorbar(x, y, error, ls=_LINES[method], label=None if number else _NAMES[method], **look)
    for axes, label in zip(
        grid[0], ("triggers per decay (%)", "XY RMSE (mm)", "three-photon triggers per decay (%)"), strict=True
    ):
        axes.set(xlabel=key, ylabel=label, ylim=(0, 1.05 * axes.get_ylim()[1]))
    rmse.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3,
        fontsize=8,
        columnspacing=1,
        handlelength=3.5,
        markerscale=0,
    )
    if len(curves) > 1:
        figure.legend(*three.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def scan_page(lead: str, results: Mapping[str, Any]) -> Page:
    points, methods = results["points"], [results["model"], "kmeans", "centre"]
    page = Page(
        "Design scan",
        f"{lead}. At each point a model was trained on {results['decays']:,} decays, and all methods were scored "
        f"on the same events from {results['events']:,} others. The seed is {results['seed']}.",
    )
    for key in [key for key, values in results["vary"].items() if len(values) > 1] or results["vary"]:
        page.figure(key, f"Against {key}, with statistical errors.", scan_figure(points, key, methods))
    shown, rows = [], []
    for point in points:
        shares = {name: (point[name], point[f"{name}_error"]) for name in ("trigger_efficiency", "three_photon_yield")}
        shown.append(
            point["values"]
            | {
                f"{name.replace('_', ' ').capitalize()} (%)": with_error(*np.multiply(100, pair))
                for name, pair in shares.items()
            }
            | {
                f"RMSE, {_NAMES[method]} (mm)": with_error(score["rmse_mm"], score["error_mm"])
                if (score := point["rmse"].get(method))
                else "too few triggers"
                for method in methods
            }
        )
        scores = {f"{method}_{name}": value for method, score in point["rmse"].items() for name, value in score.items()}
        rows.append({key: str(value) for key, value in point["values"].items()} | point | scores)
    page.table("Every point", shown)
    page.files["results.csv"] = as_csv(rows)
    return page
