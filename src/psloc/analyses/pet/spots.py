"""Hot spots: found in the image, and then measured on the lines of response themselves.

An image pulls a spot near a body's edge inwards, by a millimetre along z. So each spot is fitted as a Gaussian over a
smooth background, by the same likelihood that made the image. docs/pet.md has the equations. The sizes below are
choices, not derived, and `python -m benchmarks.pet tumours` measures the errors that they give.
"""

import itertools

import numpy as np
from scipy import ndimage
from scipy.optimize import lsq_linear

from psloc.analyses.pet.corrections import Corrections
from psloc.analyses.pet.grid import AXIAL, BY_AXIS, TRANSAXIAL
from psloc.analyses.pet.lines import count_of, every_nth
from psloc.analyses.pet.result import HotSpot
from psloc.physics.constants import FWHM_PER_SIGMA

# A spot's parameters: its decays, its centre, and its variances across and along z.
DECAYS, X, Y, Z, ACROSS, ALONG = range(6)
CENTRE, VARIANCES, PARAMETERS = slice(X, Z + 1), slice(ACROSS, ALONG + 1), 6
# A peak stands this far above its surroundings, and is no fainter than this share of the brightest voxel.
_LEAST_CONTRAST, _LEAST_SHARE = 0.25, 0.03
# In units of the PSF's σ: the smoothing against noise, the σ that a point is then assumed to have, and the radius of
# the top-hat's disc. What is wider than that disc is background.
_SMOOTHING, _POINT_WIDTH, _DISC = 0.4, 0.7, 3.0
# Positrons that leave the body annihilate on the walls, so peaks within this many voxels of those are passed over.
_WALL_VOXELS = 1.5
# A peak's top is what lies above this share of its height. The factors make first guesses at its decays and variance
# from those of its top: a Gaussian's has about a fifth of each.
_TOP, _DECAYS_PER_TOP, _VARIANCE_PER_TOP = 0.6, 4, 5
# These bound the time of the search and of the fit.
_MOST_PEAKS, _MOST_SPOTS = 256, 32

# In standard errors of a spot's decays: the usual threshold of a search.
_LEAST_SIGNIFICANCE = 5.0
# A systematic error, estimated from simulated tumours, in units of the PSF's σ across and along z.
_SYSTEMATIC_WITH_MAP, _SYSTEMATIC_WITHOUT = (0.035, 0.028), (0.13, 0.09)
# The background is a product of two maps. A change in either can mimic a change in these parameters of a spot.
_MIMICKED = {TRANSAXIAL: (DECAYS, X, Y, ACROSS), AXIAL: (DECAYS, Z)}
_BACKGROUND_MAPS = tuple(_MIMICKED)
# The first background is fitted where every candidate is below this share of its peak.
_CLEAR = 0.03
# The trust region of one step, in which ln L is near to a parabola: shares of a spot's own sizes and of the background.
_SPOT_STEP, _BACKGROUND_STEP = 0.5, 0.2
# In voxels. A Gaussian with a smaller σ would cling to their centres.
_LEAST_SIGMA = 0.55
# A candidate whose variance along z is under this multiple of the PSF's is not resolved there, and is taken as round.
# It starts from a share of its variance across. The prior's σ is a share of that variance, plus so many mm².
_UNRESOLVED, _ROUND_START, _ROUND_SHARE, _ROUND_MM2 = 1.3, 0.4, 0.5, 0.1
# For each step: into how many subsets the lines may be split, and how often the background is updated first.
_STEPS = ((8, 4), (8, 4), (4, 2), (2, 0), (1, 0))
# The last step is repeated, at most this often, while a spot's centre or decays still move as far as one step may.
_MOST_REPEATS = 4
# The fewest lines in a subset and in the sample for the Fisher information, which keep their noise small.
_SUBSET_LINES, _SAMPLE_LINES = 300_000, 50_000
# Lines times directions in that sample. The last steps give the errors, and so take more.
_SCORES, _LAST_SCORES = 2e6, 2e7
# Added to the diagonal of the correlations, which are singular where two directions are alike.
_RIDGE = 1e-4


