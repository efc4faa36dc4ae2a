"""The page of `asymmetry`."""

import numpy as np
from matplotlib.figure import Figure

from psloc.analyses.positronium.asymmetry.result import Asymmetry
from psloc.report.page import Page
from psloc.report.result import with_error
from psloc.report.style import GREY, panels, styled


@styled
def asymmetry_figure(normal_counts: np.ndarray) -> Figure:
    figure, grid = panels(1, 2, 3.3)
    (counts, asymmetry), half = grid[0], len(normal_counts) // 2
    up, down, centres = normal_counts[half:], normal_counts[:half][::-1], (np.arange(half) + 0.5) / half
    counts.stairs(up + down, np.linspace(0, 1, half + 1))
    counts.set(xlabel="|n̂·ẑ|, reconstructed", ylabel="selected events")
    total = np.maximum(up + down, 1)
    asymmetry.axhline(0, color=GREY, lw=0.8)
    asymmetry.errorbar(centres, (up - down) / total, 1 / np.sqrt(total), fmt="o", ms=3)
    asymmetry.set(xlabel="|n̂·ẑ|, reconstructed", ylabel="(up − down)/(up + down), uncorrected")
    return figure


def asymmetry_page(lead: str, result: Asymmetry) -> Page:
    page = Page(result.headline(), f"{lead} C is defined by dΓ ∝ 1 + C·P·n̂, with n̂ along k₁ × k₂.")
    page.failed(result.failure)
    page.text(
        f"{result.selected:,} of {result.events:,} events are selected, and {result.purity:.0%} of those have three "
        "photons in the simulation. C scales with one over the assumed polarisation, which gives a scale error of "
        f"{result.polarisation_scale_error:.0%}. The simulation's own size adds {result.simulation_scale_error:.1%}."
    )
    page.table("C from each estimate of the decay plane, and the controls.", result.table())
    faults = [
        {"Fault": row.fault, "False C": ", ".join(map(with_error, row.draws, row.errors))}
        for row in result.false_asymmetries or ()
    ]
    page.table("The false C from faults that break the mirror symmetry, for several random draws of each.", faults)
    if days := result.days:
        page.text(
            f"At {result.activity_bq:,.0f} Bq, with random coincidences, an error of 10⁻³ takes {days.learned:,.1f} "
            f"days with this selection, and {days.box_cuts:,.1f} with the best box cuts. Box cuts and ranked photons, "
            f"with no network at all, take {days.box_cuts_and_photons:,.1f}."
        )
    if figure := result.figure():
        page.figure("asymmetry", "The normal of the decay plane, along the spin.", figure)
    return page
