"""The pages of `classify` and `asymmetry`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from psloc.report.page import Page, with_error
from psloc.report.style import BLUE, GREY, ORANGE, panels, styled

if TYPE_CHECKING:
    from psloc.analyses.positronium.classify.share import Share

Results = Mapping[str, Any]


def _timing(results: Results) -> str:
    return "with timing" if results["timing"] else "without timing"


@styled
def _classes_figure(results: Results, share: "Share", edges: np.ndarray) -> Figure:
    figure, grid = panels(1, 3, 3.5)
    roc, fit, reliability = grid[0]
    for name, curve in results["roc"].items():
        roc.plot(100 * curve["efficiency"], 100 * curve["two_photons_passing"], label=name)
    roc.set(
        xlabel="three-photon efficiency (%)", ylabel="two-photon events that pass (%)", yscale="log", title="Selection"
    )
    roc.legend(fontsize=8)
    edges = edges.clip(edges[1] - 0.5, edges[-2] + 0.5)
    fit.stairs(share.two_photons, edges, color=ORANGE, label="two photons")
    fit.stairs(share.three_photons, edges, color=BLUE, label="three photons")
    fit.stairs(share.two_photons + share.three_photons, edges, color=GREY, label="sum")
    fit.errorbar((edges[1:] + edges[:-1]) / 2, share.counts, np.sqrt(share.counts), fmt="k.", ms=3, label="this file")
    fit.set(xlabel="ln(L₃/L₂)", ylabel="events per bin", yscale="log", ylim=(0.5, None), title="Fit of the share")
    fit.legend(fontsize=8, loc="lower center", ncols=2)
    claimed, found, error = (results["reliability"][key] for key in ("claimed", "found", "error"))
    reliability.plot([0, 1], [0, 1], color=GREY, lw=0.8)
    reliability.errorbar(claimed, found, error, fmt="o", ms=3)
    reliability.set(xlabel="p_three_photon", ylabel="share that has three photons", title="Calibration")
    return figure


def classes_page(lead: str, results: Results, share: "Share", edges: np.ndarray) -> Page:
    page = Page("Three photons or two", f"{lead}, {_timing(results)}.")
    page.text(
        f"The three-photon share of the file's {results['events']:,} classified events is "
        f"{with_error(100 * share.share, 100 * share.error)} %, from a fit of simulated distributions."
    )
    page.table(
        f"The share of two-photon events that pass, on the same {results['roc_events']:,} events of "
        f"{results['roc_from']}.",
        [
            {"Method": name}
            | {f"At {level}% efficiency": f"{with_error(*100 * np.array(pair))} %" for level, pair in points.items()}
            for name, points in results["passing"].items()
        ],
    )
    caption = (
        "Box cuts are on the crystals hit, the hits near 511 keV, the total energy and any delay, chosen on other "
        "events."
    )
    page.figure("classes", caption, _classes_figure(results, share, edges))
    return page


@styled
def _asymmetry_figure(results: Results) -> Figure:
    figure, grid = panels(1, 2, 3.3)
    counts = np.array(results["normal_counts"])
    half = len(counts) // 2
    up, down, centres = counts[half:], counts[:half][::-1], (np.arange(half) + 0.5) / half
    grid[0, 0].stairs(up + down, np.linspace(0, 1, half + 1))
    grid[0, 0].set(xlabel="|n̂·ẑ|, reconstructed", ylabel="selected events")
    total = np.maximum(up + down, 1)
    grid[0, 1].axhline(0, color=GREY, lw=0.8)
    grid[0, 1].errorbar(centres, (up - down) / total, 1 / np.sqrt(total), fmt="o", ms=3)
    grid[0, 1].set(xlabel="|n̂·ẑ|, reconstructed", ylabel="(up − down)/(up + down), uncorrected")
    return figure


def asymmetry_page(lead: str, results: Results) -> Page:
    value = f"{with_error(results['coefficient'], results['error'])} (statistical)" + ", blinded" * results["blinded"]
    page = Page(f"C = {value}", f"{lead}, {_timing(results)}. C is defined by dΓ ∝ 1 + C·P·n̂, with n̂ along k₁ × k₂.")
    page.text(
        f"{results['selected']:,} of {results['events']:,} events are selected, and {results['purity']:.0%} of those "
        "have three photons in the simulation. C scales with one over the assumed polarisation, which gives a scale "
        f"error of {results['polarisation_scale_error']:.0%}. The simulation's own size adds "
        f"{results['simulation_scale_error']:.1%}."
    )
    controls, plain = results["controls"], with_error(*results["from_ranked_photons"].values())
    page.text(
        f"Reconstructing and ranking three photons, in place of the network's estimate of their plane, gives {plain}."
    )
    page.table(
        "Controls.",
        [
            {
                "Control": row["control"],
                "Expected": f"{row['expected']:g}",
                "Found": with_error(row["value"], row["error"]),
            }
            for row in controls
        ],
    )
    page.table(
        "The false C from faults that break the mirror symmetry, for several random draws of each.",
        [
            {"Fault": row["fault"], "False C": ", ".join(map(with_error, row["values"], row["errors"]))}
            for row in results["false_asymmetries"]
        ],
    )
    days = results["days"]
    page.text(
        f"At {results['activity_bq']:,.0f} Bq, with random coincidences, an error of 10⁻³ takes "
        f"{days['learned']:,.1f} days with this selection, and {days['box_cuts']:,.1f} with the best box cuts. Box "
        f"cuts and ranked photons, with no network at all, take {days['box_cuts_and_photons']:,.1f}."
    )
    if not results["blinded"]:
        page.figure("asymmetry", "The normal of the decay plane, along the spin.", _asymmetry_figure(results))
    return page
