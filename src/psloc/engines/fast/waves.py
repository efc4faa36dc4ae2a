"""A wave takes every particle of a bank one step further, and sorts what comes of it into the banks.

`lanes` are the lanes' numbers on a CPU, and a plain 0 on a GPU. Banks keep their order, and each particle has its own
random numbers, so a decay does not depend on the others in its batch. What is rare is done one particle at a time.
"""

from typing import Any

from psloc.engines import decays as d
from psloc.engines.fast import particles as p
from psloc.engines.fast import records as r
from psloc.engines.fast.charged import step_charged
from psloc.engines.fast.ends import at_its_end
from psloc.engines.fast.geometry import Geometry, in_world, locate, look_ahead
from psloc.engines.fast.modules import DEPTH, STEP
from psloc.engines.fast.particles import Particle, Track
from psloc.engines.fast.photons import fly, interact
from psloc.engines.fast.secondaries import emit_photon, hard_event, produce_pair
from psloc.engines.fast.volumes import UNSCORED
from psloc.engines.positronium import THREE_GAMMA, TWO_GAMMA, fate, polarised_three_photons, two_photons
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline, routine
from psloc.kernels.lanes import in_any_lane, where, width_of
from psloc.kernels.memory import push, read
from psloc.kernels.random import draw, uniform
from psloc.kernels.vectors import Vector


@inline
def _taken(bank: Record) -> int:
    """Empties a bank, and returns how many it had. They can still be read, if no more are put in than were read."""
    count, bank.count = bank.count, 0
    return count


@inline
def _note_end(work: Record, row: int, state: int, photons: int, delay_ns: float, point: Vector) -> None:
    work.codes[d.STATE, row], work.codes[d.PHOTONS, row], work.floats[d.DELAY_NS, row] = state, photons, delay_ns
    work.floats[d.X_MM, row], work.floats[d.X_MM + 1, row], work.floats[d.X_MM + 2, row] = point


@inline
def _sum_film(work: Record) -> None:
    for index in range(_taken(work.in_film)):
        row, kev = read(work.in_film, index, p.IN_FILM)
        work.floats[d.TRIGGER_KEV, row] += kev


@routine
def _hard_events(world: Record, rules: Record, work: Record) -> None:
    for index in range(_taken(work.hard)):
        particle, track, medium = read(work.hard, index, p.HARD)
        is_primary = particle.row & p.IS_PRIMARY != 0
        state, kev = hard_event(world, work, particle, medium, (rules.mode != THREE_GAMMA) | ~is_primary)
        state, survival = uniform(state)
        after = Particle(particle.row, state, kev, particle.point, particle.direction, particle.ns)
        push(work.charged, kev >= 0.0, (after, Track(track.to_hinge, -log(survival), 0.0, track.scored_at, 0.0)))
        if is_primary & (kev < 0.0):
            _note_end(work, particle.row & p.ROW_MASK, d.IN_FLIGHT, 2, 0.0, particle.point)


@routine
def charged_wave(geometry: Geometry, world: Record, rules: Record, work: Record, lanes: Any) -> None:
    count = _taken(work.charged)
    for first in range(0, count, width_of(lanes)):
        before, track = read(work.charged, lanes + first, p.CHARGED)
        live = (lanes + first < count) & in_world(world, before.point)
        place = locate(geometry, before.point, before.direction, STEP)
        after, track, turns, is_hard, stops, jump_mm = step_charged(world, before, track, place)
        # A particle that only turns is still in its crystal, and adds up its losses there.
        p.deposit(work, live & ~turns, after.row, place.channel, track.scored, track.scored_ns, track.scored_at)
        scored = where(turns & (place.channel != UNSCORED), track.scored, 0.0)
        track = Track(track.to_hinge, track.hard_paths, scored, track.scored_at, track.scored_ns)
        push(work.charged, live & ~stops & ~is_hard, (after, track))
        at_rest = live & stops & (p.species_of(after) == r.POSITRON)
        if in_any_lane(at_rest):
            push(work.stopped, at_rest, (after, place.medium, jump_mm))
        if in_any_lane(live & is_hard):
            push(work.hard, live & is_hard, (after, track, place.medium))
        if work.tracing:
            push(work.steps, live, (p.species_of(after), before.point, after.point))
    _hard_events(world, rules, work)
    _sum_film(work)


