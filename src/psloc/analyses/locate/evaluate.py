"""`evaluate`: how well positions agree with the truth, on the same held-out events, with errors."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from psloc.analyses.locate.results import Evaluation, MethodScore, Score
from psloc.analyses.locate.spacing import Spacing, prior_area
from psloc.core.columns import numbers
from psloc.core.errors import InputError
from psloc.core.options import as_list
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.data.output import PathLike, check_report

REGION_SHARE = 0.68
# An RMSE that a training passes with, whatever the spread of the positrons.
GOOD_ENOUGH_MM = 1.0
COVERAGE_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.68, 0.8, 0.9, 0.95, 0.99)
# Blocks of events are drawn in place of events, so that a bootstrap takes no longer for a large table.
BOOTSTRAP_REPLICAS, BOOTSTRAP_BLOCKS = 400, 2000
# A result keeps the residuals of at most this many events of a table, which is plenty for a histogram.
DRAWN_EVENTS = 100_000

Columns = Mapping[str, np.ndarray]
_SCORED = ("event", "x_mm", "y_mm", "z_mm", "true_x_mm", "true_y_mm", "true_z_mm", "in_training", "line_angle_rad")
_REGIONS = ("area68_mm2", "region68_probability", "true_cell_probability", "true_likelier_probability")


def rmse_to_beat(mean_square_mm2: float) -> float:
    """That of always answering the centre. Where all positrons stop very near it, there is nothing to beat."""
    return max(mean_square_mm2**0.5, GOOD_ENOUGH_MM)


def pooled_rmse(found: Columns, truth: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean((np.column_stack([found["x_mm"], found["y_mm"]]) - truth[:, :2]) ** 2)))


def bootstrap_means(values: np.ndarray) -> np.ndarray:
    """The mean of resamples. The same blocks are drawn for every array of that length."""
    starts = np.linspace(0, len(values), min(len(values), BOOTSTRAP_BLOCKS), endpoint=False).astype(int)
    sums, sizes = np.add.reduceat(values, starts, dtype=float), np.diff(starts, append=len(values))
    drawn = np.random.default_rng(0).integers(len(starts), size=(BOOTSTRAP_REPLICAS, len(starts)))
    return sums[drawn].sum(axis=1) / sizes[drawn].sum(axis=1)


def _rms(squares: np.ndarray) -> tuple[float, float]:
    return float(np.sqrt(squares.mean(dtype=float))), float(np.sqrt(bootstrap_means(squares)).std())


def squared_errors(columns: Columns) -> np.ndarray:
    """Each event's x and y residuals, squared and pooled."""
    return ((columns["x_mm"] - columns["true_x_mm"]) ** 2 + (columns["y_mm"] - columns["true_y_mm"]) ** 2) / 2


