"""The page of a run's spectra, with their fits."""

from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from psloc.ingest.raw.calibrate.measure import Measured
from psloc.ingest.raw.calibrate.spectra import Fit
from psloc.ingest.raw.calibration import CalibratedChannel, Calibration
from psloc.report.page import Page, with_error
from psloc.report.style import BLUE, GREY, ORANGE, RED, panels, styled

PER_FIGURE, COLUMNS = 72, 8
MOST_SPECTRA = 4 * PER_FIGURE
_MERGED = 8


@styled
def _overview(calibration: Calibration) -> Figure:
    figure, grid = panels(2, 2, 6)
    crystals = [one for one in calibration.channels if one.gain and one.crystal is not None]
    for axes, (name, label) in zip(grid.flat, _SHOWN.items(), strict=False):
        points = [(one.crystal, getattr(one, name), _error(one, name)) for one in crystals if getattr(one, name)]
        if points:
            axes.errorbar(*zip(*points, strict=True), fmt=".", ms=3, lw=0.5)
        axes.set(xlabel="crystal", ylabel=label)
    if drift := calibration.drift:
        grid[1, 1].errorbar(np.array(drift.time_ps) / 1e12, drift.gain, drift.error, fmt="o", ms=3)
    grid[1, 1].axhline(1, color=GREY, lw=0.8)
    grid[1, 1].set(xlabel="time (s)", ylabel="common gain / its mean")
    return figure


_SHOWN = {"gain": "gain (amplitude per keV)", "energy_fwhm": "FWHM at 511 keV", "z_length_mm": "z scale λ (mm)"}


def _error(one: CalibratedChannel, name: str) -> float:
    relative = (one.gain or 0) * (one.gain_error or 0)
    return {"gain": relative, "energy_fwhm": one.energy_fwhm_error, "z_length_mm": one.z_length_error_mm}[name] or 0


@styled
def _spectra(items: list[tuple[int | None, Fit | None, str]]) -> Figure:
    """All on one pair of axes, each in a box of its own, which draws many times as fast as a grid of axes."""
    rows = -(-len(items) // COLUMNS)
    figure, grid = panels(1, 1, 0.3 + 0.95 * rows)
    axes = grid[0, 0]
    for place, (crystal, fit, status) in enumerate(items):
        left, bottom = place % COLUMNS, -(place // COLUMNS)
        name = ("film" if crystal is None else str(crystal)) + ("" if status == "ok" else f": {status}")
        axes.text(left + 0.9, bottom + 0.66, name, ha="right", size=8, color="black" if status == "ok" else RED)
        top = 500 if crystal is None else 1600
        axes.plot(left + 0.9 * np.array([0, 1]), [bottom] * 2, color=GREY, lw=0.5)
        for kev in range(0, top + 1, 500):
            axes.text(
                left + 0.9 * kev / top, bottom - 0.03, f"{kev / 1000:g}", ha="center", va="top", size=6, color=GREY
            )
        if fit:
            starts = np.arange(0, np.searchsorted(fit.kev, top) - _MERGED, _MERGED)
            observed, expected = (np.add.reduceat(values, starts)[:-1] for values in (fit.observed, fit.expected))
            x, scale = left + 0.9 * fit.kev[starts[:-1] + _MERGED // 2] / top, 0.66 / max(*observed, *expected, 1)
            axes.fill_between(x, bottom, bottom + scale * observed, step="mid", color=BLUE, alpha=0.45, lw=0)
            axes.plot(x, bottom + scale * expected, color=ORANGE if fit.converged else RED, lw=0.9)
    axes.set(xlim=(-0.05, COLUMNS), ylim=(0.8 - rows, 1))
    axes.axis("off")
    return figure


def _summary(measured: Measured) -> str:
    calibration, readout = measured.calibration, measured.calibration.detector.readout
    states = Counter(one.status for one in calibration.channels)
    channels = f"Channels: {', '.join(f'{count} {status}' for status, count in states.most_common())}."
    if measured.failure:
        return f"{channels} No calibration was written, and the numbers below are not to be used."
    drift = calibration.drift
    return (
        f"{channels} The resolution is {readout.energy_fwhm:.1%} FWHM at 511 keV, and the threshold about "
        f"{readout.threshold_kev:g} keV. "
        + (
            f"The gain drifts by {np.ptp(drift.gain):.1%}, which import corrects for this run."
            if drift and drift.significant
            else "No drift is seen."
        )
    )


def _flawed_channels(page: Page, calibration: Calibration) -> None:
    if flawed := [one for one in calibration.channels if one.status not in ("ok", "unused")]:
        rows = [
            {
                name.capitalize(): "" if getattr(one, name) is None else getattr(one, name)
                for name in ("board", "channel", "crystal", "end", "status", "records")
            }
            | {"Gain": with_error(one.gain, _error(one, "gain")) if one.gain else "none: its crystal is left out"}
            for one in flawed
        ]
        page.table("Channels that need a look.", rows)


def _fits(page: Page, measured: Measured) -> None:
    status = {
        one.crystal: one.status
        for one in sorted(measured.calibration.channels, key=lambda one: one.status != "ok")
        if one.end != "unused"
    }
    items = [(crystal, fit, status.get(crystal, "not in the map")) for crystal, fit in measured.fits.items()]
    if len(items) > MOST_SPECTRA:
        page.text(f"The first {MOST_SPECTRA} spectra are shown, those with a fault first.")
        items = sorted(items, key=lambda item: item[2] == "ok")[:MOST_SPECTRA]
    for start in range(0, len(items), PER_FIGURE):
        caption = "Counts in bins of 4% (blue) against energy in MeV, with the fit (orange, or red if it failed)."
        page.figure(f"spectra{start // PER_FIGURE + 1}", caption, _spectra(items[start : start + PER_FIGURE]))


def calibration_page(measured: Measured) -> Page:
    """If the calibration has failed, the spectra come first, since they show why."""
    calibration, failure = measured.calibration, measured.failure
    if failure:
        page = Page("Calibration failed", f"{failure[0].upper()}{failure[1:]}.")
        page.text(_summary(measured))
        _fits(page, measured)
        _flawed_channels(page, calibration)
        return page
    page = Page("Calibration", f"{calibration.source} in {calibration.detector.name}, fitted with simulated spectra.")
    page.text(_summary(measured))
    if measured.caution:
        page.text(measured.caution)
    _flawed_channels(page, calibration)
    page.figure(
        "overview", "Each channel's gain, each crystal's resolution and z scale, and the drift.", _overview(calibration)
    )
    _fits(page, measured)
    return page
