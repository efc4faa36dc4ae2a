"""Each crystal's delay where there is no film to time it against: from the times between pairs of hits.

A pair in the crystals a and b has tₐ − t_b = dₐ − d_b + flight + noise. The flight from the source's centre to each
crystal's is taken off, and the d follow by robust least squares. What the same fit finds in simulated pairs, which have
no delays, is the rest of the flight, and is taken off too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from psloc.core.columns import Hits
from psloc.physics.constants import ELECTRON_KEV

# Cauchy weights of this width, in σ, keep 95% of a Gaussian's precision and little of a random coincidence.
CAUCHY, SIGMA_PER_MEDIAN, ROUNDS, LEAST_SIGMA_NS = 2.385, 1.4826, 8, 1e-3
# Only differences of delays are measured. This share of a typical crystal's weight holds their mean at 0.
ANCHOR = 1e-6
TOLERANCE, MOST_STEPS = 1e-4, 300
# Errors come from refitting noise, so often that all the crystals together have about this many values.
NOISE_VALUES, NOISE_FITS = 20_000, (6, 200)
# A block of so many crystals has a delay of its own. A crystal that is so many errors away from that stands alone.
LEAST_IN_BLOCK, ALONE = 8, 4
# Fewer pairs than this can agree by chance. A fit needs so many for each delay that it finds.
LEAST_PAIRS, PAIRS_EACH = 3, 2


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


class _Fit:
    """`delay_ns` by crystal, and in the columns of `noise_ns` some errors that it might have had.

    It begins with the `trust` in each pair, if that is known. A crystal's `weight` is 0 if too few pairs agree on it.
    """

    def __init__(
        self, pairs: Pairs, crystals: int, trust: np.ndarray | None = None, width_ns: float | None = None
    ) -> None:
        count, ends = len(pairs.first), np.column_stack([pairs.first, pairs.second]).ravel()
        signs = sparse.csr_array((np.tile([1.0, -1.0], count), ends, 2 * np.arange(count + 1)), (count, crystals))
        by_crystal, gap, root = signs.T.tocsr(), pairs.gap_ns, np.sqrt(pairs.weight, dtype=float)
        found, trust = np.zeros((crystals, 1)), np.ones(count) if trust is None else trust
        for step in range(ROUNDS):
            weight = trust * root**2
            matrix = by_crystal @ signs.multiply(weight[:, None]).tocsr()
            self.weight = matrix.diagonal()
            matrix += (ANCHOR * self.weight.mean() + 1e-30) * sparse.eye_array(crystals)
            found = _solved(matrix, (by_crystal @ (weight * gap))[:, None], found)
            if step == ROUNDS // 2:
                # A crystal with few pairs may have settled on a random coincidence.
                wanted_ns = signs.data * np.repeat(gap - signs @ found[:, 0], 2)
                found[:, 0] += _densest(ends, wanted_ns, self.width_ns / root.mean(), crystals)
            # The fit has used up some of the residuals' freedom.
            freedom = max(1 - (np.count_nonzero(self.weight) - 1) / count, 0.1)
            residual = root * (gap - signs @ found[:, 0]) / np.sqrt(freedom)
            sigma_ns = max(SIGMA_PER_MEDIAN * float(np.median(abs(residual))), LEAST_SIGMA_NS)
            self.width_ns: float = width_ns or CAUCHY * sigma_ns
            self.trust = trust = 1 / (1 + (residual / self.width_ns) ** 2)
        self.weight *= np.bincount(ends, np.repeat(trust > 1 / 2, 2), crystals) >= LEAST_PAIRS
        # The sandwich estimate: each pair pulls by ψ = trust × residual, against a stiffness of ψ′.
        pull = root * trust * residual * trust.mean() / np.mean(trust * (2 * trust - 1))
        random, fits = np.random.default_rng(count), int(np.clip(NOISE_VALUES // crystals, *NOISE_FITS))
        pulls = np.array([by_crystal @ (pull * random.choice([-1, 1], count)) for _ in range(fits)]).T
        self.delay_ns, self.noise_ns = found[:, 0], _solved(matrix, pulls, np.zeros_like(pulls))


def _means(values: np.ndarray, group: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """For each row of `values`, its group's weighted mean."""
    members = sparse.csr_array((weight, (group, np.arange(len(group)))))
    return (members @ values / np.maximum(members.sum(axis=1), 1e-300)[:, None])[group]


