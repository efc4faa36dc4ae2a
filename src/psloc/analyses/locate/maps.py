"""`maps`: the posterior's whole distribution for each event."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from psloc.analyses.locate.tasks import CORNERS, spacing_in
from psloc.core.columns import numbers
from psloc.core.errors import InputError
from psloc.data.arguments import checked
from psloc.data.dataset import Data, Dataset
from psloc.models.card import Model
from psloc.models.matching import model_for
from psloc.report.result import Shown, TextRows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_MAP_VALUES = 10**9
EVENTS_SHOWN = 3


class _MapArrays(NamedTuple):
    event: np.ndarray
    probability: np.ndarray
    x_edges_mm: np.ndarray
    y_edges_mm: np.ndarray
    elsewhere: np.ndarray


class Maps(Shown, _MapArrays):
    """`probability[event, iy, ix]` is for the cell between the edges. `elsewhere` is what no cell holds."""

    def _rows_shown(self) -> list[int]:
        return np.flatnonzero(np.isfinite(self.elsewhere))[:EVENTS_SHOWN].tolist()

    def density(self, row: int) -> np.ndarray:
        """One event's probability per mm². Cells may grow away from the source."""
        return self.probability[row] / np.outer(np.diff(self.y_edges_mm), np.diff(self.x_edges_mm))

    def _summary(self, row: int) -> dict[str, str]:
        iy, ix = np.unravel_index(self.density(row).argmax(), self.probability[row].shape)
        x, y = self.x_edges_mm[ix : ix + 2].mean(), self.y_edges_mm[iy : iy + 2].mean()
        return {
            "event": str(self.event[row]),
            "likeliest x, y (mm)": f"{x:.4g}, {y:.4g}",
            "that cell's probability": f"{self.probability[row, iy, ix]:.1%}",
            "elsewhere": f"{self.elsewhere[row]:.1%}",
        }

    def table(self) -> TextRows:
        """Of the first few events that have a map."""
        return [self._summary(row) for row in self._rows_shown()]

    def notes(self) -> list[str]:
        return [f"{np.isfinite(self.elsewhere).sum():,} of {len(self.event):,} events have a map."]

    def figure(self) -> "Figure | None":
        from psloc.analyses.locate.figures import posterior_figure

        return posterior_figure(self, rows) if (rows := self._rows_shown()) else None

    def __repr__(self) -> str:
        return f"Maps({len(self.event):,} events, {np.ptp(self.x_edges_mm):.4g} × {np.ptp(self.y_edges_mm):.4g} mm)"


@checked
def maps(events: Data, *, method: str | Path | Model = "posterior", check: bool = True) -> Maps:
    """The posterior's whole distribution over x and y for each event, with NaN where there are no hits."""
    data = Dataset(events, "events")
    model = model_for(data, method, ("posterior",))
    corners = model.arrays[CORNERS].astype(int)
    (x0, y0), (x1, y1) = corners.min(axis=0), corners.max(axis=0) + 1
    if data.rows * (x1 - x0) * (y1 - y0) > MAX_MAP_VALUES:
        raise InputError(f"the maps of {data.rows:,} events would take over 4 GB: give fewer at a time")
    from psloc.models.apply import apply
    from psloc.models.network import network_of

    network, threshold = network_of(model), data.provenance.detector.readout.threshold_kev
    two_gamma = data.provenance.decay == "2gamma"

    def of_chunk(chunk: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        return numbers(chunk["event"]), network.answers(chunk, threshold, maps=True, two_gamma=two_gamma)["probability"]

    numbered, classes = map(np.concatenate, zip(*apply(of_chunk, model, data, check, None, "Mapping"), strict=True))
    grid = np.zeros((data.rows, y1 - y0, x1 - x0), np.float32)
    grid[np.isnan(classes[:, 0])] = np.nan
    grid[:, corners[:, 1] - y0, corners[:, 0] - x0] = classes[:, :-1]
    spacing = spacing_in(model.arrays)
    x_edges, y_edges = spacing.edges_mm(np.arange(x0, x1 + 1), 0), spacing.edges_mm(np.arange(y0, y1 + 1), 1)
    return Maps(numbered, grid, x_edges, y_edges, classes[:, -1])
