"""What `image` returns."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from psloc.report.result import Result, Row, Shown, TextRows, entry, with_error

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class HotSpot(Row):
    excess: float = entry("The activity above its surroundings, in the image's total_units", "Bq or decays")
    significance: float = entry("The excess over its statistical error", "σ")
    x_mm: float = entry("The centre's x", "mm")
    x_error_mm: float = entry("The statistical and systematic errors of x, in quadrature", "mm")
    x_statistical_error_mm: float = entry("The statistical error of x", "mm")
    y_mm: float = entry("The centre's y", "mm")
    y_error_mm: float = entry("The statistical and systematic errors of y, in quadrature", "mm")
    y_statistical_error_mm: float = entry("The statistical error of y", "mm")
    z_mm: float = entry("The centre's z", "mm")
    z_error_mm: float = entry("The statistical and systematic errors of z, in quadrature", "mm")
    z_statistical_error_mm: float = entry("The statistical error of z", "mm")
    fwhm_across_mm: float = entry("The fitted Gaussian's FWHM in x and y, without the PSF", "mm")
    converged: bool = entry("Whether its fit converged. If not, these are no measurements")

    @property
    def centre_mm(self) -> tuple[float, float, float]:
        return self.x_mm, self.y_mm, self.z_mm

    def coordinates(self) -> list[tuple[str, float, float]]:
        """Each axis's name, value and error."""
        return list(zip("xyz", self.centre_mm, (self.x_error_mm, self.y_error_mm, self.z_error_mm), strict=True))


class LineWidth(Row):
    across: float = entry("In x and y", "mm")
    along: float = entry("Along z", "mm")


class Iterate(Row):
    updates: int = entry("The updates made so far", key="update")
    log_likelihood_per_line: float = entry("The mean over a sample of the lines of response, up to a constant")
    peak: float = entry("The highest voxel after the post-filter, in the image's units", "Bq/ml or decays/ml")


class FinderSettings(Row):
    method: str = entry("How lines of response were found: learned or window")
    model: str | None = entry("The learned method's model", default=None)
    model_digest: str | None = entry("A hash of its weights", default=None)
    window_sigmas: float | None = entry("The energy window's half width", "σ", default=None)


class ImageResults(FinderSettings, Result):
    voxel_units: str = entry("Bq/ml, or decays/ml if the events have no times", key="units")
    total: float = entry("The activity in the whole image at the first event, in total_units", "Bq or decays")
    total_units: str = entry("Bq or decays")
    hot_spots: list[HotSpot] = entry("The strongest first")
    events: int = entry("Those in the scan")
    kept_share: list[float] = entry("For each run, the share of its events that a selection left")
    lines: int = entry("The lines of response that were used")
    seconds: float | None = entry("The scan's length without its pauses, if the events have times", "s")
    half_life_s: float | None = entry("That of the decay correction, if one was made", "s")
    body_map: bool = entry("Whether attenuation and scatter were corrected")
    kept_by_body_and_rate: float = entry("The share of coincidences that survive attenuation and dead time")
    halo_share: float = entry("The share of lines in the PSF's halo: scatter, randoms and wrong crystals")
    line_fwhm_mm: LineWidth = entry("The FWHM of the PSF's core", "mm")
    voxel_mm: tuple[float, ...] = entry("A voxel's sides along x, y and z", "mm")
    updates: int = entry("OSEM's iterations times its subsets")
    subsets: int = entry("OSEM's subsets")
    smooth_mm: list[float] = entry("The post-filter's σ, across and along z", "mm")
    seed: int = entry("That of the simulated corrections")
    convergence: list[Iterate] = entry("The image after some of the updates")
    program: str = entry("psloc's version")
    input: str = entry("The events' name")
    detector: str = entry("The detector's name")
    nuclide: str = entry("The tracer's isotope")
    failure: str | None = entry("Why some hot spots can't be quoted, if any can't")
    report: str | None = entry("Where the report was written, if anywhere")

    def __repr__(self) -> str:
        return f"ImageResults(total={self.total:.4g} {self.total_units}, hot_spots={len(self.hot_spots)}, …)"

    def table(self) -> TextRows:
        return [
            {
                **{f"{axis} (mm)": with_error(mm, error) for axis, mm, error in spot.coordinates()},
                f"Excess ({self.total_units})": f"{spot.excess:,.0f}" if spot.excess > 100 else f"{spot.excess:.3g}",
                "Significance (σ)": f"{spot.significance:.0f}",
                "FWHM across (mm)": f"{spot.fwhm_across_mm:.1f}",
            }
            for spot in self.hot_spots
        ]

    def notes(self) -> list[str]:
        notes = [f"{self.lines:,} lines from {self.events:,} events: {self.total:.4g} {self.total_units} in all"]
        if not self.hot_spots:
            notes.append("No hot spot")
        if self.failure:
            notes.append(f"Failed fit: {self.failure}")
        if self.report:
            notes.append(f"The report is {self.report}")
        return notes

    def figure(self) -> "Figure":
        from psloc.analyses.pet.page import convergence_figure

        return convergence_figure(self)

    def _text(self) -> str:
        """With a sentence for each hot spot in place of the table."""
        (summary, *others), spots = self.notes(), []
        for spot in self.hot_spots:
            place = ", ".join(f"{axis} = {mm:.2f} ± {error:.2f}" for axis, mm, error in spot.coordinates())
            spots.append(f"Hot spot at {place} mm, with {spot.excess:.3g} {self.total_units} above its surroundings")
        return "\n".join([summary, *spots, *others])


class _ImageFields(NamedTuple):
    values: np.ndarray
    affine: np.ndarray
    results: ImageResults


class Image(Shown, _ImageFields):
    """`values[ix, iy, iz]` is in `results["units"]`, and `affine` takes those indices to the detector's x, y and z."""

    def __repr__(self) -> str:
        shape = " × ".join(map(str, self.values.shape))
        return f"Image({shape} voxels in {self.results.voxel_units}, {self.results!r})"

    def _text(self) -> str:
        return str(self.results)

    def table(self) -> TextRows:
        return self.results.table()

    def notes(self) -> list[str]:
        return self.results.notes()

    def figure(self) -> "Figure":
        from psloc.analyses.pet.page import views_figure

        spots_mm = [spot.centre_mm for spot in self.results.hot_spots]
        return views_figure(self.values, self.affine, self.results.voxel_units, spots_mm)
