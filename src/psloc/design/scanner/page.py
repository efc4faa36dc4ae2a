"""The page that compares PET designs."""

from typing import Any

from matplotlib.figure import Figure

from psloc.design.scanner.compare import ScannerComparison
from psloc.design.scanner.figures_of_merit import ScannerDesign
from psloc.report.page import Page
from psloc.report.style import COLOURS, isotope, panels, styled


def _look(design: ScannerDesign) -> dict[str, Any]:
    line = "-" if design.method == "learned" else "--"
    return {"color": COLOURS[design.design - 1], "ls": line, "label": design.label}


def _finished(figure: Figure) -> Figure:
    for axes in figure.axes:
        if axes.get_yscale() == "linear":
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


@styled
def resolution_figure(designs: list[ScannerDesign]) -> Figure:
    figure, grid = panels(1, 3, 3.2)
    for axes, name in zip(grid[0], ("radial", "tangential", "axial"), strict=True):
        for design in designs:
            points = [point for point in design.resolution if not point.z_mm]
            widths = [point[f"{name}_mm"] for point in points]
            axes.plot([point.x_mm for point in points], widths, marker="o", ms=3, **_look(design))
        axes.set(xlabel="distance from the axis (mm)", ylabel=f"{name} FWHM (mm)")
    return _finished(figure)


@styled
def counts_figure(designs: list[ScannerDesign]) -> Figure:
    figure, ((sensitivity, contrast), (prompts, necr)) = panels(2, 2, 6)
    for design in designs:
        look, bq = _look(design), [rate.activity_bq for rate in design.count_rate]
        sensitivity.plot(design.sensitivity.z_mm, 100 * design.sensitivity.lines_per_decay, **look)
        contrast.plot(design.contrast.diameter_mm, 100 * design.contrast.recovery, marker="o", ms=3, **look)
        prompts.loglog(bq, [rate.lines_per_s for rate in design.count_rate], **look)
        necr.loglog(bq, [rate.noise_equivalent_per_s for rate in design.count_rate], **look)
    sensitivity.set(xlabel="z (mm)", ylabel="lines of response per decay (%)", title="Sensitivity near the axis")
    contrast.set(xlabel="sphere's diameter (mm)", ylabel="recovery coefficient (%)", title="Contrast recovery at 5:1")
    prompts.set(xlabel="activity (Bq)", ylabel="prompts (1/s)", title="Count rate")
    necr.set(xlabel="activity (Bq)", ylabel="trues²/prompts (1/s)", title="Noise-equivalent count rate (NECR)")
    return _finished(figure)


def scanner_page(results: ScannerComparison) -> Page:
    lead = f"{isotope(results.nuclide)}, with seed {results.seed}."
    page, designs = Page("PET scanner report", " ".join([lead, *results.notes()])), results.designs
    page.table("The window method takes the two brightest crystals, if both lie within 2σ of 511 keV.", results.table())
    page.figure(
        "resolution",
        "A point source in the middle plane, with the default reconstruction. MLEM sharpens a lone point more than a "
        "spot in a warm body, so judge detail by the contrast recovery.",
        resolution_figure(designs),
    )
    page.figure(
        "counts",
        f"The rates and the contrast are for the cylinder of water, and the contrast for {results.events:,} decays.",
        results.figure(),
    )
    page.text("The crystals' own radioactivity is not simulated. In LYSO and LSO it matters at low activities.")
    return page