@routine
def _three_photon_ends(rules: Record, work: Record) -> None:
    for index in range(_taken(work.three)):
        positron, formed = read(work.three, index, p.THREE)
        row = positron.row & p.ROW_MASK
        state, made, spin_normal, normal_z = polarised_three_photons(
            rules, formed, read(work.spins, row, p.SPIN), positron.state
        )
        work.codes[d.PHOTONS, row], work.floats[d.SPIN_NORMAL, row], work.floats[d.NORMAL_Z, row] = (
            3,
            spin_normal,
            normal_z,
        )
        for number in range(3):
            state = emit_photon(work, True, positron, state, made[number], number + 1)


@routine
def annihilations(world: Record, rules: Record, work: Record, lanes: Any) -> None:
    """Of the positrons that have stopped. Only the decay's own forms positronium."""
    count = _taken(work.stopped)
    for first in range(0, count, width_of(lanes)):
        (positron, medium, jump_mm), live = read(work.stopped, lanes + first, p.STOPPED), lanes + first < count
        state, end_bits = draw(positron.state)
        state, bits = draw(state)
        if in_any_lane(jump_mm > 0.0):
            positron = at_its_end(world, positron, medium, jump_mm, end_bits)
        is_primary = positron.row & p.IS_PRIMARY != 0
        is_plain = ~is_primary | (rules.mode == TWO_GAMMA)
        formed, delay_ns, gives_three = fate(rules, medium, is_plain, bits)
        push(work.ends, live & is_primary, (positron.row & p.ROW_MASK, formed, delay_ns, positron.point))
        positron = Particle(
            positron.row, state, positron.kev, positron.point, positron.direction, positron.ns + delay_ns
        )
        if in_any_lane(live & gives_three):
            push(work.three, live & gives_three, (positron, formed))
        state, made = two_photons(rules, medium, is_plain, state)
        state = emit_photon(work, live & ~gives_three, positron, state, made[0], where(is_primary, 1, 0))
        emit_photon(work, live & ~gives_three, positron, state, made[1], where(is_primary, 2, 0))
    for index in range(_taken(work.ends)):
        row, one_formed, one_delay_ns, point = read(work.ends, index, p.END)
        _note_end(work, row, one_formed, 2, one_delay_ns, point)
    _three_photon_ends(rules, work)


@routine
def _flights(geometry: Geometry, world: Record, work: Record, lanes: Any) -> None:
    count = _taken(work.photons)
    for first in range(0, count, width_of(lanes)):
        before = read(work.photons, lanes + first, p.PARTICLE)
        solid, module = look_ahead(geometry, before.point, before.direction)
        after, rate, lands, in_module = fly(world, before, solid, module)
        live = (lanes + first < count) & in_world(world, after.point)
        if in_any_lane(live & ~lands):
            push(work.photons, live & ~lands, after)
        push(work.in_modules, live & lands & in_module, (after, rate))
        elsewhere = live & lands & ~in_module
        if in_any_lane(elsewhere):
            push(work.elsewhere, elsewhere, (after, rate))
        if work.tracing:
            push(work.steps, lanes + first < count, (-1, before.point, after.point))


@routine
def _landings(geometry: Geometry, world: Record, work: Record, bank: Record, lanes: Any) -> None:
    count = _taken(bank)
    for first in range(0, count, width_of(lanes)):
        (before, rate), live = read(bank, lanes + first, p.LANDED), lanes + first < count
        place = locate(geometry, before.point, before.direction, DEPTH)
        after, local_kev, electron, is_followed, survival, makes_pair = interact(world, before, place, rate)
        p.deposit(work, live, before.row, place.channel, local_kev, before.ns, before.point)
        if work.with_firsts:
            is_first = live & (before.row > p.ROW_MASK) & (place.channel >= 0) & (after.kev < before.kev)
            push(work.firsts, is_first, (before.row, before.point, place.channel))
            row = where(is_first, after.row & p.ROW_MASK, after.row)
            after = Particle(row, after.state, after.kev, after.point, after.direction, after.ns)
        if in_any_lane(live & is_followed):
            p.emit_charged(work, live & is_followed, 0, electron, survival)
        if in_any_lane(live & makes_pair):
            push(work.pairs, live & makes_pair, after)
        push(work.photons, live & ~makes_pair & (after.kev >= 1.0), after)


@routine
def photon_wave(geometry: Geometry, world: Record, work: Record, lanes: Any) -> None:
    _flights(geometry, world, work, lanes)
    # Those in modules are kept apart, since a group of them needs no look at the solids.
    _landings(geometry, world, work, work.in_modules, lanes)
    _landings(geometry, world, work, work.elsewhere, lanes)
    for index in range(_taken(work.pairs)):
        produce_pair(work, read(work.pairs, index, p.PARTICLE))
    _sum_film(work)
