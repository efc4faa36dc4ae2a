"""The page of a run's spectra, with their fits."""

import numpy as np
from matplotlib.figure import Figure

from psloc.ingest.raw.calibrate.measure import Attempt
from psloc.ingest.raw.calibrate.spectra import SpectrumFit
from psloc.ingest.raw.calibration import Calibration
from psloc.report.page import Page
from psloc.report.result import with_error
from psloc.report.style import BLUE, GREY, ORANGE, RED, panels, styled

PER_FIGURE, PER_ROW = 72, 8
MOST_SPECTRA, MOST_POINTS, MOST_LISTED = 4 * PER_FIGURE, 1000, 400
# The fit's bins are 0.5% wide, and are drawn in groups of this many.
_MERGED = 8
_NO_GAIN = "none: its crystal is left out"
_FILM_TOP_KEV, _CRYSTAL_TOP_KEV, _TICK_KEV = 500, 1600, 500


@styled
def overview(calibration: Calibration) -> Figure:
    fitted = [(one, one.gain) for one in calibration.channels if one.gain and one.crystal is not None]
    quantities: dict[str, list[tuple[float | None, ...]]] = {
        "gain (amplitude per keV)": [(one.crystal, gain, gain * (one.gain_error or 0)) for one, gain in fitted],
        "FWHM at 511 keV": [(one.crystal, one.energy_fwhm, one.energy_fwhm_error) for one, _ in fitted],
    }
    if any(one.z_length_mm for one, _ in fitted):
        quantities["z scale λ (mm)"] = [(one.crystal, one.z_length_mm, one.z_length_error_mm) for one, _ in fitted]
    if any(one.delay_error_ns for one, _ in fitted):
        quantities["delay (ns)"] = [(one.crystal, one.delay_ns, one.delay_error_ns) for one, _ in fitted]
    figure, grid = panels(2, 3 if len(quantities) > 3 else 2, 6)
    drift_axes, *spare = grid.flat[len(quantities) :]
    for axes in spare:
        axes.remove()
    for axes, (label, points) in zip(grid.flat, quantities.items(), strict=False):
        # None becomes NaN, which is not drawn.
        drawn = np.array(points[:: 1 + len(points) // MOST_POINTS], float).reshape(-1, 3)
        axes.errorbar(*drawn.T, fmt=".", ms=3, lw=0.5)
        axes.locator_params("x", integer=True)
        axes.set(xlabel="crystal", ylabel=label)
    if drift := calibration.drift:
        drift_axes.errorbar(np.array(drift.time_ps) / 1e12, drift.gain, drift.error, fmt="o", ms=3)
    drift_axes.axhline(1, color=GREY, lw=0.8)
    drift_axes.set(xlabel="time (s)", ylabel="common gain / its mean")
    return figure


@styled
def _spectra(items: list[tuple[int | None, SpectrumFit | None, str]]) -> Figure:
    """All on one pair of axes, each in a box of its own, which draws many times as fast as a grid of axes."""
    across = min(max(len(items), 2), PER_ROW)
    rows = -(-len(items) // across)
    figure, grid = panels(1, 1, 0.3 + 0.95 * rows * PER_ROW / across)
    axes = grid[0, 0]
    for place, (crystal, fit, status) in enumerate(items):
        left, bottom = place % across, -(place // across)
        name = ("film" if crystal is None else str(crystal)) + ("" if status == "ok" else f": {status}")
        axes.text(left + 0.9, bottom + 0.66, name, ha="right", size=8, color="black" if status == "ok" else RED)
        top = _FILM_TOP_KEV if crystal is None else _CRYSTAL_TOP_KEV
        axes.plot(left + 0.9 * np.array([0, 1]), [bottom] * 2, color=GREY, lw=0.5)
        for kev in range(0, top + 1, _TICK_KEV):
            tick = left + 0.9 * kev / top
            axes.text(tick, bottom - 0.03, f"{kev / 1000:g}", ha="center", va="top", size=6, color=GREY)
        if fit:
            starts = np.arange(0, np.searchsorted(fit.kev, top) - _MERGED, _MERGED)
            observed, expected = (np.add.reduceat(values, starts)[:-1] for values in (fit.observed, fit.expected))
            x, scale = left + 0.9 * fit.kev[starts[:-1] + _MERGED // 2] / top, 0.66 / max(*observed, *expected, 1)
            axes.fill_between(x, bottom, bottom + scale * observed, step="mid", color=BLUE, alpha=0.45, lw=0)
            axes.plot(x, bottom + scale * expected, color=ORANGE if fit.converged else RED, lw=0.9)
    axes.set(xlim=(-0.05, across), ylim=(0.8 - rows, 1))
    axes.axis("off")
    return figure


def _flawed_channels(page: Page, calibration: Calibration) -> None:
    rows = []
    for one in calibration.channels:
        if one.status not in ("ok", "unused"):
            cells = one.model_dump(include={"board", "channel", "crystal", "end", "status", "records"})
            cells["gain"] = with_error(one.gain, one.gain * (one.gain_error or 0)) if one.gain else _NO_GAIN
            rows.append({name.title(): "" if cell is None else cell for name, cell in cells.items()})
    if rows:
        some = f" These are the first {MOST_LISTED} of {len(rows):,}." if len(rows) > MOST_LISTED else ""
        page.table(f"Channels that need a look.{some}", rows[:MOST_LISTED])


def _fits(page: Page, attempt: Attempt) -> None:
    # A bar has the status of its faulty end, if it has one.
    faults_last = sorted(attempt.calibration.channels, key=lambda one: one.status != "ok")
    status = {one.crystal: one.status for one in faults_last if one.end != "unused"}
    items = [(crystal, fit, status.get(crystal, "not in the map")) for crystal, fit in attempt.fits.items()]
    if len(items) > MOST_SPECTRA:
        page.text(f"Of the {len(items):,} spectra, {PER_FIGURE} are shown: some with a fault, and others taken evenly.")
        faulty = [item for item in items if item[2] != "ok" and item[1]][: PER_FIGURE // 2]
        others = [item for item in items if item[2] == "ok"] or items
        items = (faulty + others[:: max(len(others) // (PER_FIGURE - len(faulty)), 1)])[:PER_FIGURE]
    for start in range(0, len(items), PER_FIGURE):
        caption = "Counts in bins of 4% (blue) against energy in MeV, with the fit (orange, or red if it failed)."
        page.figure(f"spectra{start // PER_FIGURE + 1}", caption, _spectra(items[start : start + PER_FIGURE]))


def calibration_page(attempt: Attempt) -> Page:
    """If the calibration has failed, the spectra come first, since they show why."""
    calibration, failure = attempt.calibration, attempt.failure
    if failure:
        page = Page("Calibration failed", f"{failure[0].upper()}{failure[1:]}.")
        channels = ", ".join(f"{count} {status}" for status, count in calibration.statuses.most_common())
        page.text(f"Channels: {channels}. No calibration was written, and the numbers below are not to be used.")
        _fits(page, attempt)
        _flawed_channels(page, calibration)
        return page
    page = Page("Calibration", f"{calibration.source} in {calibration.detector.name}, fitted with simulated spectra.")
    for note in filter(None, [*calibration.notes(), attempt.caution]):
        page.text(note)
    page.table("The fitted values.", calibration.table())
    _flawed_channels(page, calibration)
    caption = f"The fitted values of up to {MOST_POINTS:,} channels, taken evenly, and the drift."
    page.figure("overview", caption, overview(calibration))
    _fits(page, attempt)
    return page
