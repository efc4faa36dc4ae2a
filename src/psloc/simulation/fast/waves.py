"""The order of work on a CPU. A batch of decays advances in waves: every particle takes one step, in SIMD lanes.

Banks keep their order, and each particle has its own random numbers, so a decay does not depend on its batch. The
stepping loops always run over whole groups of lanes, so that every particle meets the same instructions.
"""

import numpy as np

from psloc.kernels.functions import log
from psloc.kernels.jit import Record, arguments_do_not_overlap, inline, kernel, routine
from psloc.kernels.random import draw, keyed, uniform
from psloc.simulation import decays as d
from psloc.simulation.fast import particles as p
from psloc.simulation.fast import records as r
from psloc.simulation.fast.charged import step_charged
from psloc.simulation.fast.geometry import Geometry
from psloc.simulation.fast.nucleus import decay
from psloc.simulation.fast.particles import BATCH, LANES, Particle, Track, load, load_track, store, store_track
from psloc.simulation.fast.photons import KShell, step_photon
from psloc.simulation.fast.scoring import score, sum_hits, trace
from psloc.simulation.fast.secondaries import emit_photons, hard_event, produce_pair
from psloc.simulation.positronium import THREE_GAMMA, annihilate, back_to_back


@routine
def _step_all_charged(geometry: Geometry, world: Record, bank: Record) -> None:
    arguments_do_not_overlap()
    for group in range(0, bank.count, LANES):
        for lane in range(LANES):
            i = np.uint64(group + lane)
            before = load(bank, i)
            particle, track, channel, todo = step_charged(geometry, world, before, load_track(bank, i))
            store(bank, i, particle)
            store_track(bank, i, track)
            bank.channel[i] = channel
            bank.todo[i] = todo if before.kev >= 0.0 else p.NOTHING


@routine
def _step_all_photons(geometry: Geometry, shells: tuple[KShell, KShell], world: Record, bank: Record) -> None:
    arguments_do_not_overlap()
    for group in range(0, bank.count, LANES):
        for lane in range(LANES):
            i = np.uint64(group + lane)
            before = load(bank, i)
            photon, transfer, todo = step_photon(geometry, shells, world, before)
            store(bank, i, photon)
            bank.channel[i], bank.electron_kev[i], bank.draw[i] = (
                transfer.channel,
                transfer.electron_kev,
                transfer.survival,
            )
            bank.scored[i], bank.scored_z[i] = transfer.local_kev, transfer.local_kev * photon.point[2]
            bank.electron_u[i], bank.electron_v[i], bank.electron_w[i] = transfer.electron_direction
            bank.todo[i] = todo if before.kev >= 0.0 else p.NOTHING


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
def _settle(scores: Record, bank: Record) -> int:
    """Score the deposits of a wave and count its ends. Returns how many places in `chosen[1]` make new particles."""
    busy, chosen = scores.chosen[0], scores.chosen[1]
    count = _busy(bank, busy)
    score(scores, bank, chosen, _among(bank, busy, count, p.SCORE, chosen))
    ended = 0
    for i in range(bank.count):
        ended += bank.todo[np.uint64(i)] & p.ENDED != 0
    bank.ended += ended
    return _among(bank, busy, count, p.SPECIAL | p.RARE, chosen)


@inline
def _is_sparse(bank: Record) -> bool:
    return 4 * bank.ended >= bank.count


@inline
def _note_annihilation(scores: Record, positron: Particle, state: int, photons: int) -> None:
    scores.codes[d.STATE, positron.row], scores.codes[d.PHOTONS, positron.row] = state, photons
    for axis in range(3):
        scores.floats[d.X_MM + axis, positron.row] = positron.point[axis]