def rmse_ratio(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The RMSE of `first` over that of `second`, from their squared errors on the same events, and its error."""
    ratio = np.sqrt(first.mean(dtype=float) / second.mean(dtype=float))
    return float(ratio), float(np.sqrt(bootstrap_means(first) / bootstrap_means(second)).std())


def line_residuals(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Along and across the photons' line."""
    dx, dy = columns["x_mm"] - columns["true_x_mm"], columns["y_mm"] - columns["true_y_mm"]
    cosine, sine = np.cos(columns["line_angle_rad"]), np.sin(columns["line_angle_rad"])
    return dx * cosine + dy * sine, dy * cosine - dx * sine


def score(columns: Columns, spacing: Spacing | None = None) -> Score:
    """Every figure that these columns allow. `spacing` is that of a posterior's cells, if they are not of 1 mm."""
    rmse, error = _rms(squared_errors(columns))
    found = Score(rmse_mm=rmse, error_mm=error, events=len(columns["x_mm"]))
    if "z_mm" in columns and np.isfinite(columns.get("true_z_mm", np.nan)).all():
        found.rmse_z_mm, found.error_z_mm = _rms((columns["z_mm"] - columns["true_z_mm"]) ** 2)
    if "line_angle_rad" in columns:
        along, across = line_residuals(columns)
        found.along_line_mm, found.across_line_mm = (float(np.sqrt((x**2).mean(dtype=float))) for x in (along, across))
    if "true_cell_probability" in columns:
        own, likelier = np.maximum(columns["true_cell_probability"], 1e-12), columns["true_likelier_probability"]
        found.area68_mm2 = float(columns["area68_mm2"].mean(dtype=float))
        found.area68_error_mm2 = float(bootstrap_means(columns["area68_mm2"]).std())
        spacing, truth = spacing or Spacing(), np.column_stack([columns["true_x_mm"], columns["true_y_mm"]])
        found.prior_area68_mm2 = prior_area(spacing.corner_of(truth - spacing.origin_mm[:2]), spacing, REGION_SHARE)
        found.region68_claimed = float(columns["region68_probability"].mean(dtype=float))
        found.region68_covered = float((likelier < REGION_SHARE).mean())
        # A region of exactly that probability takes part of its last cell, and so holds its truth in part.
        found.coverage = {f"{p:g}": float(((p - likelier) / own).clip(0, 1).mean()) for p in COVERAGE_LEVELS}
    return found


def _held_out(data: Dataset) -> dict[str, np.ndarray]:
    if "true_x_mm" not in data.columns or "true_y_mm" not in data.columns:
        raise InputError(f"{data.name} has no true positions to compare with")
    data.require_columns(["x_mm", "y_mm"])
    parts = []
    for chunk in data.chunks(_SCORED + _REGIONS):
        columns = {name: numbers(chunk[name]) for name in chunk.schema.names}
        keep = np.isfinite(squared_errors(columns)) & ~columns.pop("in_training", np.False_)
        parts.append({name: values[keep] for name, values in columns.items()})
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def held_out_in_common(group: Sequence[Dataset]) -> list[Columns]:
    """Each file's columns for the events that have truth, that all of them place, and that none was trained on."""
    chosen = [_held_out(data) for data in group]
    if len(group) > 1:
        common = reduce(partial(np.intersect1d, assume_unique=True), (columns["event"] for columns in chosen))
        for columns in chosen:
            rows = np.intersect1d(columns["event"], common, assume_unique=True, return_indices=True)[1]
            columns.update({name: values[rows] for name, values in columns.items()})
    if not len(chosen[0]["event"]):
        names = ", ".join(data.name for data in group)
        raise InputError(f"no event in {names} is placed, has a true position and was left out of training")
    return list(chosen)


def compare(
    scored: Sequence[Columns], labels: Sequence[Mapping[str, Any]], spacings: Sequence[Spacing | None] = ()
) -> list[dict[str, Any]]:
    """A labelled row of scores for each. `gain` is how many times lower its RMSE is than that of the row before."""
    rows = [{**label, **score(columns, spacing)} for label, columns, spacing in zip_longest(labels, scored, spacings)]
    for row, pair in zip(rows[1:], pairwise(scored), strict=True):
        row["gain"], row["gain_error"] = rmse_ratio(*map(squared_errors, pair))
    return rows


def _settings(data: Dataset) -> Mapping[str, Any]:
    """Those with which it was located."""
    return next((step.settings for step in reversed(data.provenance.history) if step.command == "locate"), {})


def _spacing(data: Dataset) -> Spacing:
    try:
        return TypeAdapter(Spacing).validate_python(_settings(data).get("cells", {}))
    except ValueError:
        raise InputError(f"{data.name} has damaged psloc metadata: its cells are not those of a grid") from None


def _label(data: Dataset) -> dict[str, Any]:
    made_by = {key: _settings(data).get(key) for key in ("method", "cut", "inputs")}
    return {"file": data.label, "source": str(data.provenance.source or ""), **made_by}


@checked
def evaluate(*positions: Data | Sequence[Data], output: PathLike | None = None, force: bool = False) -> Evaluation:
    """Score tables of positions, after a first row that always answers the centre. `output` gets a report.

    Tables from the same decays are scored on the events that all of them place and that no model was trained on.
    `rmse` has a row for each, with the x and y residuals pooled and a bootstrap error. Its `gain` is over the row
    before it, so models with growing inputs show what each input gains.
    """
    given = [item for one in positions for item in as_list(one)]
    if not given:
        raise InputError("give at least one table of positions")
    check_report(output, force, given)
    groups: dict[str, list[Dataset]] = {}
    for data in (Dataset(item, "positions") for item in given):
        groups.setdefault(data.provenance.origin, []).append(data)

    rows: list[MethodScore] = []
    residuals = {}
    for group in groups.values():
        scored, labels = held_out_in_common(group), [_label(data) for data in group]
        centre = {name: scored[0][name] for name in ("true_x_mm", "true_y_mm")}
        scored.insert(0, centre | dict.fromkeys(("x_mm", "y_mm"), np.zeros_like(scored[0]["x_mm"])))
        labels.insert(0, labels[0] | {"file": None, "method": "centre", "inputs": None})
        step = math.ceil(len(scored[0]["x_mm"]) / DRAWN_EVENTS)
        for row, columns in zip(compare(scored, labels, [None, *map(_spacing, group)]), scored, strict=True):
            if "line_angle_rad" in columns:
                residuals[len(rows)] = line_residuals({name: values[::step] for name, values in columns.items()})
            rows.append(MethodScore(**row))
    result = Evaluation(rmse=rows)
    result._residuals = residuals
    if output is not None:
        from psloc.report.page import Page

        page = Page("Positions against the truth", "Tables of the same decays are scored on the same held-out events.")
        page.table("Errors are from a bootstrap. The first row always answers the centre.", result.table())
        if residuals:
            caption = "Coverage error is observed minus nominal: zero for a calibrated posterior."
            page.figure("coverage", caption, result.figure())
        page.write(output, result, force)
    return result
