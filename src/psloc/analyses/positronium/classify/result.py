"""What the report of `classify` finds."""

from typing import TYPE_CHECKING

import numpy as np

from psloc.report.result import Result, Row, TextRows, entry
from psloc.report.rounding import with_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from psloc.analyses.positronium.classify.share import Share


class RocCurve(Row):
    efficiency: np.ndarray = entry("The share of three-photon events that pass")
    two_photons_passing: np.ndarray = entry("The share of two-photon events that pass")


class Reliability(Row):
    claimed: np.ndarray = entry("The mean p_three_photon, in each tenth of its range that has events")
    found: np.ndarray = entry("The share of those events that have three photons")
    error: np.ndarray = entry("Its binomial error")


class Classification(Result):
    failure: str | None = entry("Why the share can't be quoted, if it can't")
    misfit: float = entry("The share of events that would have to change bins to match the fit, beyond chance")
    three_photon_share: float = entry("The fitted share of the classified events")
    error: float = entry("Its statistical error, with that of the simulation")
    events: int = entry("The classified events")
    timing: bool = entry("Whether the hits' times were used")
    seed: int = entry("The simulation's seed")
    roc_from: str = entry("Whether the curves come from this file or a simulation")
    roc: dict[str, RocCurve] = entry("Each method's ROC curve")
    roc_events: int = entry("The events that the curves were measured on")
    passing: dict[str, dict[int, tuple[float, float]]] = entry("The curves' values and errors, by efficiency in %")
    reliability: Reliability = entry("How well p_three_photon is calibrated")
    _share: "Share | None" = None

    def table(self) -> TextRows:
        return [
            {"Method": name}
            | {f"At {level}% efficiency": f"{with_error(100 * p, 100 * error)} %" for level, (p, error) in at.items()}
            for name, at in self.passing.items()
        ]

    def headline(self) -> str:
        return (
            f"The three-photon share of the file's {self.events:,} classified events is "
            f"{with_error(100 * self.three_photon_share, 100 * self.error)} %, from a fit of simulated distributions."
        )

    def notes(self) -> list[str]:
        notes = ["The table has the share of two-photon events that pass.", self.headline()]
        return [f"Failed fit: {self.failure}.", *notes] if self.failure else notes

    def figure(self) -> "Figure | None":
        from psloc.analyses.positronium.classify.page import classes_figure

        return classes_figure(self, self._share) if self._share else None
