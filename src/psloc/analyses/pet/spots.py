"""Hot spots: found in the image, and then measured on the lines themselves.

An image pulls a spot near a body's edge inwards, by a millimetre along z. So each spot is fitted as a Gaussian over a
smooth background, by the same likelihood that made the image, and its errors come from the Fisher information.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import lsq_linear

from psloc.analyses.pet.mlem import ByClass, System, count_of
from psloc.analyses.pet.peaks import CENTRE, DECAYS, DISC, LEAST_CONTRAST, PARAMETERS, SMOOTHING, VARIANCES, candidates
from psloc.analyses.pet.smooth import SmoothMaps
from psloc.physics.constants import FWHM_PER_SIGMA

LEAST_SIGNIFICANCE = 5.0
# The parameters that a change of the background's map in x and y can mimic, and those that its profile along z can.
_ALIKE, _BACKGROUND_STEP = ((0, 1, 2, 4), (0, 3)), 0.2
# What simulated tumours miss by beyond their statistical error, in units of one line's σ across and along z.
# The second is for a flat start, which has no body map to give it the edges.
MODEL_ERROR, FLAT_MODEL_ERROR = np.array([[0.035, 0.028], [0.13, 0.09]])
# For each step of the fit: into how many subsets the lines may be split, and how often the background is updated first.
_STEPS = ((8, 4), (8, 4), (4, 2), (2, 0), (1, 0))
# The last step is repeated, at most this often, while a spot's centre or decays still move as far as one step may.
_MOST_REPEATS = 4
_STEP_LINES, _FISHER_VALUES = 300_000, 2e6


class Fit:
    """Fisher's scoring for the spots, in turn with MLEM's updates, smoothed, for the background.

    `simulate` gives the lines that an image of annihilations would make in the same body. `noise` is the factor by
    which the noise of the simulated sensitivity raises every error.
    """

    def __init__(
        self,
        system: System,
        lines: ByClass,
        sensitivity: np.ndarray,
        simulate: Callable[[np.ndarray], ByClass],
        noise: float,
    ) -> None:
        self.system, self.lines, self.sensitivity, self.simulate = system, lines, sensitivity, simulate
        self.noise = noise
        self.smooth, self.axes = SmoothMaps(system.grid, system.resolution.typical_mm), system.grid.axes()
        # A Gaussian that is narrower than this would cling to the voxels' centres.
        self.least_variances = np.square(0.55 * np.array(system.grid.voxel_mm[1:]))

    def _shape(self, spot: np.ndarray, widening: np.ndarray | float = 0.0) -> tuple[np.ndarray, list[np.ndarray]]:
        """A spot's image for one decay, and the derivatives of its logarithm by the centre and the variances."""
        variances = (spot[VARIANCES] + widening)[[0, 0, 1]]
        offsets = np.ix_(*(axis - centre for axis, centre in zip(self.axes, spot[CENTRE], strict=True)))
        slopes = [offset / variance for offset, variance in zip(offsets, variances, strict=True)]
        x, y, z = (np.exp(-0.5 * (offset * slope).clip(max=40)) for offset, slope in zip(offsets, slopes, strict=True))
        bends = [(slope**2 - 1 / variance) / 2 for slope, variance in zip(slopes, variances, strict=True)]
        size = np.prod(np.sqrt(2 * np.pi * variances) / self.system.grid.voxel_mm)
        return x * y * z / size, [*slopes, bends[0] + bends[1], bends[2]]

    def _image_of(self, spots: np.ndarray) -> np.ndarray:
        return np.sum([spot[DECAYS] * self._shape(spot)[0] for spot in spots], axis=0)

    def _directions(self, spots: np.ndarray, background: np.ndarray) -> np.ndarray:
        """How the image changes with each parameter, and then the changes of background that are most like those."""
        own = []
        for spot in spots:
            shape, slopes = self._shape(spot)
            own.append([shape, *(spot[DECAYS] * shape * slope for slope in slopes)])
        alike = [
            self.smooth.ratio(kind, changes[parameter], background)
            for changes in own
            for kind, parameters in enumerate(_ALIKE)
            for parameter in parameters
        ]
        # A unit step along one of those changes the background by all of itself at most.
        alike = [background * change / (abs(change).max() + 1e-30) for change in alike]
        return np.array([*(change for changes in own for change in changes), *alike], np.float32)

    def _information(self, directions: np.ndarray, image: np.ndarray, closely: bool) -> np.ndarray:
        """Fisher's matrix, from a sample of the lines."""
        every = max(
            round(count_of(self.lines) / max(_FISHER_VALUES * (10 if closely else 1) / len(directions), 50_000)), 1
        )
        sample = [np.ascontiguousarray(lines[::every]) for lines in self.lines]
        expected = self.system.integrals(image, sample).clip(1e-20)
        scores = np.array([self.system.integrals(direction, sample) / expected for direction in directions])
        size = np.sqrt(np.square(scores, dtype=float).sum(axis=1)) + 1e-30
        scores /= size[:, None]
        correlation = (scores @ scores.T).astype(float) + 1e-4 * np.eye(len(size))
        return correlation * np.outer(size, size) * (count_of(self.lines) / count_of(sample))

    def _step(self, spots: np.ndarray, information: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, ...]:
        """The change along each direction, cut to where the likelihood is near to a parabola, and the spots' errors.

        Last is whether each spot has converged: the highest point for its decays and centre lies within the cut.
        """
        own, size = slice(spots.size), np.sqrt(np.diag(information))
        lowest: np.ndarray = np.full(spots.shape, -np.inf)
        lowest[:, VARIANCES] = self.least_variances - spots[:, VARIANCES]
        lowest = np.append(lowest, np.full(len(size) - spots.size, -np.inf))
        variances = spots[:, VARIANCES] + np.square(self.system.resolution.typical_mm)
        reach = np.column_stack([0.5 * spots[:, DECAYS], 0.5 * np.sqrt(variances[:, [0, 0, 1]]), 0.5 * variances])
        reach = np.append(reach, np.full(len(size) - spots.size, _BACKGROUND_STEP))
        # The parabola's highest point within those bounds, as a least-squares problem.
        root = np.linalg.cholesky(information / np.outer(size, size))
        bounds = (np.maximum(-reach, lowest) * size, reach * size)
        best = lsq_linear(root.T, np.linalg.solve(root, gradient / size), bounds, "bvls")
        errors = (np.linalg.norm(np.linalg.inv(root), axis=0) / size)[own].reshape(spots.shape)
        return best.x / size, errors, ~best.active_mask[own].reshape(spots.shape)[:, : CENTRE.stop].any(axis=1)

    def _model_error(
        self, spots: np.ndarray, model: np.ndarray, directions: np.ndarray, information: np.ndarray
    ) -> np.ndarray:
        """The gradient that spots exactly like these would give, only because the lines' blur is not quite Gaussian."""
        own = self._image_of(spots)
        lines = self.simulate(own)
        ratio = self.system.ratio(model, lines) * ((own * self.sensitivity).sum() / count_of(lines))
        return np.tensordot(directions, ratio, 3) - information[:, DECAYS : spots.size : PARAMETERS] @ spots[:, DECAYS]

    def _add_priors(
        self, spots: np.ndarray, is_round: np.ndarray, information: np.ndarray, gradient: np.ndarray
    ) -> None:
        """The background changes little in one step. A spot that the image does not show to be long is about round."""
        information += np.diag(np.arange(len(gradient)) >= spots.size) / _BACKGROUND_STEP**2
        for index in np.flatnonzero(is_round):
            pair = slice(PARAMETERS * index + VARIANCES.start, PARAMETERS * index + VARIANCES.stop)
            across, along = spots[index, VARIANCES]
            pull = np.array([-1, 1]) / (0.5 * across + 0.1)
            information[pair, pair] += np.outer(pull, pull)
            gradient[pair] -= pull * (pull @ (across, along - self.least_variances[1]))

    def _stands_out(self, spots: np.ndarray, errors: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Significant, and as fitted still what counts as a peak."""
        sigma_mm = self.system.resolution.typical_mm
        seen = [spot[DECAYS] * self._shape(spot, np.square(SMOOTHING * sigma_mm))[0] for spot in spots]
        is_high = np.array([own.max() > LEAST_CONTRAST * background.flat[own.argmax()] for own in seen])
        is_narrow = spots[:, VARIANCES.start] < (DISC * sigma_mm[0]) ** 2
        return (spots[:, DECAYS] > LEAST_SIGNIFICANCE * errors[:, DECAYS]) & is_high & is_narrow

    def __call__(
        self, spots: np.ndarray, image: np.ndarray, without: np.ndarray, start: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The parameters of the candidates that hold up, their statistical errors, and whether each has converged."""
        sigma_mm, floor, turns = self.system.resolution.typical_mm, 1e-6 * image.mean(), itertools.count()
        near = [self._shape(spot, np.square(0.7 * sigma_mm))[0] for spot in spots]
        clear = np.all([shape < 0.03 * shape.max() for shape in near], axis=0) + np.float32(1e-4)
        background = start * self.smooth.factor(without, start, rounds=3, kinds=2)
        background *= self.smooth.factor(image * clear, background * clear, rounds=3, kinds=2)
        spots, is_round = spots.copy(), spots[:, -1] < 1.3 * sigma_mm[1] ** 2
        across = (0.4 * spots[is_round, VARIANCES.start]).clip(self.least_variances[0])
        spots[is_round, VARIANCES] = across[:, None] + (0, self.least_variances[1])

        def model_and_ratio(most_subsets: int) -> tuple[np.ndarray, np.ndarray]:
            subsets = int(np.clip(count_of(self.lines) // _STEP_LINES, 1, most_subsets))
            model = background + self._image_of(spots) + floor
            return model, self.system.ratio(model, self.lines, next(turns) % subsets, subsets)

        for step, (subsets, background_updates) in enumerate(_STEPS + _STEPS[-1:] * _MOST_REPEATS, 1):
            for _ in range(background_updates):
                got, due = background * model_and_ratio(2 * subsets)[1], background * self.sensitivity
                background = background * self.smooth.factor(got, due, rounds=1, kinds=2)
            (model, ratio), directions = model_and_ratio(subsets), self._directions(spots, background)
            gradient = np.tensordot(directions, ratio - self.sensitivity, 3).astype(float)
            information = self._information(directions, model, is_last := step >= len(_STEPS))
            if is_last:
                gradient -= self._model_error(spots, model, directions, information)
            self._add_priors(spots, is_round, information, gradient)
            change, errors, converged = self._step(spots, information, gradient)
            moved = np.tensordot(change[spots.size :], directions[spots.size :], 1)
            background = background + moved.clip(-0.5 * background, background)
            spots = spots + change[: spots.size].reshape(spots.shape)
            errors *= self.noise
            holds = self._stands_out(spots, errors, background) if is_last else spots[:, DECAYS] > errors[:, DECAYS]
            spots, errors, is_round, converged = spots[holds], errors[holds], is_round[holds], converged[holds]
            if not holds.any() or (is_last and converged.all()):
                break
        return spots, errors, converged


def hot_spots(
    fit: Fit, image: np.ndarray, start: np.ndarray, half_bore_mm: float, scale: float
) -> list[dict[str, Any]]:
    """The strongest first. `image` is in decays, and `scale` turns those into the unit of each spot's `excess`."""
    guesses, without = candidates(fit.system, image, half_bore_mm)
    model_error = MODEL_ERROR if np.ptp(start) else FLAT_MODEL_ERROR
    model_mm, found = (model_error * fit.system.resolution.typical_mm)[[0, 0, 1]], []
    for spot, error, converged in zip(*fit(guesses, image, without, start) if len(guesses) else (), strict=True):
        row = {"excess": spot[DECAYS] * scale, "significance": spot[DECAYS] / error[DECAYS]}
        for axis, mm, statistical, systematic in zip("xyz", spot[CENTRE], error[CENTRE], model_mm, strict=True):
            errors = {
                f"{axis}_error_mm": np.hypot(statistical, systematic),
                f"{axis}_statistical_error_mm": statistical,
            }
            row |= {f"{axis}_mm": mm} | errors
        row["fwhm_across_mm"] = FWHM_PER_SIGMA * np.sqrt(spot[VARIANCES][0])
        found.append({name: float(value) for name, value in row.items()} | {"converged": bool(converged)})
    return sorted(found, key=lambda row: -row["excess"])


def failure_of(spots: list[dict[str, Any]]) -> str | None:
    """Why some of these hot spots can't be quoted, if any can't."""
    places = ["({x_mm:.0f}, {y_mm:.0f}, {z_mm:.0f})".format(**spot) for spot in spots if not spot["converged"]]
    if not places:
        return None
    return (
        f"the fit of the hot spot near {' and '.join(places)} mm did not converge, so its place and excess are not "
        "measured. The image itself does not depend on that fit. Check the body map, or try more --updates"
    )
