"""What `evaluate` returns, and its table."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from psloc.report.result import Result, Row, TextRows, entry

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Along and across the photons' line, in mm.
LineResiduals = tuple[np.ndarray, np.ndarray]


class Score(Row):
    """How well positions agree with the truth. Errors are standard errors, from a bootstrap."""

    rmse_mm: float = entry("The RMSE, with x and y pooled", "mm")
    error_mm: float = entry("Its error", "mm")
    events: int = entry("The events that were scored")
    rmse_z_mm: float | None = entry("The RMSE in z", "mm", default=None)
    error_z_mm: float | None = entry("Its error", "mm", default=None)
    along_line_mm: float | None = entry("The RMSE along the photons' line", "mm", default=None)
    across_line_mm: float | None = entry("The RMSE across the photons' line", "mm", default=None)
    area68_mm2: float | None = entry("The mean area of the 68% region", "mm²", default=None)
    area68_error_mm2: float | None = entry("Its error", "mm²", default=None)
    prior_area68_mm2: float | None = entry("The area of the 68% region with no measurement", "mm²", default=None)
    region68_claimed: float | None = entry("The mean probability in the region, which has whole cells", default=None)
    region68_covered: float | None = entry("The share of the true points that lie in their region", default=None)
    coverage: dict[str, float] | None = entry("The observed coverage at each nominal one", default=None)


class _Label(Row):
    file: str | None = entry("The table of positions, or None for always answering the centre")
    source: str = entry("The source of its decays")
    method: str | None = entry("What located them")
    cut: str | None = entry("The energy cut")
    inputs: str | None = entry("What the model saw")


class MethodScore(Score, _Label):
    entries = _Label.entries | Score.entries
    gain: float | None = entry("The RMSE of the row before, over this row's", default=None)
    gain_error: float | None = entry("Its error", default=None)

    def __repr__(self) -> str:
        return f"<{self.method}: {self.rmse_mm:.3f} ± {self.error_mm:.3f} mm>"


# Each heading, the key without which a row has nothing under it, and the cell.
_COLUMNS = (
    ("source", "source", "{source}"),
    ("method", "method", "{method}"),
    ("inputs", "inputs", "{inputs}"),
    ("cut", "cut", "{cut}"),
    ("events", "events", "{events:,}"),
    ("XY RMSE (mm)", "rmse_mm", "{rmse_mm:.3f} ± {error_mm:.3f}"),
    ("gain", "gain", "{gain:.3f} ± {gain_error:.3f}"),
    ("along/across (mm)", "along_line_mm", "{along_line_mm:.2f}/{across_line_mm:.2f}"),
    ("68% area/prior (mm²)", "coverage", "{area68_mm2:.{digits}f}/{prior_area68_mm2:.{prior_digits}f}"),
    ("covers/claims", "coverage", "{region68_covered:.1%}/{region68_claimed:.1%}"),
)


def score_table(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    """Of labelled scores, without the columns that would be empty."""
    filled = [(heading, key, cell) for heading, key, cell in _COLUMNS if any(row.get(key) for row in rows)]
    return [
        {heading: "" if row.get(key) is None else cell.format(**row, **_digits(row)) for heading, key, cell in filled}
        for row in rows
    ]


def _digits(row: Mapping[str, Any]) -> dict[str, int]:
    """The decimals that give the area at least two figures."""
    more = max(-math.floor(math.log10(row.get("area68_mm2") or 1)), 0)
    return {"digits": more + 1, "prior_digits": more and more + 1}


class Evaluation(Result):
    rmse: list[MethodScore] = entry("A row for each table, after one that always answers the centre")
    # By the row of each model.
    _residuals: Mapping[int, LineResiduals] = {}

    def table(self) -> TextRows:
        cells = zip(self.rmse, score_table(self.rmse), strict=True)
        return [{"file": row.file or "(baseline)"} | shown for row, shown in cells]

    def figure(self) -> "Figure":
        """For models, the coverage and the residuals about the photons' line. Without any, the RMSEs."""
        from psloc.analyses.locate.figures import coverage_figure, rmse_figure

        labels = [f"{number}: {row.method}, {row.inputs or row.cut}" for number, row in enumerate(self.rmse, 1)]
        if not self._residuals:
            return rmse_figure(labels, self.rmse)
        posteriors = {label: row for label, row in zip(labels, self.rmse, strict=True) if row.coverage}
        return coverage_figure(posteriors, {labels[row]: one for row, one in self._residuals.items()})

    def __repr__(self) -> str:
        return f"Evaluation(rmse={self.rmse})"