@inline
def _annihilate_at_rest(
    geometry: Geometry, rules: Record, photons: Record, scores: Record, positron: Particle, track: Track, medium: int
) -> None:
    """Only the decay's own positron forms positronium. One from a pair gives two plain photons."""
    if track.is_primary:
        row = positron.row
        spin = (scores.spin[row, 0], scores.spin[row, 1], scores.spin[row, 2])
        state, end = annihilate(rules, medium, spin, positron.state)
        _note_annihilation(scores, positron, end.state, 3 if end.photons[2][0] > 0.0 else 2)
        scores.floats[d.DELAY_NS, row], scores.floats[d.SPIN_NORMAL, row] = end.delay_ns, end.spin_normal
        scores.floats[d.NORMAL_Z, row] = end.normal_z
        made, positron = end.photons, Particle(np.uint32(row | p.DELAYED), state, 0.0, positron.point, spin)
    else:
        state, made = back_to_back(positron.state)
    emit_photons(geometry, photons, positron, state, made)


@routine
def _charged_wave(
    geometry: Geometry, world: Record, rules: Record, charged: Record, photons: Record, scores: Record
) -> None:
    if scores.tracing:
        trace(scores, charged, charged.kind, True, False)
    _step_all_charged(geometry, world, charged)
    if scores.tracing:
        trace(scores, charged, charged.kind, True, True)
    for index in range(_settle(scores, charged)):
        i = np.uint64(scores.chosen[1, index])
        particle, track = load(charged, i), load_track(charged, i)
        if charged.todo[i] & p.SPECIAL:
            _annihilate_at_rest(geometry, rules, photons, scores, particle, track, charged.todo[i] >> p.MEDIUM_SHIFT)
            continue
        may_annihilate = (rules.mode != THREE_GAMMA) | (not track.is_primary)
        state, charged.kev[i] = hard_event(geometry, world, charged, photons, particle, track.species, may_annihilate)
        state, survival = uniform(state)
        p.store_state(charged, i, state)
        charged.hard_paths[i] = -log(survival)
        if charged.kev[i] < 0.0:
            charged.ended += 1
            if track.is_primary:
                _note_annihilation(scores, particle, d.IN_FLIGHT, 2)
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
    geometry: Geometry, shells: tuple[KShell, KShell], world: Record, charged: Record, photons: Record, scores: Record
) -> None:
    if scores.tracing:
        trace(scores, photons, photons.row, False, False)
    _step_all_photons(geometry, shells, world, photons)
    if scores.tracing:
        trace(scores, photons, photons.row, False, True)
    for index in range(_settle(scores, photons)):
        i = np.uint64(scores.chosen[1, index])
        photon = load(photons, i)
        if photons.todo[i] & p.RARE:
            produce_pair(charged, photon, photons.electron_kev[i])
        else:
            state, own = draw(photon.state)
            p.store_state(photons, i, state)
            direction = (photons.electron_u[i], photons.electron_v[i], photons.electron_w[i])
            electron = Particle(photon.row, own, photons.electron_kev[i], photon.point, direction)
            p.emit_charged(charged, r.ELECTRON, False, electron, photons.draw[i])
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
    shells: tuple[KShell, KShell],
    records: tuple[np.ndarray, ...],
    key: np.uint64,
    first_event: int,
    start: int,
    out: d.Decays,
) -> int:
    """Fill `out` from row `start`. Returns the row reached, which is early if the hit columns are full."""
    world, rules, charged, photons, scores = records[0][0], records[1][0], records[2][0], records[3][0], records[4][0]
    total = len(out.offsets) - 1
    for first in range(start, total, BATCH):
        rows = min(BATCH, total - first)
        scores.count = 0
        for row in range(rows):
            for column in range(len(scores.floats)):
                scores.floats[column, row] = 0.0
            scores.codes[0, row] = scores.codes[1, row] = 0
            spin = decay(geometry, world, charged, photons, row, keyed(key, first_event + first + row))
            scores.spin[row, 0], scores.spin[row, 1], scores.spin[row, 2] = spin
        while charged.count or photons.count:
            while charged.count:
                _charged_wave(geometry, world, rules, charged, photons, scores)
            while photons.count:
                _photon_wave(geometry, shells, world, charged, photons, scores)

        if out.offsets[first] + scores.count > len(out.crystal):
            return first
        sum_hits(scores, out, first, rows)
        _copy_columns(scores.floats, out.floats, first, rows)
        _copy_columns(scores.codes, out.codes, first, rows)
    return total
