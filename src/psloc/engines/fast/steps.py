"""What happens to the particle at one place in a bank. A CPU and a GPU call these, each in its own order."""

import numpy as np

from psloc.engines import decays as d
from psloc.engines.fast import particles as p
from psloc.engines.fast import records as r
from psloc.engines.fast.charged import step_charged
from psloc.engines.fast.geometry import Geometry, Stretch
from psloc.engines.fast.nucleus import decay
from psloc.engines.fast.particles import Particle, Track, load, load_track, store, store_track
from psloc.engines.fast.photons import fluoresce, fly, interact
from psloc.engines.fast.secondaries import emit_photons, hard_event, produce_pair
from psloc.engines.fast.volumes import Place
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
def advance_charged(world: Record, bank: Record, i: np.uint64, place: Place) -> None:
    before = load(bank, i)
    particle, track, todo = step_charged(world, before, load_track(bank, i), place)
    store(bank, i, particle)
    store_track(bank, i, track)
    bank.channel[i] = place.channel
    bank.todo[i] = todo if before.kev >= 0.0 else p.NOTHING


@inline
def move_photon(world: Record, bank: Record, i: np.uint64, stretch: Stretch) -> None:
    photon, bank.draw[i] = fly(world, load(bank, i), stretch)
    store(bank, i, photon)


@inline
def land_photon(world: Record, bank: Record, i: np.uint64, place: Place) -> None:
    before = load(bank, i)
    photon, transfer, todo = interact(world, before, place, bank.draw[i])
    store(bank, i, photon)
    bank.channel[i], bank.scored[i] = place.channel, transfer.local_kev
    bank.electron_kev[i], bank.draw[i] = transfer.electron_kev, transfer.survival
    bank.electron_u[i], bank.electron_v[i], bank.electron_w[i] = transfer.electron_direction
    bank.todo[i] = todo if before.kev >= 0.0 else p.NOTHING


@inline
def _note_annihilation(notes: Record, positron: Particle, state: int, photons: int) -> None:
    notes.codes[d.STATE, positron.row], notes.codes[d.PHOTONS, positron.row] = state, photons
    for axis in range(3):
        notes.floats[d.X_MM + axis, positron.row] = positron.point[axis]


@inline
def _annihilate_at_rest(
    rules: Record, photons: Record, notes: Record, positron: Particle, track: Track, medium: int
) -> None:
    """Only the decay's own positron forms positronium. One from a pair gives two plain photons."""
    if track.is_primary:
        row = positron.row
        spin = (notes.spin[row, 0], notes.spin[row, 1], notes.spin[row, 2])
        state, end = annihilate(rules, medium, spin, positron.state)
        _note_annihilation(notes, positron, end.state, 3 if end.photons[2][0] > 0.0 else 2)
        notes.floats[d.DELAY_NS, row], notes.floats[d.SPIN_NORMAL, row] = end.delay_ns, end.spin_normal
        notes.floats[d.NORMAL_Z, row] = end.normal_z
        made, positron = end.photons, Particle(row, state, 0.0, positron.point, spin, positron.ns + end.delay_ns)
    else:
        state, made = back_to_back(positron.state)
    emit_photons(photons, positron, state, made, track.is_primary)


@inline
def after_charged(world: Record, rules: Record, charged: Record, photons: Record, notes: Record, i: np.uint64) -> None:
    """Make the new particles that SPECIAL or RARE asks for."""
    particle, track, medium = load(charged, i), load_track(charged, i), charged.todo[i] >> p.MEDIUM_SHIFT
    if charged.todo[i] & p.SPECIAL:
        _annihilate_at_rest(rules, photons, notes, particle, track, medium)
        return
    may_annihilate = (rules.mode != THREE_GAMMA) | (not track.is_primary)
    state, charged.kev[i] = hard_event(world, charged, photons, particle, track.species, medium, may_annihilate)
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
        # The photoelectron also takes what the X-ray leaves of the binding energy.
        state, bits = draw(state)
        photons.kev[i] = fluoresce(world, todo >> p.MEDIUM_SHIFT, photon.kev, bits)
        electron_kev = photon.kev - photons.kev[i]
    p.store_state(photons, i, state)
    direction = (photons.electron_u[i], photons.electron_v[i], photons.electron_w[i])
    electron = Particle(np.uint32(photon.row & p.ROW_MASK), own, electron_kev, photon.point, direction, photon.ns)
    p.emit_charged(charged, r.ELECTRON, False, electron, photons.draw[i])


@inline
def note_first_interaction(photons: Record, i: np.uint64, firsts: np.ndarray) -> None:
    number = np.int64(photons.row[i] >> p.NUMBER_SHIFT)
    if (0 < number < 3) & (photons.channel[i] >= 0) & (photons.todo[i] & (p.SCORE | p.SPECIAL) != 0):
        first = firsts[photons.row[i] & p.ROW_MASK, 4 * number - 4 :]
        first[0], first[1], first[2], first[3] = photons.x[i], photons.y[i], photons.z[i], single(photons.channel[i])
        photons.row[i] &= p.ROW_MASK
