"""What `scan` returns."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from psloc.analyses.locate.results import Score
from psloc.core.options import Locator
from psloc.report.result import Result, Row, TextRows, entry
from psloc.report.rounding import with_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ScanPoint(Row):
    varied: dict[str, Any] = entry("The value of each varied key", key="values")
    rmse: dict[str, Score] = entry("By method. It is empty if the design hardly ever triggers")
    trigger_efficiency: float = entry("Share of decays that trigger")
    trigger_efficiency_error: float = entry("Its binomial error")
    three_photon_yield: float = entry("Share of decays that trigger and truly give three photons")
    three_photon_yield_error: float = entry("Its binomial error")

    def stored(self) -> dict[str, Any]:
        """Without the values, which follow from its number in the scan."""
        return {key: value for key, value in self.items() if key != "values"}

    @classmethod
    def restored(cls, varied: dict[str, Any], stored: dict[str, Any]) -> "ScanPoint":
        rmse = {method: Score(**fields) for method, fields in stored["rmse"].items()}
        return cls(varied=varied, rmse=rmse, **{key: stored[key] for key in cls.entries.keys() - {"varied", "rmse"}})


class ScanSettings(Row):
    vary: dict[str, list[Any]] = entry("The values of each varied key")
    detector: dict[str, Any] = entry("The detector whose keys are varied")
    source: dict[str, Any] = entry("The point source")
    model: Locator = entry("The kind of model that is trained at each point")
    decays: int = entry("Decays to train on, at each point")
    events: int = entry("Decays to test on, at each point")
    seed: int = entry("The seed that all points share")


class Scan(ScanSettings, Result):
    points: list[ScanPoint] = entry("One for each combination of the values")
    _report: Path | None = None

    def __repr__(self) -> str:
        return f"Scan({len(self.points)} points over {', '.join(self.vary)})"

    @property
    def methods(self) -> list[str]:
        return ["centre", "kmeans", self.model]

    @property
    def plotted_keys(self) -> list[str]:
        return [key for key, values in self.vary.items() if len(values) > 1] or list(self.vary)

    def table(self) -> TextRows:
        rows = []
        for point in self.points:
            row = {key: str(value) for key, value in point.varied.items()}
            row["triggers"] = f"{with_error(100 * point.trigger_efficiency, 100 * point.trigger_efficiency_error)}%"
            row["three photons"] = (
                f"{with_error(100 * point.three_photon_yield, 100 * point.three_photon_yield_error)}%"
            )
            for method in self.methods:
                rmse = point.rmse.get(method)
                row[f"{method} (mm)"] = with_error(rmse.rmse_mm, rmse.error_mm) if rmse else "too few triggers"
            rows.append(row)
        return rows

    def notes(self) -> list[str]:
        return [f"The report is {self._report}"] if self._report else []

    def figure(self, key: str | None = None) -> "Figure":
        """The efficiency, RMSEs and yield against `key`, which by default is the first with several values."""
        from psloc.design.scan.page import scan_figure

        return scan_figure(self, key or self.plotted_keys[0])
