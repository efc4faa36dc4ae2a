"""What the report of `classify` finds, and its page."""

import numpy as np
from matplotlib.figure import Figure

from psloc.analyses.positronium.classify.share import EDGES, ShareFit
from psloc.report.page import Page
from psloc.report.result import Result, Row, TextRows, entry, with_error
from psloc.report.style import BLUE, GREY, ORANGE, panels, styled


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
    _fit: ShareFit | None = None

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

    def figure(self) -> Figure | None:
        return classes_figure(self, self._fit) if self._fit else None


@styled
def classes_figure(result: Classification, share: ShareFit) -> Figure:
    figure, grid = panels(1, 3, 3.5)
    roc, fit, reliability = grid[0]
    for name, curve in result.roc.items():
        roc.plot(100 * curve.efficiency, 100 * curve.two_photons_passing, label=name)
    roc.set(xlabel="three-photon efficiency (%)", ylabel="two-photon events that pass (%)", yscale="log", title="ROC")
    roc.legend(fontsize=8)
    edges = EDGES.clip(EDGES[1] - 0.5, EDGES[-2] + 0.5)
    fit.stairs(share.two_photons, edges, color=ORANGE, label="two photons")
    fit.stairs(share.three_photons, edges, color=BLUE, label="three photons")
    fit.stairs(share.two_photons + share.three_photons, edges, color=GREY, label="sum")
    fit.errorbar((edges[1:] + edges[:-1]) / 2, share.counts, np.sqrt(share.counts), fmt="k.", ms=3, label="this file")
    fit.set(xlabel="ln(L₃/L₂)", ylabel="events per bin", yscale="log", ylim=(0.5, None), title="Fit of the share")
    fit.legend(fontsize=8, loc="lower center", ncols=2)
    reliability.plot([0, 1], [0, 1], color=GREY, lw=0.8)
    reliability.errorbar(result.reliability.claimed, result.reliability.found, result.reliability.error, fmt="o", ms=3)
    reliability.set(xlabel="p_three_photon", ylabel="share that has three photons", title="Calibration")
    return figure


def classes_page(lead: str, result: Classification, share: ShareFit) -> Page:
    page = Page("Three photons or two", lead)
    page.failed(result.failure)
    page.text(result.headline())
    caption = f"The share of two-photon events that pass, among {result.roc_events:,} events of {result.roc_from}."
    page.table(caption, result.table())
    caption = "Box cuts, on crystals hit, hits near 511 keV, total energy and any delay, are chosen on other events."
    page.figure("classes", caption, classes_figure(result, share))
    return page