def _towards_blocks(found: np.ndarray, weight: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The delays and their errors, from a column of delays and columns of their noise.

    A few pairs give a delay that adds more jitter than it removes. So it is drawn to its block's, by its variance σ²
    against the true variance τ² within blocks. A crystal with no pairs has its block's.
    """
    is_timed = weight > 0
    in_block = (np.bincount(block, is_timed) >= LEAST_IN_BLOCK)[block]
    if not in_block.any():
        return found[:, 0], np.where(is_timed, np.sqrt(np.mean(found[:, 1:] ** 2, axis=1)), np.nan)
    usable, weight = in_block & is_timed, np.maximum(weight, 1e-30)
    is_alone = ~in_block
    for _ in range(2):
        own = found - _means(found, block, weight * ~is_alone)
        variance = np.mean(own[usable, 1:] ** 2 * weight[usable, None]) / weight
        spread = max(np.average((own[:, 0] ** 2 - variance)[usable], weights=(weight**2 * ~is_alone)[usable]), 0)
        is_alone = ~in_block | (own[:, 0] ** 2 > ALONE**2 * (variance + spread))
    drawn = np.where(is_alone, 0, variance / np.maximum(variance + spread, 1e-30))
    found = found - drawn[:, None] * own
    # A few columns of noise give one crystal's variance only roughly, so the parts are averaged over its block.
    common = _means(np.mean((found - (1 - drawn[:, None]) * own)[:, 1:] ** 2, axis=1, keepdims=True), block, weight)
    error = np.sqrt(common[:, 0] + (1 - drawn) ** 2 * variance * is_timed + drawn**2 * spread)
    return found[:, 0], np.where(is_timed | in_block, error, np.nan)


def delays_ns(
    measured: Pairs, simulated: Pairs, flight_ns: np.ndarray, alike: np.ndarray, block: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By crystal: its delay, and the error. Crystals that are `alike` share a flight.

    Where the pairs are too few, the error is NaN, and the delay is that of the block, or else 0.
    """
    measured, simulated = (
        pairs._replace(gap_ns=pairs.gap_ns - flight_ns[pairs.first] + flight_ns[pairs.second].astype(float))
        for pairs in (measured, simulated)
    )
    crystals, blocks, count = len(block), int(block.max()) + 1, len(measured.first)
    found, trust, unknown = np.zeros(crystals), None, np.full(crystals, np.nan)
    by_block = measured._replace(first=block[measured.first], second=block[measured.second])
    if blocks < crystals and np.count_nonzero(by_block.first != by_block.second) > max(count / 2, PAIRS_EACH * blocks):
        # Blocks have pairs enough to tell the random ones.
        coarse = _Fit(by_block, blocks)
        found, trust = (coarse.delay_ns * (coarse.weight > 0))[block], coarse.trust**2
    if count <= PAIRS_EACH * len(np.union1d(measured.first, measured.second)):
        return found, unknown
    ours = _Fit(measured, crystals, trust)
    found = np.column_stack([ours.delay_ns, ours.noise_ns])
    if len(simulated.first):
        theirs = _Fit(simulated, crystals, width_ns=ours.width_ns)
        found -= _means(np.column_stack([theirs.delay_ns, theirs.noise_ns]), alike, theirs.weight)
    return _towards_blocks(found * (ours.weight > 0)[:, None], ours.weight, block)
