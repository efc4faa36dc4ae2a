"""The peaks of an image that may be hot spots."""

import numpy as np
from scipy import ndimage

from psloc.analyses.pet.mlem import System

# A peak stands this far above its surroundings, and is no fainter than this share of the brightest voxel.
LEAST_CONTRAST, LEAST_SHARE = 0.25, 0.03
MOST_SPOTS = 32
# In units of one line's σ: the image is smoothed by the first, and a peak is what a disc of the second can't enter.
SMOOTHING, DISC = 0.4, 3.0
# A spot's parameters: its decays, its centre, and its variances across and along z.
DECAYS, CENTRE, VARIANCES, PARAMETERS = 0, slice(1, 4), slice(4, 6), 6


def candidates(system: System, image: np.ndarray, half_bore_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """First guesses at the parameters of the peaks that are narrow across, and the image without them."""
    grid, sigma_mm = system.grid, system.resolution.typical_mm
    seen, axes = grid.blurred(image, SMOOTHING * sigma_mm), grid.axes()
    radius = max(DISC * sigma_mm[0] / grid.voxel_mm[0], 2)
    offsets = np.arange(-int(radius), int(radius) + 1)
    around = ndimage.grey_opening(seen, footprint=(np.hypot(offsets[:, None], offsets) <= radius)[..., None])
    excess, inside = seen - around, abs(axes[0]) < half_bore_mm - 1.5 * grid.voxel_mm[0]
    is_peak = (seen == ndimage.maximum_filter(seen, 3)) & (inside[:, None] & inside)[..., None]
    is_peak &= (excess > LEAST_CONTRAST * around) & (excess > LEAST_SHARE * seen.max())
    found: list[list[float]] = []
    taken = np.zeros(seen.shape, bool)
    for peak in sorted(map(tuple, np.argwhere(is_peak)), key=lambda peak: -excess[peak])[: 8 * MOST_SPOTS]:
        labels = ndimage.label(excess > 0.6 * excess[peak])[0]
        own = labels == labels[peak]
        # A peak that no dip parts from a brighter one is a shoulder of it.
        if not (own & taken).any() and len(found) < MOST_SPOTS:
            places = np.array([axis[index] for axis, index in zip(axes, np.nonzero(own), strict=True)])
            # Above 0.6 of its height, a Gaussian has a fifth of its decays and of its variance.
            variance = (5 * places.var(axis=1) - np.square(0.7 * sigma_mm[[0, 0, 1]])).clip(
                0.5 * np.square(grid.voxel_mm)
            )
            # The rim that rings around a body is narrow too, but it runs a long way.
            if variance[:2].max() < (DISC * sigma_mm[0]) ** 2:
                found.append([4 * excess[own].sum(), *places.mean(axis=1), variance[:2].mean(), variance[2]])
        taken[peak] = True
    return np.reshape(found, (-1, PARAMETERS)), np.minimum(image, around)
