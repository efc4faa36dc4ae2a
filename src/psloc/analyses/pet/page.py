"""The page of a PET image."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from psloc.analyses.pet.picture import Image
from psloc.report.page import Page, with_error
from psloc.report.style import SKY, panels, styled

# Each view's horizontal and vertical axis.
_VIEWS = ((0, 1), (2, 0), (2, 1))


def _edges(image: Image) -> list[np.ndarray]:
    steps = zip(image.values.shape, np.diag(image.affine), image.affine[:, 3], strict=False)
    return [first + mm * (np.arange(count + 1) - 0.5) for count, mm, first in steps]


def _draw(axes: Axes, image: Image, plane: np.ndarray, view: tuple[int, int], spots: list[dict[str, Any]]) -> Any:
    """`plane` has the view's two axes in the order x, y, z."""
    edges, (across, up) = _edges(image), view
    mesh = axes.pcolormesh(
        edges[across],
        edges[up],
        plane.T if across < up else plane,
        vmin=0,
        vmax=image.values.max(),
        cmap="inferno",
        rasterized=True,
    )
    for spot in spots:
        axes.plot(spot[f"{'xyz'[across]}_mm"], spot[f"{'xyz'[up]}_mm"], "+", color=SKY, ms=6)
    axes.set(aspect="equal", xlabel=f"{'xyz'[across]} (mm)", ylabel=f"{'xyz'[up]} (mm)")
    return mesh


@styled
def views_figure(image: Image) -> Figure:
    """Slices through the first hot spot or the centre of activity if it has any, and projections of the maximum."""
    values, edges, spots = image.values, _edges(image), image.results["hot_spots"]
    profiles = [values.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1))]
    if spots:
        place = [spots[0][f"{axis}_mm"] for axis in "xyz"]
        at = [int(np.searchsorted(own[1:-1], mm)) for own, mm in zip(edges, place, strict=True)]
    else:
        at = [int(np.average(np.arange(len(profile)), weights=profile) + 0.5) for profile in profiles]
        if values[*at] < 0.1 * values.max():
            at = list(map(int, np.unravel_index(values.argmax(), values.shape)))
    lit, width = edges[2][:-1][profiles[2] > 0.03 * profiles[2].max()], np.ptp(edges[0])
    span = (max(lit[0] - width / 4, edges[2][0]), min(lit[-1] + width / 3, edges[2][-1]))
    ratios = np.array([1, *[np.ptp(span) / width] * 2])
    figure, grid = panels(2, 3, min(1.4 + 15 / ratios.sum(), 6.5), width_ratios=ratios)
    for (slice_axes, projection_axes), view in zip(grid.T, _VIEWS, strict=True):
        hidden = 3 - sum(view)
        _draw(slice_axes, image, values.take(at[hidden], hidden), view, spots[:1])
        mesh = _draw(projection_axes, image, values.max(axis=hidden), view, spots)
        slice_axes.set_title(f"{'xyz'[hidden]} = {edges[hidden][at[hidden] : at[hidden] + 2].mean():.1f} mm")
        projection_axes.set_title(f"Maximum along {'xyz'[hidden]}")
    for axes in grid[:, 1:].flat:
        axes.set_xlim(span)
    figure.colorbar(mesh, ax=grid, label=image.results["units"], aspect=25)
    return figure


@styled
def convergence_figure(results: dict[str, Any]) -> Figure:
    figure, grid = panels(1, 2, 2.8)
    updates, likelihood, peak = np.array([list(row.values()) for row in results["convergence"]]).T
    labels = ("ln L per line, less its last value", f"highest voxel ({results['units']})")
    for axes, values, label in zip(grid[0], (likelihood - likelihood[-1], peak), labels, strict=True):
        axes.plot(updates, values, marker="o", ms=3)
        axes.set(xlabel="updates", ylabel=label)
    grid[0, 1].set_ylim(0)
    return figure


def image_page(image: Image) -> Page:
    results, unit = image.results, image.results["total_units"]
    spots = results["hot_spots"]
    page = Page(
        f"PET image: {len(spots) or 'no'} hot spot{'s' * (len(spots) > 1)}",
        "{input}: {nuclide} in {detector}. {lines:,} of {events:,} events gave a line, by the {method} method.".format(
            **results
        ),
    )
    page.figure("views", "Slices above, and projections below. Crosses mark the fitted hot spots.", views_figure(image))
    if spots:
        page.table(
            "Hot spots, the strongest first. A position's error has the statistical part and that of the scanner's "
            "model.",
            [
                {f"{axis} (mm)": with_error(spot[f"{axis}_mm"], spot[f"{axis}_error_mm"]) for axis in "xyz"}
                | {f"Excess ({unit})": f"{spot['excess']:,.0f}" if spot["excess"] > 100 else f"{spot['excess']:.3g}"}
                | {
                    "Standard errors": f"{spot['significance']:.0f}",
                    "FWHM across (mm)": f"{spot['fwhm_across_mm']:.1f}",
                }
                for spot in spots
            ],
        )
    page.heading("Corrections")
    seconds, half_life_s = results["seconds"], results["half_life_s"]
    rows = {
        "Total in the image": f"{results['total']:.4g} {unit}" + " at the first event" * bool(seconds),
        "Attenuation and scatter": "from the body map"
        if results["body_map"]
        else "not corrected: no body map was given",
        "Randoms, pile-up and dead time": f"at the rate of this scan of {seconds:.4g} s"
        if seconds
        else "not corrected: the events have no times",
        "Radioactive decay": f"with a half-life of {half_life_s:,.0f} s" if half_life_s else "none",
        "Lines left by the body and the rate": f"{results['kept_by_body_and_rate']:.1%}",
        "Lines that are far off": f"{results['halo_share']:.1%}",
        "One line's FWHM": "{across:.1f} mm across, and {along:.1f} mm along z".format(**results["line_fwhm_mm"]),
        "Voxels": " × ".join(f"{mm:g}" for mm in results["voxel_mm"]) + " mm",
        "Final smoothing": "σ = {:.2f} mm across, and {:.2f} mm along z".format(*results["smooth_mm"]),
    }
    page.table("", [{"What": name, "How much": text} for name, text in rows.items()])
    page.heading("Convergence")
    caption = "{updates} updates, in {subsets} subsets. The image is the mean over the last pass through them."
    page.figure("convergence", caption.format(**results), convergence_figure(results))
    return page
