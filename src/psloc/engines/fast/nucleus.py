"""The particles that a nucleus gives."""

from typing import Any

import numpy as np

from psloc.engines.fast import records as r
from psloc.engines.fast.geometry import Geometry
from psloc.engines.fast.particles import IS_POSITRON, IS_PRIMARY, Particle, emit_charged
from psloc.engines.fast.photons import x_ray_kev
from psloc.engines.positronium import positron_polarisation
from psloc.geometry.points import decay_point
from psloc.kernels.functions import log
from psloc.kernels.jit import Record, inline, routine
from psloc.kernels.lanes import Mask, in_any_lane, spread, where
from psloc.kernels.memory import look_up, look_up_four, push
from psloc.kernels.random import bit_fraction, draw, keyed
from psloc.kernels.vectors import from_quantiles, isotropic


@inline
def _child(nucleus: Particle, key: np.uint64, kev: float) -> tuple[Particle, float]:
    """In any direction, with a spare fraction."""
    state, bits = draw(key)
    return Particle(nucleus.row, state, kev, nucleus.point, isotropic(bits), nucleus.ns), bit_fraction(bits, 44, 20)


@routine
def _fill_vacancy(world: Record, work: Record, mask: Mask, branch: int, nucleus: Particle, key: np.uint64) -> None:
    """The daughter's K shell gives an X-ray or none. One electron takes the rest of its binding energy."""
    bits = keyed(key, 0)
    shines = bit_fraction(bits, 0, 23) < look_up(world.k_yield, (branch,))
    line_kev = where(shines, x_ray_kev(look_up_four(world.daughter_lines, (branch,)), bit_fraction(bits, 32, 23)), 0.0)
    push(work.photons, mask & shines, _child(nucleus, keyed(key, 1), line_kev)[0])
    electron, spare = _child(nucleus, keyed(key, 2), look_up(world.k_edge_kev, (branch,)) - line_kev)
    emit_charged(work, mask & (electron.kev > r.LOWEST_KEV), 0, electron, spare)


@inline
def _cascade(world: Record, work: Record, live: Mask, branch: int, nucleus: Particle, state: np.uint64) -> None:
    """Each transition gives a photon or a conversion electron, after its level's life if that is an isomer."""
    for index in range(r.MAX_CASCADE):
        kev, up_to_k, converted, mean_life_ns = look_up_four(world.cascade, (branch, index))
        live = live & (kev > 0.0)
        if not in_any_lane(live):
            break
        state, bits = draw(state)
        state, key = draw(state)
        if in_any_lane(mean_life_ns > 0.0):
            ns = nucleus.ns - mean_life_ns * log(bit_fraction(bits, 32, 23))
            nucleus = Particle(nucleus.row, nucleus.state, nucleus.kev, nucleus.point, nucleus.direction, ns)
        choice = bit_fraction(bits, 0, 23)
        in_k = live & (choice < up_to_k)
        if in_any_lane(in_k):
            kev = where(in_k, kev - look_up(world.k_edge_kev, (branch,)), kev)
        made, spare = _child(nucleus, key, kev)
        push(work.photons, live & (choice >= converted), made)
        converts = live & (choice < converted)
        if in_any_lane(converts):
            emit_charged(work, converts, 0, made, spare)
            if in_any_lane(in_k):
                _fill_vacancy(world, work, in_k, branch, nucleus, bits)


@inline
def decay(geometry: Geometry, world: Record, work: Record, row: Any, live: Mask, state: np.uint64) -> None:
    """Choose a branch, and start its β particle or what a K capture gives, and its cascade."""
    state, key = draw(state)
    origin = spread((world.source[0], world.source[1], world.source[2]), row)
    if len(geometry.sources.solids):
        state, place_key = draw(state)
        origin = decay_point(geometry.sources, place_key)
    nucleus = Particle(row, state, origin[0], origin, origin, spread(0.0, row))
    state, bits = draw(state)
    choice, fraction, branch = bit_fraction(bits, 0, 23), bit_fraction(bits, 32, 23), spread(0, row)
    for index in range(r.MAX_BRANCHES):
        is_later = choice > world.up_to_branch[index]
        if not in_any_lane(is_later):
            break
        branch = where(is_later, index + 1, branch)

    beta, spare = _child(nucleus, key, from_quantiles(world.beta_kev, (branch,), fraction))
    marks = look_up(world.beta_species, (branch,)) * (IS_POSITRON | IS_PRIMARY)
    emit_charged(work, live & (beta.kev > 0.0), marks, beta, spare)
    push(work.spins, live, positron_polarisation(beta.kev, beta.direction))
    captures = live & (beta.kev == 0.0) & (fraction < world.k_capture)
    if in_any_lane(captures):
        _fill_vacancy(world, work, captures, branch, nucleus, key)
    _cascade(world, work, live, branch, nucleus, state)
