"""The page of `classify`."""

import numpy as np
from matplotlib.figure import Figure

from psloc.analyses.positronium.classify.result import Classification
from psloc.analyses.positronium.classify.share import EDGES, Share
from psloc.report.page import Page
from psloc.report.style import BLUE, GREY, ORANGE, panels, styled


@styled
def classes_figure(result: Classification, share: Share) -> Figure:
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


def classes_page(lead: str, result: Classification, share: Share) -> Page:
    page = Page("Three photons or two", lead)
    page.failed(result.failure)
    page.text(result.headline())
    caption = f"The share of two-photon events that pass, among {result.roc_events:,} events of {result.roc_from}."
    page.table(caption, result.table())
    caption = "Box cuts, on crystals hit, hits near 511 keV, total energy and any delay, are chosen on other events."
    page.figure("classes", caption, classes_figure(result, share))
    return page
