"""The order of work on a CPU. A batch of decays advances in waves: every particle takes one step, in SIMD lanes.

Banks keep their order, and each particle has its own random numbers, so a decay does not depend on its batch. The
stepping loops always run over whole groups of lanes, so that every particle meets the same instructions.
"""

import numpy as np

from psloc.engines.decays import Decays
from psloc.engines.fast import navigation as n
from psloc.engines.fast import particles as p
from psloc.engines.fast import steps
from psloc.engines.fast.geometry import Geometry
from psloc.engines.fast.particles import BATCH, LANES, load, load_track, store, store_track
from psloc.engines.fast.scoring import Whereabouts, score, sum_hits, trace
from psloc.kernels.jit import Record, arguments_do_not_overlap, inline, kernel, routine


@routine
def _step_charged(world: Record, bank: Record, tile: range, found: Record) -> None:
    arguments_do_not_overlap()
    for group in range(0, tile.stop - tile.start, LANES):
        for lane in range(LANES):
            i = np.uint64(group + lane)
            steps.advance_charged(world, bank, np.uint64(tile.start) + i, n.place_at(found, i))


@routine
def _move_photons(world: Record, bank: Record, tile: range, found: Record) -> None:
    arguments_do_not_overlap()
    for group in range(0, tile.stop - tile.start, LANES):
        for lane in range(LANES):
            i = np.uint64(group + lane)
            steps.move_photon(world, bank, np.uint64(tile.start) + i, n.stretch_at(found, i))


@routine
def _land_photons(world: Record, bank: Record, tile: range, found: Record) -> None:
    arguments_do_not_overlap()
    for group in range(0, tile.stop - tile.start, LANES):
        for lane in range(LANES):
            i = np.uint64(group + lane)
            steps.land_photon(world, bank, np.uint64(tile.start) + i, n.place_at(found, i))


@inline
def _busy(bank: Record, chosen: np.ndarray) -> int:
    """List the places with something to do, without a branch for each."""
    count = 0
    for i in range(bank.count):
        chosen[np.uint64(count)] = i
        count += bank.todo[np.uint64(i)] != 0
    return count


@inline
def _among(bank: Record, places: np.ndarray, count: int, tasks: np.uint32, chosen: np.ndarray) -> int:
    """List those of `places` that have one of `tasks` to do."""
    found = 0
    for index in range(count):
        i = chosen[np.uint64(found)] = places[np.uint64(index)]
        found += bank.todo[i] & tasks != 0
    return found


@inline
def _settle(scores: Record, bank: Record, where: Whereabouts) -> int:
    """Score the deposits of a wave and count its ends. Returns how many places in `chosen[1]` make new particles."""
    busy, chosen = scores.chosen[0], scores.chosen[1]
    count = _busy(bank, busy)
    score(scores, bank, where, chosen, _among(bank, busy, count, p.SCORE, chosen))
    ended = 0
    for i in range(bank.count):
        ended += bank.todo[np.uint64(i)] & p.ENDED != 0
    bank.ended += ended
    return _among(bank, busy, count, p.SPECIAL | p.RARE, chosen)


@inline
def _is_sparse(bank: Record) -> bool:
    """Whether a quarter of its particles have ended, so that it is time to close the gaps."""
    return 4 * bank.ended >= bank.count


@routine
def _charged_wave(
    geometry: Geometry, world: Record, rules: Record, charged: Record, photons: Record, scores: Record, found: Record
) -> None:
    if scores.tracing:
        trace(scores, charged, charged.kind, True, False)
    for first in range(0, charged.count, n.TILE):
        tile = range(first, min(first + n.TILE, charged.count))
        n.locate_charged(geometry, charged, tile, found)
        _step_charged(world, charged, tile, found)
    if scores.tracing:
        trace(scores, charged, charged.kind, True, True)
    where = (charged.scored_x, charged.scored_y, charged.scored_z, charged.scored_ns)
    for index in range(_settle(scores, charged, where)):
        steps.after_charged(world, rules, charged, photons, scores, np.uint64(scores.chosen[1, index]))
    if _is_sparse(charged):
        kept = np.uint64(0)
        for index in range(charged.count):
            i = np.uint64(index)
            particle = load(charged, i)
            store_track(charged, kept, load_track(charged, i))
            store(charged, kept, particle)
            kept += np.uint64(particle.kev >= 0.0)
        charged.count, charged.ended = kept, 0


@routine
def _photon_wave(
    geometry: Geometry,
    world: Record,
    charged: Record,
    photons: Record,
    scores: Record,
    found: Record,
    firsts: np.ndarray,
) -> None:
    if scores.tracing:
        trace(scores, photons, photons.row, False, False)
    for first in range(0, photons.count, n.TILE):
        tile = range(first, min(first + n.TILE, photons.count))
        n.look_ahead_of_photons(geometry, photons, tile, found)
        _move_photons(world, photons, tile, found)
        n.locate_photons(geometry, photons, tile, found)
        _land_photons(world, photons, tile, found)
    if scores.tracing:
        trace(scores, photons, photons.row, False, True)
    if firsts.shape[0]:
        for index in range(photons.count):
            steps.note_first_interaction(photons, np.uint64(index), firsts)
    for index in range(_settle(scores, photons, (photons.x, photons.y, photons.z, photons.ns))):
        steps.after_photon(world, charged, photons, np.uint64(scores.chosen[1, index]))
    if _is_sparse(photons):
        kept = np.uint64(0)
        for index in range(photons.count):
            i = np.uint64(index)
            photon = load(photons, i)
            store(photons, kept, photon)
            kept += np.uint64(photon.kev >= 0.0)
        photons.count, photons.ended = kept, 0


@inline
def _copy_columns(batch: np.ndarray, whole: np.ndarray, first: int, rows: int) -> None:
    for column in range(len(batch)):
        for row in range(rows):
            whole[column, np.uint64(first + row)] = batch[column, row]


@kernel
def simulate_decays(
    geometry: Geometry,
    records: tuple[np.ndarray, ...],
    key: np.uint64,
    first_event: int,
    start: int,
    out: Decays,
) -> int:
    """Fill `out` from row `start`. Returns the row reached, which is early if the hit columns are full."""
    world, rules, charged, photons, scores = records[0][0], records[1][0], records[2][0], records[3][0], records[4][0]
    found, total = records[5][0], len(out.offsets) - 1
    for first in range(start, total, BATCH):
        rows = min(BATCH, total - first)
        scores.count = 0
        for row in range(rows):
            steps.start_decay(geometry, world, charged, photons, scores, row, key, first_event + first + row)
        while charged.count or photons.count:
            while charged.count:
                _charged_wave(geometry, world, rules, charged, photons, scores, found)
            while photons.count:
                _photon_wave(geometry, world, charged, photons, scores, found, out.firsts[first:])

        if out.offsets[first] + scores.count > len(out.crystal):
            return first
        sum_hits(scores, out, first, rows)
        _copy_columns(scores.floats, out.floats, first, rows)
        _copy_columns(scores.codes, out.codes, first, rows)
    return total
