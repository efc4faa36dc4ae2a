"""What happens to the particle at one place in a bank. A CPU and a GPU call these, each in its own order."""

import numpy as np

from psloc.engines import decays as d
from psloc.engines.fast import particles as p
from psloc.engines.fast import records as r
from psloc.engines.fast.charged import step_charged
from psloc.engines.fast.geometry import Geometry
from psloc.engines.fast.nucleus import decay
from psloc.engines.fast.particles import Particle, Track, load, load_track, store, store_track
from psloc.engines.fast.photons import KShell, fluoresce, step_photon
from psloc.engines.fast.secondaries import emit_photons, hard_event, produce_pair
from psloc.engines.positronium import THREE_GAMMA, annihilate, back_to_back
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline, single
from psloc.kernels.random import draw, keyed, uniform


def note_fields(rows: int) -> list[tuple[str, type, tuple[int, int]]]:
    """The fields of `notes`, for so many decays: each positron's spin, and the rows of `Decays.floats` and `codes`."""
    return [
        ("spin", np.float32, (rows, 3)),
        ("floats", np.float32, (len(d.FLOATS), rows)),
        ("codes", np.int8, (len(d.CODES), rows)),
    ]


@inline
def start_decay(
    geometry: Geometry,
    world: Record,
    charged: Record,
    photons: Record,
    notes: Record,
    row: int,
    key: np.uint64,
    event: int,
) -> None:
    for column in range(len(notes.floats)):
        notes.floats[column, row] = 0.0
    notes.codes[0, row] = notes.codes[1, row] = 0
    spin = decay(geometry, world, charged, photons, row, keyed(key, event))
    notes.spin[row, 0], notes.spin[row, 1], notes.spin[row, 2] = spin


@inline
def advance_charged(geometry: Geometry, world: Record, bank: Record, i: np.uint64) -> None:
    before = load(bank, i)
    particle, track, channel, todo = step_charged(geometry, world, before, load_track(bank, i))
    store(bank, i, particle)
    store_track(bank, i, track)
    bank.channel[i] = channel
    bank.todo[i] = todo if before.kev >= 0.0 else p.NOTHING


@inline
def advance_photon(
    geometry: Geometry, shells: tuple[KShell, KShell], world: Record, bank: Record, i: np.uint64
) -> None:
    before = load(bank, i)
    photon, transfer, todo = step_photon(geometry, shells, world, before)
    store(bank, i, photon)
    bank.channel[i], bank.electron_kev[i], bank.draw[i] = transfer.channel, transfer.electron_kev, transfer.survival
    bank.scored[i], bank.scored_z[i] = transfer.local_kev, transfer.local_kev * photon.point[2]
    bank.electron_u[i], bank.electron_v[i], bank.electron_w[i] = transfer.electron_direction
    bank.todo[i] = todo if before.kev >= 0.0 else p.NOTHING


@inline
def _note_annihilation(notes: Record, positron: Particle, state: int, photons: int) -> None:
    notes.codes[d.STATE, positron.row], notes.codes[d.PHOTONS, positron.row] = state, photons
    for axis in range(3):
        notes.floats[d.X_MM + axis, positron.row] = positron.point[axis]


@inline
def _annihilate_at_rest(
    geometry: Geometry, rules: Record, photons: Record, notes: Record, positron: Particle, track: Track, medium: int
) -> None:
    """Only the decay's own positron forms positronium. One from a pair gives two plain photons."""
    if track.is_primary:
        row = positron.row
        spin = (notes.spin[row, 0], notes.spin[row, 1], notes.spin[row, 2])
        state, end = annihilate(rules, medium, spin, positron.state)
        _note_annihilation(notes, positron, end.state, 3 if end.photons[2][0] > 0.0 else 2)
        notes.floats[d.DELAY_NS, row], notes.floats[d.SPIN_NORMAL, row] = end.delay_ns, end.spin_normal
        notes.floats[d.NORMAL_Z, row] = end.normal_z
        made, positron = end.photons, Particle(np.uint32(row | p.DELAYED), state, 0.0, positron.point, spin)
    else:
        state, made = back_to_back(positron.state)
    emit_photons(geometry, photons, positron, state, made, track.is_primary)


@inline
def after_charged(
    geometry: Geometry, world: Record, rules: Record, charged: Record, photons: Record, notes: Record, i: np.uint64
) -> None:
    """Make the new particles that SPECIAL or RARE asks for."""
    particle, track = load(charged, i), load_track(charged, i)
    if charged.todo[i] & p.SPECIAL:
        _annihilate_at_rest(geometry, rules, photons, notes, particle, track, charged.todo[i] >> p.MEDIUM_SHIFT)
        return
    may_annihilate = (rules.mode != THREE_GAMMA) | (not track.is_primary)
    state, charged.kev[i] = hard_event(geometry, world, charged, photons, particle, track.species, may_annihilate)
    state, survival = uniform(state)
    p.store_state(charged, i, state)
    charged.hard_paths[i] = -log(survival)
    if charged.kev[i] < 0.0:
        charged.ended += 1
        if track.is_primary:
            _note_annihilation(notes, particle, d.IN_FLIGHT, 2)


@inline
def after_photon(world: Record, charged: Record, photons: Record, i: np.uint64) -> None:
    """Make the new particles that SPECIAL, RARE or both ask for."""
    photon, todo, electron_kev = load(photons, i), photons.todo[i], photons.electron_kev[i]
    if not todo & p.SPECIAL:
        produce_pair(charged, photon, electron_kev)
        return
    state, own = draw(photon.state)
    if todo & p.RARE:
        # The rest of the binding energy stays on the spot. The film has no lines, so it is never scored.
        state, bits = draw(state)
        photons.kev[i], electron_kev = fluoresce(world, todo >> p.MEDIUM_SHIFT, photon.kev, bits)
    p.store_state(photons, i, state)
    if electron_kev > r.LOWEST_KEV:
        direction = (photons.electron_u[i], photons.electron_v[i], photons.electron_w[i])
        electron = Particle(np.uint32(photon.row & p.UNNUMBERED), own, electron_kev, photon.point, direction)
        p.emit_charged(charged, r.ELECTRON, False, electron, photons.draw[i])


@inline
def note_first_interaction(photons: Record, i: np.uint64, firsts: np.ndarray) -> None:
    number = np.int64(photons.row[i] >> p.NUMBER_SHIFT)
    if (0 < number < 3) & (photons.channel[i] >= 0) & (photons.todo[i] & (p.SCORE | p.SPECIAL) != 0):
        first = firsts[photons.row[i] & p.ROW_MASK, 4 * number - 4 :]
        first[0], first[1], first[2], first[3] = photons.x[i], photons.y[i], photons.z[i], single(photons.channel[i])
        photons.row[i] &= p.UNNUMBERED
