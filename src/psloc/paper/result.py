"""What `reproduce` returns."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from psloc.analyses.locate.results import Score
from psloc.core.options import Cut, EngineName
from psloc.report.result import Result, Row, TextRows, entry

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CUT_NAMES = {"1sigma": "±1σ", "2sigma": "±2σ", "upper": ">2σ (upper)", "none": "no cut"}
# Of the XY maps, on both axes.
MAP_EDGES_MM = np.arange(-20, 20.1, 0.5)


class PaperSettings(Row):
    events: int = entry("Two-photon decays of each source")
    paper_scale: bool = entry("Whether the CNNs had the paper's recipe")
    engine: EngineName = entry("What simulated the decays")
    seed: int = entry("From which each source's seed is drawn")


class Finding(Row):
    finding: str = entry("What the paper claims")
    holds: bool = entry("Whether it holds for every source")
    verdict: str = entry("For which sources it holds")
    measured: str = entry("What was found for each source")
    test: str = entry("The criterion")


class _Case(Row):
    source: str = entry("The nuclide")
    cut: Cut = entry("The energy cut")
    method: str = entry("What located the events")


class CutScore(Score, _Case):
    entries = _Case.entries | Score.entries


class InputScore(CutScore):
    inputs: str | None = entry("What the model saw")
    gain: float | None = entry("The RMSE of the row before, over this row's", default=None)
    gain_error: float | None = entry("Its error", default=None)


class EventCounts(Row):
    source: str = entry("The nuclide")
    decays: int = entry("Simulated decays")
    positrons: int = entry("Decays with an annihilation")
    triggered: int = entry("Events")
    one_sigma: int = entry("Events with a lit pixel after the ±1σ cut", key="1sigma")
    two_sigma: int = entry("The same after the ±2σ cut", key="2sigma")
    upper: int = entry("The same after the >2σ cut")
    none: int = entry("The same with no cut")


class PhotopeakFit(Row):
    mean_kev: float = entry("The Gaussian's mean", "keV")
    fwhm: float = entry("Its FWHM over its mean")
    kev: np.ndarray = entry("The centres of the fitted bins", "keV")
    counts: np.ndarray = entry("The fitted curve in those bins")


class HitSpectrum(Row):
    edges_kev: np.ndarray = entry("The bins' edges", "keV")
    true: np.ndarray = entry("Hits of triggered events, by true energy")
    smeared: np.ndarray = entry("The same by measured energy")
    fit: PhotopeakFit = entry("A Gaussian on a straight line, at 511 keV")


class Reproduction(Result):
    settings: PaperSettings = entry("What was run")
    rmse: list[CutScore] = entry("The scores for each source, cut and method")
    published: dict[str, dict[str, float]] = entry("The paper's XY RMSE with the >2σ cut, by source and method", "mm")
    counts: list[EventCounts] = entry("One for each source")
    findings: list[Finding] = entry("The paper's four findings, tested on these events")
    inputs: list[InputScore] = entry("The scores of models that see more and more of each event")
    spectra: dict[str, HitSpectrum] = entry("By source")
    loss_curves: dict[str, dict[Cut, list[dict[str, float]]]] = entry("The CNNs' training, by source and cut")
    assumptions: dict[str, str] = entry("Our reading of what the paper leaves open")
    _maps: dict[str, dict[str, np.ndarray]] | None = None
    _report: Path | None = None

    def __repr__(self) -> str:
        held = sum(row.holds for row in self.findings)
        return f"Reproduction({held} of {len(self.findings)} findings hold, from {self.settings.events:,} decays)"

    def table(self) -> TextRows:
        return [{"finding": row.finding, "verdict": row.verdict} for row in self.findings]

    def notes(self) -> list[str]:
        return [f"The report is {self._report}"]

    def figure(self, source: str = "F18") -> "Figure":
        """The paper's Figure 3: XY maps of the true points, the CNN's and those of k-means, with the >2σ cut."""
        from psloc.analyses.locate.figures import map_figure

        assert self._maps
        return map_figure(self._maps[source], MAP_EDGES_MM)
