"""The page of a PET image."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from psloc.analyses.pet.result import Image, ImageResults
from psloc.report.page import Page
from psloc.report.style import SKY, panels, styled

# Each view's horizontal axis, its vertical one, and the one that it looks along.
_VIEWS = ((0, 1, 2), (2, 0, 1), (2, 1, 0))
# As shares of the maximum: a centre of activity that is fainter is not worth a slice, and a fainter z is not shown.
_COLD_CENTRE, _COLD_SLICE = 0.1, 0.03


def _central_voxel(values: np.ndarray) -> list[int]:
    """The centre of activity or, if that is cold, the highest voxel."""
    profiles = (values.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1)))
    centre = [int(np.average(np.arange(len(profile)), weights=profile) + 0.5) for profile in profiles]
    if values[*centre] < _COLD_CENTRE * values.max():
        return list(map(int, np.unravel_index(values.argmax(), values.shape)))
    return centre


@styled
def views_figure(
    values: np.ndarray, affine: np.ndarray, units: str, spots_mm: Sequence[Sequence[float]] = ()
) -> Figure:
    """Slices through the first of `spots_mm` or the centre of activity, and maximum intensity projections."""
    edges = [affine[axis, 3] + affine[axis, axis] * (np.arange(n + 1) - 0.5) for axis, n in enumerate(values.shape)]
    if spots_mm:
        at = [int(np.searchsorted(own[1:-1], mm)) for own, mm in zip(edges, spots_mm[0], strict=True)]
    else:
        at = _central_voxel(values)
    profile, z, width = values.sum(axis=(0, 1)), edges[2], np.ptp(edges[0])
    active = z[:-1][profile > _COLD_SLICE * profile.max()]
    span = (max(active[0] - width / 4, z[0]), min(active[-1] + width / 3, z[-1]))
    ratios = np.array([1, *[np.ptp(span) / width] * 2])
    figure, grid = panels(2, 3, min(1.4 + 15 / ratios.sum(), 6.5), width_ratios=ratios)
    look = {"vmin": 0, "vmax": values.max(), "cmap": "inferno", "rasterized": True}
    for column, (across, up, hidden) in zip(grid.T, _VIEWS, strict=True):
        turned, name, index = values.transpose(up, across, hidden), "xyz"[hidden], at[hidden]
        titles = f"{name} = {edges[hidden][index : index + 2].mean():.1f} mm", f"Maximum along {name}"
        planes = turned[..., index], turned.max(axis=2)
        for axes, plane, title, marked in zip(column, planes, titles, (spots_mm[:1], spots_mm), strict=True):
            mesh = axes.pcolormesh(edges[across], edges[up], plane, **look)
            axes.plot([spot[across] for spot in marked], [spot[up] for spot in marked], "+", color=SKY, ms=6)
            axes.set(title=title, aspect="equal", xlabel=f"{'xyz'[across]} (mm)", ylabel=f"{'xyz'[up]} (mm)")
    for axes in grid[:, 1:].flat:
        axes.set_xlim(span)
    figure.colorbar(mesh, ax=grid, label=units, aspect=25)
    return figure


@styled
def convergence_figure(results: ImageResults) -> Figure:
    figure, ((likelihood, peak),) = panels(1, 2, 2.8)
    rows = results.convergence
    updates, last = [row.updates for row in rows], rows[-1].log_likelihood_per_line
    likelihood.plot(updates, [row.log_likelihood_per_line - last for row in rows], marker="o", ms=3)
    likelihood.set(xlabel="updates", ylabel="ln L per line, relative to the last")
    peak.plot(updates, [row.peak for row in rows], marker="o", ms=3)
    peak.set(xlabel="updates", ylabel=f"highest voxel ({results.voxel_units})", ylim=(0, None))
    return figure


def _corrections(results: ImageResults) -> dict[str, str]:
    total, rate = f"{results.total:.4g} {results.total_units}", "not corrected: the events have no times"
    if results.seconds:
        total, rate = f"{total} at the first event", f"at the rate of this scan of {results.seconds:.4g} s"
    width, half_life_s = results.line_fwhm_mm, results.half_life_s
    return {
        "Total in the image": total,
        "Normalisation": "from a simulated blank scan",
        "Attenuation and scatter": "from the body map" if results.body_map else "not corrected: no body map was given",
        "Randoms, pile-up and dead time": rate,
        "Radioactive decay": f"with a half-life of {half_life_s:,.0f} s" if half_life_s else "none",
        "Share of coincidences that survive attenuation and dead time": f"{results.kept_by_body_and_rate:.1%}",
        "Share in the PSF's halo: scatter, randoms and wrong crystals": f"{results.halo_share:.1%}",
        "FWHM of the PSF's core": f"{width.across:.1f} mm across, and {width.along:.1f} mm along z",
        "Voxels": " × ".join(f"{mm:g}" for mm in results.voxel_mm) + " mm",
        "Gaussian post-filter": "σ = {:.2f} mm across, and {:.2f} mm along z".format(*results.smooth_mm),
    }


def image_page(image: Image) -> Page:
    results, spots = image.results, len(image.results.hot_spots)
    page = Page(
        f"PET image: {spots or 'no'} hot {'spots' if spots > 1 else 'spot'}",
        f"{results.input}: {results.nuclide} in {results.detector}. {results.lines:,} of {results.events:,} events "
        f"gave a line of response, by the {results.method} method.",
    )
    page.failed(results.failure)
    caption = "Slices above, and maximum intensity projections below. Crosses mark the fitted hot spots."
    page.figure("views", caption, image.figure())
    if spots:
        page.table("Hot spots, the strongest first. The errors are statistical and systematic.", results.table())
    page.heading("Corrections")
    page.table("", [{"Quantity": name, "Value": text} for name, text in _corrections(results).items()])
    page.heading("Convergence")
    caption = f"OSEM, {results.updates} updates in {results.subsets} subsets. The image is the mean of the last pass."
    page.figure("convergence", caption, results.figure())
    return page