def candidates(corrections: Corrections, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """First guesses at the parameters of the peaks that a top-hat finds narrow across, and the image without them."""
    grid, sigma_mm = corrections.matrix.grid, corrections.matrix.psf.sigma_mm
    half_bore_mm = corrections.imager.detector.geometry.cavity_half_size_mm[0]
    smooth, axes = grid.blurred(image, _SMOOTHING * sigma_mm), grid.axes()
    radius = max(_DISC * sigma_mm[0] / grid.voxel_mm[0], 2)
    offsets = np.arange(-int(radius), int(radius) + 1)
    background = ndimage.grey_opening(smooth, footprint=(np.hypot(offsets[:, None], offsets) <= radius)[..., None])
    excess, inside = smooth - background, abs(axes[0]) < half_bore_mm - _WALL_VOXELS * grid.voxel_mm[0]
    is_peak = (smooth == ndimage.maximum_filter(smooth, 3)) & (inside[:, None] & inside)[..., None]
    is_peak &= (excess > _LEAST_CONTRAST * background) & (excess > _LEAST_SHARE * smooth.max())
    found: list[list[float]] = []
    taken = np.zeros(smooth.shape, bool)
    for peak in sorted(map(tuple, np.argwhere(is_peak)), key=lambda peak: -excess[peak])[:_MOST_PEAKS]:
        labels = ndimage.label(excess > _TOP * excess[peak])[0]
        top = labels == labels[peak]
        # A peak whose top includes a brighter one is only a shoulder of that.
        if not (top & taken).any() and len(found) < _MOST_SPOTS:
            places = np.array([axis[index] for axis, index in zip(axes, np.nonzero(top), strict=True)])
            variances = _VARIANCE_PER_TOP * places.var(axis=1) - np.square(_POINT_WIDTH * sigma_mm[BY_AXIS])
            x, y, z = variances.clip(np.square(grid.voxel_mm) / 2)
            # The Gibbs ring at a body's edge is narrow too, but it runs a long way.
            if max(x, y) < (_DISC * sigma_mm[0]) ** 2:
                found.append([_DECAYS_PER_TOP * excess[top].sum(), *places.mean(axis=1), (x + y) / 2, z])
        taken[peak] = True
    return np.reshape(found, (-1, PARAMETERS)), np.minimum(image, background)


class SpotFit:
    """Fisher scoring for the spots, in turn with smoothed MLEM updates for the background."""

    def __init__(self, corrections: Corrections) -> None:
        self.corrections, self.lines, self.sensitivity = corrections, corrections.scan.lines, corrections.sensitivity
        self.matrix, self.start, self.smooth = corrections.matrix, corrections.start, corrections.smooth
        self.grid, self.sigma_mm = self.matrix.grid, self.matrix.psf.sigma_mm
        self.least_variances = np.square(_LEAST_SIGMA * np.array(self.grid.voxel_mm[1:]))

    def _gaussian(self, spot: np.ndarray, blur: float = 0.0) -> tuple[np.ndarray, list[np.ndarray]]:
        """A spot's image for one decay, and the derivatives of its logarithm by the centre and the variances.

        `blur` widens it, in units of the PSF's σ.
        """
        variances = (spot[VARIANCES] + np.square(blur * self.sigma_mm))[BY_AXIS]
        offsets = np.ix_(*(axis - centre for axis, centre in zip(self.grid.axes(), spot[CENTRE], strict=True)))
        slopes = [offset / variance for offset, variance in zip(offsets, variances, strict=True)]
        x, y, z = (np.exp(-0.5 * (offset * slope).clip(max=40)) for offset, slope in zip(offsets, slopes, strict=True))
        bends = [(slope**2 - 1 / variance) / 2 for slope, variance in zip(slopes, variances, strict=True)]
        size = np.prod(np.sqrt(2 * np.pi * variances) / self.grid.voxel_mm)
        return x * y * z / size, [*slopes, bends[0] + bends[1], bends[2]]

    def _image_of(self, spots: np.ndarray) -> np.ndarray:
        return np.sum([spot[DECAYS] * self._gaussian(spot)[0] for spot in spots], axis=0)

    def _directions(self, spots: np.ndarray, background: np.ndarray) -> np.ndarray:
        """The image's derivative by each parameter, and then by nuisance parameters: backgrounds that mimic those."""
        own, nuisances = [], []
        for spot in spots:
            shape, slopes = self._gaussian(spot)
            derivatives = [shape, *(spot[DECAYS] * shape * slope for slope in slopes)]
            own += derivatives
            for kind, parameters in _MIMICKED.items():
                changes = (self.smooth.ratio(kind, derivatives[parameter], background) for parameter in parameters)
                # A unit step along one changes the background by all of itself at most.
                nuisances += [background * change / (abs(change).max() + 1e-30) for change in changes]
        return np.array(own + nuisances, np.float32)

    def _information(self, directions: np.ndarray, image: np.ndarray, most_scores: float) -> np.ndarray:
        """The Fisher information, from a sample of the lines."""
        wanted = max(most_scores / len(directions), _SAMPLE_LINES)
        sample = every_nth(self.lines, max(round(count_of(self.lines) / wanted), 1))
        expected = self.matrix.forward(image, sample).clip(1e-20)
        scores = np.array([self.matrix.forward(direction, sample) / expected for direction in directions])
        size = np.sqrt(np.square(scores, dtype=float).sum(axis=1)) + 1e-30
        scores /= size[:, None]
        correlation = (scores @ scores.T).astype(float) + _RIDGE * np.eye(len(size))
        return correlation * np.outer(size, size) * (count_of(self.lines) / count_of(sample))

    def _step(self, spots: np.ndarray, information: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, ...]:
        """The change along each direction, the spots' errors, and whether each spot has converged.

        It has if the trust region does not hold back its decays or its centre.
        """
        own, size = slice(spots.size), np.sqrt(np.diag(information))
        variances = spots[:, VARIANCES] + np.square(self.sigma_mm)
        reach = _SPOT_STEP * np.column_stack([spots[:, DECAYS], np.sqrt(variances[:, BY_AXIS]), variances])
        lowest = -reach
        lowest[:, VARIANCES] = np.maximum(lowest[:, VARIANCES], self.least_variances - spots[:, VARIANCES])
        nuisances = np.full(len(size) - spots.size, _BACKGROUND_STEP)
        bounds = (np.append(lowest, -nuisances) * size, np.append(reach, nuisances) * size)
        # The parabola's highest point within those bounds, as a least-squares problem.
        root = np.linalg.cholesky(information / np.outer(size, size))
        best = lsq_linear(root.T, np.linalg.solve(root, gradient / size), bounds, "bvls")
        errors = (np.linalg.norm(np.linalg.inv(root), axis=0) / size)[own].reshape(spots.shape)
        return best.x / size, errors, ~best.active_mask[own].reshape(spots.shape)[:, [DECAYS, X, Y, Z]].any(axis=1)

    def _bias(self, spots: np.ndarray, model: np.ndarray, directions: np.ndarray, fisher: np.ndarray) -> np.ndarray:
        """The gradient that spots exactly like these would give, only because the true PSF is not quite Gaussian."""
        own = self._image_of(spots)
        lines = self.corrections.simulated_lines(own)
        ratio = self.matrix.back_ratio(model, lines) * ((own * self.sensitivity).sum() / count_of(lines))
        return np.tensordot(directions, ratio, 3) - fisher[:, DECAYS : spots.size : PARAMETERS] @ spots[:, DECAYS]

    def _add_priors(
        self, spots: np.ndarray, is_round: np.ndarray, information: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Gaussian priors: on each change of the background, and on the difference between a round spot's variances."""
        information += np.diag(np.arange(len(gradient)) >= spots.size) / _BACKGROUND_STEP**2
        for index in np.flatnonzero(is_round):
            pair = slice(PARAMETERS * index + VARIANCES.start, PARAMETERS * index + VARIANCES.stop)
            across, along = spots[index, VARIANCES]
            pull = np.array([-1, 1]) / (_ROUND_SHARE * across + _ROUND_MM2)
            information[pair, pair] += np.outer(pull, pull)
            gradient[pair] -= pull * (pull @ (across, along - self.least_variances[1]))

    def _stands_out(self, spots: np.ndarray, errors: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Whether each is significant, and as fitted is still high and narrow enough to count as a peak."""
        smoothed = [spot[DECAYS] * self._gaussian(spot, _SMOOTHING)[0] for spot in spots]
        is_high = np.array([own.max() > _LEAST_CONTRAST * background.flat[own.argmax()] for own in smoothed])
        is_narrow = spots[:, ACROSS] < (_DISC * self.sigma_mm[0]) ** 2
        return (spots[:, DECAYS] > _LEAST_SIGNIFICANCE * errors[:, DECAYS]) & is_high & is_narrow

    def __call__(self, spots: np.ndarray, image: np.ndarray, without_peaks: np.ndarray) -> tuple[np.ndarray, ...]:
        """The parameters of the candidates that hold up, their statistical errors, and whether each has converged."""
        shapes = [self._gaussian(spot, _POINT_WIDTH)[0] for spot in spots]
        clear = np.all([shape < _CLEAR * shape.max() for shape in shapes], axis=0) + np.float32(1e-4)
        background = self.start * self.smooth.factor(without_peaks, self.start, _BACKGROUND_MAPS)
        background *= self.smooth.factor(image * clear, background * clear, _BACKGROUND_MAPS)
        spots, is_round = spots.copy(), spots[:, ALONG] < _UNRESOLVED * self.sigma_mm[1] ** 2
        across = (_ROUND_START * spots[is_round, ACROSS]).clip(self.least_variances[0])
        spots[is_round, VARIANCES] = across[:, None] + (0, self.least_variances[1])
        floor, turns = 1e-6 * image.mean(), itertools.count()

        def model_and_ratio(most_subsets: int) -> tuple[np.ndarray, np.ndarray]:
            subsets = int(np.clip(count_of(self.lines) // _SUBSET_LINES, 1, most_subsets))
            model = background + self._image_of(spots) + floor
            return model, self.matrix.back_ratio(model, self.lines, next(turns) % subsets, subsets)

        for step, (subsets, background_updates) in enumerate(_STEPS + _STEPS[-1:] * _MOST_REPEATS, 1):
            is_last = step >= len(_STEPS)
            for _ in range(background_updates):
                observed, expected = background * model_and_ratio(2 * subsets)[1], background * self.sensitivity
                background = background * self.smooth.factor(observed, expected, _BACKGROUND_MAPS, rounds=1)
            (model, ratio), directions = model_and_ratio(subsets), self._directions(spots, background)
            gradient = np.tensordot(directions, ratio - self.sensitivity, 3).astype(float)
            information = self._information(directions, model, _LAST_SCORES if is_last else _SCORES)
            if is_last:
                gradient -= self._bias(spots, model, directions, information)
            self._add_priors(spots, is_round, information, gradient)
            change, errors, converged = self._step(spots, information, gradient)
            moved = np.tensordot(change[spots.size :], directions[spots.size :], 1)
            # Together, the nuisance parameters may halve or double the background at most.
            background = background + moved.clip(-background / 2, background)
            spots = spots + change[: spots.size].reshape(spots.shape)
            errors *= self.corrections.error_factor
            holds = self._stands_out(spots, errors, background) if is_last else spots[:, DECAYS] > errors[:, DECAYS]
            spots, errors, is_round, converged = spots[holds], errors[holds], is_round[holds], converged[holds]
            if not holds.any() or (is_last and converged.all()):
                break
        return spots, errors, converged


def hot_spots(corrections: Corrections, image: np.ndarray, scale: float) -> list[HotSpot]:
    """The strongest first. `image` is in decays, and `scale` turns those into the unit of each spot's `excess`."""
    guesses, without_peaks = candidates(corrections, image)
    if not len(guesses):
        return []
    fit, found = SpotFit(corrections), []
    spots, errors, converged = fit(guesses, image, without_peaks)
    systematic_mm = (fit.sigma_mm * (_SYSTEMATIC_WITH_MAP if np.ptp(fit.start) else _SYSTEMATIC_WITHOUT))[BY_AXIS]
    for spot, error, has_converged in zip(spots.tolist(), errors.tolist(), converged.tolist(), strict=True):
        entries = {"excess": spot[DECAYS] * scale, "significance": spot[DECAYS] / error[DECAYS]}
        for axis, mm, statistical, systematic in zip("xyz", spot[CENTRE], error[CENTRE], systematic_mm, strict=True):
            entries[f"{axis}_mm"], entries[f"{axis}_statistical_error_mm"] = mm, statistical
            entries[f"{axis}_error_mm"] = float(np.hypot(statistical, systematic))
        fwhm_mm = float(FWHM_PER_SIGMA * np.sqrt(spot[ACROSS]))
        found.append(HotSpot(**entries, fwhm_across_mm=fwhm_mm, converged=has_converged))
    return sorted(found, key=lambda spot: -spot.excess)


def failure_of(spots: list[HotSpot]) -> str | None:
    """Why some of these hot spots can't be quoted, if any can't."""
    places = ["({:.0f}, {:.0f}, {:.0f})".format(*spot.centre_mm) for spot in spots if not spot.converged]
    if not places:
        return None
    return (
        f"the fit of the hot spot near {' and '.join(places)} mm did not converge, so its place and excess are not "
        "measured. The image itself does not depend on that fit. Check the body map, or try more --updates"
    )
