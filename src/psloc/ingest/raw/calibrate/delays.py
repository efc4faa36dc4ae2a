"""Each crystal's delay where there is no film to time it against: from the times between pairs of hits.

A pair in the crystals a and b has tₐ − t_b = dₐ − d_b + flight + noise. The flight from the source's centre to each
crystal's is taken off, and the d follow by robust least squares. What the same fit finds in simulated pairs, which have
no delays, is the rest of the flight, and is taken off too.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from psloc.geometry.crystals import CrystalTable
from psloc.ingest.raw.calibrate.pairs import CAUCHY, LEAST_PAIRS, Fit, Pairs

# All assumed. A block of so many crystals has a delay of its own. A crystal so many errors from that stands alone.
LEAST_IN_BLOCK, ALONE = 8, 4
# A fit needs so many pairs for each delay that it finds.
PAIRS_EACH = 2
# Residuals whose σ is over this share of the window are those of random coincidences, which give 0.5.
RANDOM_SIGMA = 0.2
# True pairs agree at least so many times as often as random ones would.
OVER_CHANCE = 4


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


def _islands(pairs: Pairs, fit: Fit, module: np.ndarray, window_ns: float) -> np.ndarray:
    """A number for each module, which it shares with all those that true pairs join it to.

    Photons from a point may join only opposite modules. Random pairs must not set the delays between such islands.
    """
    first, second, link = module[pairs.first], module[pairs.second], pairs.links(module)
    by_chance = np.minimum(fit.width_ns / np.sqrt(pairs.weight) / window_ns, 1 / 2 / OVER_CHANCE)
    excess = fit.agrees - OVER_CHANCE * by_chance

    def joined_by(chosen: np.ndarray) -> tuple[int, np.ndarray]:
        graph = sparse.coo_array((np.ones(chosen.sum()), (first[chosen], second[chosen])), (module.max() + 1,) * 2)
        return connected_components(graph, directed=False)

    is_strong = (np.bincount(link, excess) > LEAST_PAIRS)[link]
    count, island = joined_by(is_strong)
    # Among many small modules no one link is strong, but all of them together can be.
    is_weak = island[first] != island[second]
    return joined_by(is_strong | fit.agrees)[1] if excess[is_weak].sum() > LEAST_PAIRS * (count - 1) else island


def delays_ns(
    measured: Pairs,
    simulated: Pairs,
    flight_ns: np.ndarray,
    alike: np.ndarray,
    geometry: CrystalTable,
    window_ns: float,
) -> tuple[np.ndarray, np.ndarray]:
    """By crystal: its delay, and the error. Crystals that are `alike` share a flight.

    Where true pairs are too few to time a crystal against the rest, its error is NaN, and its delay that of its block,
    that within its island of modules, or 0.
    """
    measured, simulated = (
        pairs._replace(gap_ns=pairs.gap_ns - flight_ns[pairs.first] + flight_ns[pairs.second].astype(float))
        for pairs in (measured, simulated)
    )
    block, module, widest_ns = geometry.block, geometry.module, CAUCHY * RANDOM_SIGMA * window_ns
    found, trust, unknown = np.zeros(len(block)), None, np.full(len(block), np.nan)
    by_block, blocks = measured._replace(first=block[measured.first], second=block[measured.second]), block.max() + 1
    across = np.count_nonzero(by_block.first != by_block.second)
    if blocks < len(block) and across > max(len(by_block.first) / 2, PAIRS_EACH * blocks):
        # Blocks have pairs enough to tell the random ones.
        coarse = Fit(by_block, of_blocks := module[np.unique(block, return_index=True)[1]])
        if coarse.width_ns < widest_ns and not _islands(by_block, coarse, of_blocks, window_ns).any():
            found, trust = (coarse.delay_ns * (coarse.weight > 0))[block], coarse.trust**2
    if len(measured.first) <= PAIRS_EACH * len(np.union1d(measured.first, measured.second)):
        return found, unknown
    if (ours := Fit(measured, module, trust)).width_ns > widest_ns:
        return found, unknown

    island = _islands(measured, ours, module, window_ns)[module]
    measured, simulated = (one.where(island[one.first] == island[one.second]) for one in (measured, simulated))
    if not len(measured.first):
        return found, unknown
    if island.any():
        ours = Fit(measured, module)
    found = np.column_stack([ours.delay_ns, ours.noise_ns])
    if len(simulated.first):
        theirs = Fit(simulated, module, width_ns=ours.width_ns)
        found -= _means(np.column_stack([theirs.delay_ns, theirs.noise_ns]), alike, theirs.weight)
    found, error = _towards_blocks(found * (ours.weight > 0)[:, None], ours.weight, block)
    return found, np.where(np.bincount(island)[island] > len(island) / 2, error, np.nan)
