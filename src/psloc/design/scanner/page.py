"""The page that compares PET designs."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from psloc.report.page import Page, with_error
from psloc.report.style import COLOURS, isotope, panels, styled

Design = Mapping[str, Any]


def _look(design: Design) -> dict[str, Any]:
    line = "-" if design["method"] == "learned" else "--"
    return {"color": COLOURS[design["design"] - 1], "ls": line, "label": "design {design}, {method}".format(**design)}


def _finished(figure: Figure) -> Figure:
    for axes in figure.axes:
        if axes.get_yscale() == "linear":
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


@styled
def resolution_figure(designs: list[Design]) -> Figure:
    figure, grid = panels(1, 3, 3.2)
    for axes, name in zip(grid[0], ("radial", "tangential", "axial"), strict=True):
        for design in designs:
            rows = [row for row in design["resolution"] if not row["z_mm"]]
            axes.plot(
                [row["x_mm"] for row in rows], [row[f"{name}_mm"] for row in rows], marker="o", ms=3, **_look(design)
            )
        axes.set(xlabel="distance from the axis (mm)", ylabel=f"{name} FWHM (mm)")
    return _finished(figure)


@styled
def counts_figure(designs: list[Design]) -> Figure:
    figure, grid = panels(2, 2, 6)
    sensitivity, contrast, total, equivalent = grid.flat
    for design in designs:
        along, spheres, curve = design["sensitivity"], design["contrast"], design["count_rate"]
        sensitivity.plot(along["z_mm"], 100 * along["lines_per_decay"], **_look(design))
        contrast.plot(spheres["diameter_mm"], 100 * spheres["recovery"], marker="o", ms=3, **_look(design))
        for axes, name in ((total, "lines_per_s"), (equivalent, "noise_equivalent_per_s")):
            axes.loglog([row["activity_bq"] for row in curve], [row[name] for row in curve], **_look(design))
    sensitivity.set(xlabel="z (mm)", ylabel="lines per decay (%)", title="Sensitivity near the axis")
    contrast.set(xlabel="sphere's diameter (mm)", ylabel="excess kept (%)", title="Contrast recovery at 5:1")
    total.set(xlabel="activity (Bq)", ylabel="lines a second", title="Count rate")
    equivalent.set(xlabel="activity (Bq)", ylabel="true²/all, a second", title="Noise-equivalent count rate")
    return _finished(figure)


def _summary(design: Design) -> dict[str, str]:
    centre, *_, along = design["resolution"]
    peak = max(design["count_rate"], key=lambda row: row["noise_equivalent_per_s"])
    return {
        "Sensitivity at the centre (%)": with_error(100 * centre["sensitivity"], 100 * centre["sensitivity_error"]),
        "One line's FWHM, across and along (mm)": "{:.1f}, {:.1f}".format(*design["sensitivity"]["line_fwhm_mm"]),
        "A point's FWHM at the centre (mm)": "{radial_mm:.1f}, {axial_mm:.1f}".format(**centre),
        "The same, 60% of the way to the end (mm)": "{radial_mm:.1f}, {axial_mm:.1f}".format(**along),
        "The body (mm)": "{diameter_mm:.0f} × {length_mm:.0f}".format(**design["body"]),
        "Scatter fraction (%)": with_error(100 * design["scatter_fraction"], 100 * design["scatter_fraction_error"]),
        "Highest noise-equivalent rate": f"{peak['noise_equivalent_per_s'] / 1e3:,.0f} k/s at "
        f"{peak['activity_bq'] / 1e6:.2g} MBq",
        "Contrast recovery (%)": ", ".join(f"{100 * share:.0f}" for share in design["contrast"]["recovery"]),
        "The background's noise (%)": f"{100 * design['contrast']['noise']:.1f}",
    }


def scanner_page(results: Mapping[str, Any]) -> Page:
    designs = results["designs"]
    names = {design["design"]: design["detector"] for design in designs}
    page = Page(
        "PET scanner report",
        f"{isotope(results['nuclide'])}, with seed {results['seed']}. "
        + " ".join(f"Design {number} is {name}." for number, name in names.items()),
    )
    columns = {"Design {design}, {method}".format(**design): _summary(design) for design in designs}
    page.table(
        "The window method takes the two brightest crystals, if both lie within 2σ of 511 keV.",
        [{"": row} | {name: column[row] for name, column in columns.items()} for row in _summary(designs[0])],
    )
    page.figure(
        "resolution",
        "A point source in the middle plane, with the default reconstruction. MLEM sharpens a lone point more than a "
        "spot in a warm body, so judge detail by the contrast recovery.",
        resolution_figure(designs),
    )
    page.figure(
        "counts",
        f"The rates and the contrast are for the cylinder of water, and the contrast for {results['events']:,} decays.",
        counts_figure(designs),
    )
    page.text("The crystals' own radioactivity is not simulated. In LYSO and LSO it matters at low activities.")
    return page
