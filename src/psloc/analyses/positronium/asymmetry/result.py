"""What `asymmetry` returns."""

from typing import TYPE_CHECKING

import numpy as np

from psloc.report.result import Result, Row, TextRows, entry, with_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Coefficient(Row):
    coefficient: float = entry("C, with any blinding offset")
    error: float = entry("Its statistical error")


class Control(Row):
    control: str = entry("What was measured")
    expected: float = entry("The value that it should have")
    value: float = entry("The value that was found")
    error: float = entry("Its statistical error")


class FalseAsymmetry(Row):
    fault: str = entry("What breaks the mirror symmetry")
    draws: np.ndarray = entry("The false C of each random draw of the fault", key="values")
    errors: np.ndarray = entry("Their statistical errors")


class RunningDays(Row):
    learned: float = entry("With the classifier's weight and its estimate of the decay plane", "days")
    box_cuts: float = entry("With the best box cuts in place of the weight", "days")
    box_cuts_and_photons: float = entry("With box cuts and ranked photons, and no network", "days")


class Asymmetry(Result):
    failure: str | None = entry("Why C can't be quoted, if it can't")
    coefficient: float = entry("C of dΓ ∝ 1 + C·P·n̂, with any blinding offset")
    error: float = entry("Its statistical error")
    blinded: bool = entry("Whether C has a secret offset")
    polarisation_scale_error: float = entry("The assumed relative error on the polarisation, and so on C")
    simulation_scale_error: float = entry("The relative error on C from the simulation's size")
    from_ranked_photons: Coefficient = entry("C from three reconstructed and ranked photons, as a check")
    events: int = entry("The events with hits")
    selected: int = entry("The three-photon candidates")
    purity: float = entry("The share of candidates that have three photons, in the simulation")
    response: float = entry("The mean of the observable for C = 1")
    timing: bool = entry("Whether the hits' times were used")
    masked_crystals: list[int] = entry("The dead crystals and their mirror images, which are left out")
    seed: int = entry("The simulations' seed")
    controls: list[Control] = entry("The null sample and, with a report, simulated violations")
    normal_counts: list[int] | None = entry("The histogram of n̂·ẑ from −1 to 1, unless blinded", default=None)
    false_asymmetries: list[FalseAsymmetry] | None = entry("With a report, the C that faults would fake", default=None)
    activity_bq: float | None = entry("With a report, the activity that `days` is for", "Bq", default=None)
    days: RunningDays | None = entry("With a report, the time to reach an error of 10⁻³", default=None)

    def headline(self) -> str:
        return f"C = {self.coefficient:.4f} ± {self.error:.4f} (statistical){', blinded' if self.blinded else ''}"

    def __repr__(self) -> str:
        return f"Asymmetry({'failed, ' if self.failure else ''}{self.headline()})"

    def _text(self) -> str:
        return "\n".join(self.notes())

    def table(self) -> TextRows:
        name, check = "C, blinded" if self.blinded else "C", self.from_ranked_photons
        rows = [
            (f"{name}, from the network", "", with_error(self.coefficient, self.error)),
            (f"{name}, from three ranked photons", "", with_error(check.coefficient, check.error)),
            *((row.control, f"{row.expected:g}", with_error(row.value, row.error)) for row in self.controls),
        ]
        return [{"Measurement": name, "Expected": expected, "Found": found} for name, expected, found in rows]

    def notes(self) -> list[str]:
        errors = f"{self.polarisation_scale_error:.0%} polarisation, {self.simulation_scale_error:.1%} simulation"
        notes = [self.headline(), f"Scale errors: {errors}"]
        return [f"Failed fit: {self.failure}.", *notes] if self.failure else notes

    def figure(self) -> "Figure | None":
        from psloc.analyses.positronium.asymmetry.page import asymmetry_figure

        return asymmetry_figure(np.array(self.normal_counts)) if self.normal_counts else None
