"""The peaks of an image that may be hot spots, by a morphological top-hat. Its sizes are choices, not derived."""

import numpy as np
from scipy import ndimage

from psloc.analyses.pet.grid import BY_AXIS, Grid

# A spot's parameters: its decays, its centre, and its variances across and along z.
DECAYS, X, Y, Z, ACROSS, ALONG = range(6)
CENTRE, VARIANCES, PARAMETERS = slice(X, Z + 1), slice(ACROSS, ALONG + 1), 6
# A peak stands this far above its surroundings, and is no fainter than this share of the brightest voxel.
LEAST_CONTRAST, _LEAST_SHARE = 0.25, 0.03
# In units of the PSF's σ: the smoothing against noise, the σ that a point is then assumed to have, and the radius of
# the top-hat's disc. What is wider than that disc is background.
SMOOTHING, POINT_WIDTH, DISC = 0.4, 0.7, 3.0
# Positrons that leave the body annihilate on the walls, so peaks within this many voxels of those are passed over.
_WALL_VOXELS = 1.5
# A peak's top is what lies above this share of its height. The factors make first guesses at its decays and variance
# from those of its top: a Gaussian's has about a fifth of each.
_TOP, _DECAYS_PER_TOP, _VARIANCE_PER_TOP = 0.6, 4, 5
# These bound the time of the search and of the fit.
_MOST_PEAKS, _MOST_SPOTS = 256, 32


def candidates(
    grid: Grid, sigma_mm: np.ndarray, image: np.ndarray, half_bore_mm: float
) -> tuple[np.ndarray, np.ndarray]:
    """First guesses at the parameters of the peaks that are narrow across, and the image without them."""
    smooth, axes = grid.blurred(image, SMOOTHING * sigma_mm), grid.axes()
    radius = max(DISC * sigma_mm[0] / grid.voxel_mm[0], 2)
    offsets = np.arange(-int(radius), int(radius) + 1)
    background = ndimage.grey_opening(smooth, footprint=(np.hypot(offsets[:, None], offsets) <= radius)[..., None])
    excess, inside = smooth - background, abs(axes[0]) < half_bore_mm - _WALL_VOXELS * grid.voxel_mm[0]
    is_peak = (smooth == ndimage.maximum_filter(smooth, 3)) & (inside[:, None] & inside)[..., None]
    is_peak &= (excess > LEAST_CONTRAST * background) & (excess > _LEAST_SHARE * smooth.max())
    found: list[list[float]] = []
    taken = np.zeros(smooth.shape, bool)
    for peak in sorted(map(tuple, np.argwhere(is_peak)), key=lambda peak: -excess[peak])[:_MOST_PEAKS]:
        labels = ndimage.label(excess > _TOP * excess[peak])[0]
        top = labels == labels[peak]
        # A peak whose top includes a brighter one is only a shoulder of that.
        if not (top & taken).any() and len(found) < _MOST_SPOTS:
            places = np.array([axis[index] for axis, index in zip(axes, np.nonzero(top), strict=True)])
            variances = _VARIANCE_PER_TOP * places.var(axis=1) - np.square(POINT_WIDTH * sigma_mm[BY_AXIS])
            x, y, z = variances.clip(np.square(grid.voxel_mm) / 2)
            # The Gibbs ring at a body's edge is narrow too, but it runs a long way.
            if max(x, y) < (DISC * sigma_mm[0]) ** 2:
                found.append([_DECAYS_PER_TOP * excess[top].sum(), *places.mean(axis=1), (x + y) / 2, z])
        taken[peak] = True
    return np.reshape(found, (-1, PARAMETERS)), np.minimum(image, background)
