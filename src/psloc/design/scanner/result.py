"""What `scanner` returns."""

from typing import TYPE_CHECKING

import numpy as np

from psloc.analyses.pet.result import FinderSettings
from psloc.report.result import Result, Row, TextRows, entry
from psloc.report.rounding import with_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class WaterCylinder(Row):
    shape: str = entry("As in a phantom's region")
    diameter_mm: float = entry("It scales with the bore", "mm")
    length_mm: float = entry("It scales with the bore", "mm")
    activity_bq_per_ml: float = entry("Only its ratio to the hot spheres' matters", "Bq/ml")


class PointResponse(Row):
    x_mm: float = entry("The point source's distance from the axis", "mm")
    z_mm: float = entry("Its place along the axis", "mm")
    radial_mm: float = entry("Its image's FWHM along x", "mm")
    tangential_mm: float = entry("Its image's FWHM along y", "mm")
    axial_mm: float = entry("Its image's FWHM along z", "mm")
    sensitivity: float = entry("Lines of response for each decay")
    sensitivity_error: float = entry("The statistical error of that")


class SensitivityProfile(Row):
    z_mm: np.ndarray = entry("Places along the axis of the empty bore", "mm")
    lines_per_decay: np.ndarray = entry("The sensitivity near the axis there")
    line_fwhm_mm: np.ndarray = entry("The FWHM of the PSF's core, across and along z", "mm")


class ContrastRecovery(Row):
    diameter_mm: np.ndarray = entry("Those of the hot spheres", "mm")
    recovery: np.ndarray = entry("Each one's contrast recovery coefficient")
    noise: float = entry("The coefficient of variation of the background's voxels")


class CountRate(Row):
    activity_bq: float = entry("That of the body", "Bq")
    lines_per_s: float = entry("Prompts: all the lines of response that imaging would use", "1/s")
    true_per_s: float = entry("Trues: those without scatter, randoms or pile-up", "1/s")
    noise_equivalent_per_s: float = entry("The noise-equivalent count rate (NECR)", "1/s")


class ScannerDesign(FinderSettings):
    design: int = entry("The detector's place among those given, from 1")
    detector: str = entry("Its name")
    body: WaterCylinder = entry("The phantom for scatter, count rates and contrast")
    resolution: list[PointResponse] = entry("At the centre, at three places off the axis, and at one along it")
    sensitivity: SensitivityProfile = entry("Along the axis")
    contrast: ContrastRecovery = entry("Of hot spheres in the body")
    scatter_fraction: float = entry("The share of lines of response with a photon that scattered in the body")
    scatter_fraction_error: float = entry("The statistical error of that")
    count_rate: list[CountRate] = entry("By rising activity")

    def __repr__(self) -> str:
        return f"ScannerDesign(design={self.design}, detector={self.detector!r}, method={self.method!r}, …)"

    @property
    def label(self) -> str:
        return f"Design {self.design}, {self.method}"

    def summary(self) -> dict[str, str]:
        centre, *_, along = self.resolution
        peak = max(self.count_rate, key=lambda rate: rate.noise_equivalent_per_s)
        return {
            "Sensitivity at the centre (%)": with_error(100 * centre.sensitivity, 100 * centre.sensitivity_error),
            "FWHM of the PSF, across and along (mm)": "{:.1f}, {:.1f}".format(*self.sensitivity.line_fwhm_mm),
            "A point's FWHM at the centre (mm)": f"{centre.radial_mm:.1f}, {centre.axial_mm:.1f}",
            "The same, 60% of the way to the end (mm)": f"{along.radial_mm:.1f}, {along.axial_mm:.1f}",
            "The body (mm)": f"{self.body.diameter_mm:.0f} × {self.body.length_mm:.0f}",
            "Scatter fraction (%)": with_error(100 * self.scatter_fraction, 100 * self.scatter_fraction_error),
            "Peak NECR": f"{peak.noise_equivalent_per_s / 1e3:,.0f} k/s at {peak.activity_bq / 1e6:.2g} MBq",
            "Contrast recovery (%)": ", ".join(f"{100 * share:.0f}" for share in self.contrast.recovery),
            "The background's noise (%)": f"{100 * self.contrast.noise:.1f}",
        }


class ScannerComparison(Result):
    nuclide: str = entry("The tracer's isotope")
    events: int = entry("The decays in the contrast phantom")
    seed: int = entry("That of all the simulations")
    designs: list[ScannerDesign] = entry("For each detector, the learned method and then the energy window")
    _report = ""

    def table(self) -> TextRows:
        columns = {design.label: design.summary() for design in self.designs}
        rows = self.designs[0].summary()
        return [{"": row} | {label: column[row] for label, column in columns.items()} for row in rows]

    def notes(self) -> list[str]:
        names = list(dict.fromkeys(f"Design {design.design} is {design.detector}." for design in self.designs))
        return [*names, f"The report is in {self._report}"] if self._report else names

    def figure(self) -> "Figure":
        from psloc.design.scanner.page import counts_figure

        return counts_figure(self.designs)
