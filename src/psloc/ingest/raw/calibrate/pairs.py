"""Pairs of hits, and the robust least squares that gives each crystal a delay from the times between them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from psloc.core.columns import Hits
from psloc.physics.constants import ELECTRON_KEV

# Cauchy weights of this width, in σ, keep 95% of a Gaussian's precision and little of a random coincidence.
CAUCHY, SIGMA_PER_MEDIAN, ROUNDS, LEAST_SIGMA_NS = 2.385, 1.4826, 12, 1e-3
# Only differences of delays are measured. This share of a typical crystal's weight holds their mean at 0.
ANCHOR = 1e-6
TOLERANCE, MOST_STEPS = 1e-4, 300
# Errors come from refitting noise, so often that all the crystals together have about this many values.
NOISE_VALUES, NOISE_FITS = 20_000, (6, 200)
# Fewer pairs than this can agree by chance.
LEAST_PAIRS = 3
# A link's stiffness leans to that of all pairs as if it had so many more of them, and is at least this.
LEANING, LEAST_STIFFNESS = 10, 0.2


class Pairs(NamedTuple):
    """`weight` is σ²(511 keV) over the variance of `gap_ns`, since a time's σ grows as 1/√E."""

    first: np.ndarray
    second: np.ndarray
    gap_ns: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, hits: Hits, time_ns: np.ndarray, lowest_kev: np.ndarray) -> "Pairs":
        """From the events that have just two hits above their crystals' `lowest_kev`."""
        is_bright = hits.energy_kev > lowest_kev[hits.crystal]
        (offsets, crystal, kev, _), time_ns = hits.where(is_bright), time_ns[is_bright]
        first = offsets[:-1][np.diff(offsets) == 2]
        weight = 1 / (ELECTRON_KEV / kev[first] + ELECTRON_KEV / kev[first + 1])
        return cls(crystal[first], crystal[first + 1], time_ns[first] - time_ns[first + 1], weight)

    def where(self, keep: np.ndarray) -> "Pairs":
        return Pairs(*(values[keep] for values in self))

    def links(self, module: np.ndarray) -> np.ndarray:
        """A number for each pair, which it shares with the others between the same two modules."""
        ends = np.sort([module[self.first], module[self.second]], axis=0).astype(np.int64)
        return np.unique_inverse(ends[0] << 32 | ends[1]).inverse_indices

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def _solved(matrix: sparse.csr_array, right: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Preconditioned conjugate gradients, for all the columns at once."""
    diagonal, found = matrix.diagonal()[:, None], start.copy()
    rest = right - matrix @ found
    direction, size = rest / diagonal, (rest**2 / diagonal).sum(axis=0)
    enough = TOLERANCE**2 * (right**2 / diagonal).sum(axis=0)
    for _ in range(MOST_STEPS):
        if (size <= enough).all():
            break
        pushed = matrix @ direction
        step = size / np.maximum((direction * pushed).sum(axis=0), 1e-300)
        found, rest = found + step * direction, rest - step * pushed
        before, size = size, (rest**2 / diagonal).sum(axis=0)
        direction = rest / diagonal + size / np.maximum(before, 1e-300) * direction
    return found


def _densest(crystal: np.ndarray, wanted_ns: np.ndarray, reach_ns: float, crystals: int) -> np.ndarray:
    """Each hit wants its crystal moved by some time. Gives the moves that far more hits agree on than on none."""
    apart_ns = 2 * (abs(wanted_ns).max() + reach_ns)
    order = np.argsort(keys := crystal * apart_ns + wanted_ns)
    keys, crystal, wanted_ns = keys[order], crystal[order], wanted_ns[order]
    agree = np.searchsorted(keys, keys + reach_ns) - np.searchsorted(keys, keys - reach_ns)
    content = np.bincount(crystal, abs(wanted_ns) < reach_ns, crystals)
    better, moves = np.flatnonzero(agree >= np.maximum(2 * content[crystal], LEAST_PAIRS)), np.zeros(crystals)
    # Of several for one crystal, the last holds.
    better = better[np.argsort(agree[better], kind="stable")]
    moves[crystal[better]] = wanted_ns[better]
    return moves


class Fit:
    """`delay_ns` by crystal, and in the columns of `noise_ns` some errors that it might have had.

    It begins with the `trust` in each pair, if that is known. A crystal's `weight` is 0 if too few pairs agree on it.
    """

    def __init__(
        self, pairs: Pairs, module: np.ndarray, trust: np.ndarray | None = None, width_ns: float | None = None
    ) -> None:
        count, crystals, ends = len(pairs.first), len(module), np.column_stack([pairs.first, pairs.second]).ravel()
        signs = sparse.csr_array((np.tile([1.0, -1.0], count), ends, 2 * np.arange(count + 1)), (count, crystals))
        by_crystal, gap, root = signs.T.tocsr(), pairs.gap_ns, np.sqrt(pairs.weight, dtype=float)

        def normal_matrix(weight: np.ndarray) -> sparse.csr_array:
            matrix = by_crystal @ signs.multiply(weight[:, None]).tocsr()
            return matrix + (ANCHOR * matrix.diagonal().mean() + 1e-30) * sparse.eye_array(crystals)

        found, trust = np.zeros((crystals, 1)), np.ones(count) if trust is None else trust
        # The fit uses up some of the residuals' freedom.
        freedom = max(1 - (np.count_nonzero(np.bincount(ends)) - 1) / count, 0.1)
        for step in range(ROUNDS):
            weight = trust * root**2
            found = _solved(normal_matrix(weight), (by_crystal @ (weight * gap))[:, None], found)
            if step == ROUNDS // 2:
                # A crystal with few pairs may have settled on a random coincidence.
                wanted_ns = signs.data * np.repeat(gap - signs @ found[:, 0], 2)
                found[:, 0] += _densest(ends, wanted_ns, self.width_ns / root.mean(), crystals)
            residual = root * (gap - signs @ found[:, 0]) / np.sqrt(freedom)
            sigma_ns = max(SIGMA_PER_MEDIAN * float(np.median(abs(residual))), LEAST_SIGMA_NS)
            self.width_ns: float = width_ns or CAUCHY * sigma_ns
            trust = 1 / (1 + (residual / self.width_ns) ** 2)
        self.delay_ns, self.trust, self.agrees = found[:, 0], trust, trust > 1 / 2
        is_timed = np.bincount(ends, np.repeat(self.agrees, 2), crystals) >= LEAST_PAIRS
        self.weight = np.bincount(ends, np.repeat(weight, 2), crystals) * is_timed

        # The sandwich estimate: each pair pulls by ψ = trust × residual, against its link's mean ψ′.
        slope, link = trust * (2 * trust - 1), pairs.links(module)
        stiffness = (np.bincount(link, slope) + LEANING * slope.sum() / trust.sum()) / (
            np.bincount(link, trust) + LEANING
        )
        random, fits = np.random.default_rng(count), int(np.clip(NOISE_VALUES // crystals, *NOISE_FITS))
        pulls = np.array(
            [by_crystal @ (root * trust * residual * random.choice([-1, 1], count)) for _ in range(fits)]
        ).T
        matrix = normal_matrix(weight * stiffness.clip(LEAST_STIFFNESS)[link])
        self.noise_ns = _solved(matrix, pulls, np.zeros_like(pulls))
