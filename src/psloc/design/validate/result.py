"""What `validate` returns."""

from typing import TYPE_CHECKING

from psloc.data.output import PathLike
from psloc.design.validate.gaps import Gap, Histograms
from psloc.report.result import Result, Row, TextRows, entry

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Speed(Row):
    fast_per_s: float = entry("The fast engine's decays per CPU second", "1/s")
    geant4_per_s: float = entry("Geant4's, with its standard list and a 0.7 mm cut", "1/s")
    ratio: float = entry("How many times faster the fast engine is")


class Validation(Result):
    agrees: bool = entry("Whether every gap is within what is allowed")
    decays: list[int] = entry("The sizes of the two samples")
    gaps: list[Gap] = entry("One for each observable")
    seed: int | None = entry("The engines' seed, if they were run", default=None)
    speed: Speed | None = entry("The engines' speeds on one core, if they were run", default=None)
    _samples: dict[str, Histograms] | None = None
    _report: PathLike | None = None

    def table(self) -> TextRows:
        return [
            {
                "observable": row.observable,
                "gap": "missing" if row.gap is None else f"{row.gap:.4f}",
                "allowed": f"{row.allowed:.4f}",
                "verdict": "agrees" if row.agrees else "DISAGREES",
            }
            for row in self.gaps
        ]

    def notes(self) -> list[str]:
        notes = []
        if self.speed:
            notes.append(
                f"{self.speed.fast_per_s:,.0f} decays a second on one core: {self.speed.ratio:.0f} times Geant4"
            )
        if self._report:
            notes.append(f"The report is in {self._report}")
        return notes

    def figure(self) -> "Figure":
        from psloc.design.validate.page import comparison_figure

        assert self._samples
        return comparison_figure(self._samples, self.gaps)
